//! Explains, step by step, whether a client may publish or subscribe. The client need not exist.

use std::net::Ipv4Addr;

use axum::Json;

use crate::access::{Action, DecisionTrace, Identity, Target};
use crate::admin::api::{self, AdminError, JsonBody, Operation, Part, Routes};
use crate::admin::handles::Current;
use crate::config::{Config, Protocol};
use crate::names::ClientId;
use crate::topic::{Pattern, TopicBuf};

/// The client that the question describes, with defaults for what it leaves out.
fn identity(
    question: &api::Question,
    default_protocol: Protocol,
    config: &Config,
) -> Result<Identity, AdminError> {
    let protocol = match &question.protocol {
        Some(name) => Protocol::parse(name)
            .ok_or(AdminError::invalid("the protocol is gRPC, MQTT, AMQP or SMQP"))?,
        None => default_protocol,
    };
    let mut listeners = config
        .client_listeners()
        .filter(|(spoken, _)| *spoken == protocol)
        .map(|(_, listener)| &listener.name);
    let listener = match &question.listener {
        Some(name) => Some(
            listeners
                .find(|known| *known == name)
                .ok_or(AdminError::invalid(format!("that protocol has no listener {name:?}")))?,
        ),
        None => listeners.next(),
    };
    let address =
        question.address.as_deref().map(str::parse).transpose().map_err(AdminError::invalid)?;
    Ok(Identity {
        user: question.user.as_str().into(),
        authenticated: config.auth.enabled && !question.user.is_empty(),
        client: ClientId::whole(&question.client_id).map_err(AdminError::invalid)?,
        listener: Some((protocol, listener.map_or("", String::as_str).into())),
        address: address.or(Some(Ipv4Addr::LOCALHOST.into())),
        common_name: question.common_name.as_deref().map(Into::into),
        ..Identity::default()
    })
}

/// The part behind `/explain`.
pub struct Explainer {
    pub current: Current,
}

impl Explainer {
    fn explain(&self, question: &api::Question) -> Result<api::Explanation, AdminError> {
        let (rules, text) = (self.current.rules(), question.topic.as_str());
        let is_slashed = ["#", "+"].contains(&text) || (text.contains('/') && !text.contains('\\'));
        let default_protocol = if is_slashed { Protocol::Mqtt } else { Protocol::Grpc };
        let who = identity(question, default_protocol, &rules.config)?;
        let action = match question.action.as_str() {
            "pub" => Action::Publish,
            "sub" => Action::Subscribe { durable: question.durable },
            "resume" => Action::Resume,
            _ => return Err(AdminError::invalid("the action is pub, sub or resume")),
        };
        let (topic, pattern);
        let target = if action == Action::Publish {
            topic = if is_slashed { TopicBuf::slashed(text) } else { TopicBuf::dotted(text) }
                .map_err(AdminError::invalid)?;
            Target::Topic(topic.as_topic())
        } else {
            pattern = if is_slashed { Pattern::filter(text) } else { Pattern::dotted(text) }
                .map_err(AdminError::invalid)?;
            Target::Pattern(&pattern)
        };
        let mut steps = DecisionTrace::recording();
        let outcome = rules.decide(&who, action, target, &mut steps);
        let steps = steps
            .0
            .into_iter()
            .flatten()
            .map(|step| api::Step { source: step.source.into(), text: step.text });
        let policy = rules.policy(&who, action.into(), target).filter(|_| outcome.is_ok());
        Ok(api::Explanation {
            client: format!("{who} over {}", who.protocol().map_or("", Protocol::name)),
            allowed: outcome.is_ok(),
            refusal: outcome.err().map(|refused| refused.to_string()),
            steps: steps.collect(),
            limits_from: policy.map(|policy| policy.name.clone()),
        })
    }
}

pub fn routes(routes: &mut Routes<Explainer>) {
    routes.add(
        Operation::post("/explain", "Whether a user may do something, and why")
            .takes::<api::Question>()
            .gives::<api::Explanation>(),
        async |explainer: Part<Explainer>, body: JsonBody<api::Question>| {
            explainer.explain(&body?.0).map(Json)
        },
    );
}
