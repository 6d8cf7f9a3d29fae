//! Says where a message would go from this router, and why it would not go elsewhere. Nothing is
//! published.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;

use super::api::{self, AdminError, JsonBody, Operation, Part, Routes};
use crate::broker::{
    DropReason, Exclusion, Outcome, Pipeline, RemoteRouters, RemoteView, Subscription,
    TargetOutcome, Trace,
};
use crate::names::{ClientId, RouterName};
use crate::network::{Deposits, Links, Network};
use crate::topic::{Topic, TopicBuf};

/// What would become of the message at one queue or one other router.
struct Finding {
    is_queued: bool,
    /// A word for programs.
    reason: &'static str,
    explanation: String,
}

fn queued(reason: &'static str, explanation: impl Into<String>) -> Finding {
    Finding { is_queued: true, reason, explanation: explanation.into() }
}

fn not_queued(reason: &'static str, explanation: impl Into<String>) -> Finding {
    Finding { is_queued: false, reason, explanation: explanation.into() }
}

/// What delays or stops a copy, or `None` if it is simply queued.
fn obstacle(outcome: Outcome) -> Option<Finding> {
    Some(match outcome {
        Outcome::Queued => return None,
        Outcome::HeldBack => queued(
            "flow-control",
            "after a wait: its queue is behind, so flow control paces the publisher",
        ),
        Outcome::NotSelected => not_queued("selector", "its selector does not take this message"),
        Outcome::Excluded(Exclusion::NoLocal) => {
            not_queued("no-local", "it leaves out what its own client publishes")
        }
        Outcome::Excluded(Exclusion::NotAuthorized) => not_queued(
            "not-authorized",
            "its user may not read this topic; `martlet explain` says why",
        ),
        Outcome::Excluded(Exclusion::Blocked) => {
            not_queued("wildcard-block", "WILDCARD(BLOCK) hides this topic from it")
        }
        Outcome::Excluded(Exclusion::OutOfScope) => {
            not_queued("scope", "SUBSCOPE(QMGR) keeps it to this router's messages")
        }
        Outcome::Dropped(DropReason::Offline) => {
            not_queued("offline", "its client is away, and QoS 0 is not kept")
        }
        Outcome::Dropped(reason) => not_queued(
            "queue-full",
            format!("its queue is full, so this copy is dropped ({reason})"),
        ),
        Outcome::Refuses => {
            not_queued("queue-full", "its queue is full, so the message is refused")
        }
    })
}

fn at_subscription(subscription: &Subscription, outcome: Outcome) -> Finding {
    obstacle(outcome).unwrap_or_else(|| {
        let pattern = subscription.spec.pattern.to_string();
        match subscription.queue.stats().consumers {
            _ if subscription.queue.has_moved() => queued(
                "forwarded",
                format!("subscribed to {pattern:?}; passed on to the member that it has moved to, unless that gets it directly"),
            ),
            0 if subscription.queue.has_forwarders() => {
                queued("forwarded", format!("subscribed to {pattern:?}; passed on to a consumer on another member"))
            }
            0 => queued(
                "stored",
                format!("subscribed to {pattern:?}; kept until a consumer connects"),
            ),
            _ => queued("delivered", format!("subscribed to {pattern:?}")),
        }
    })
}

/// Where a message goes from its lane to `router`, and where it waits.
fn on_its_way(why: &str, router: &RouterName, network: &Network) -> Finding {
    let path_to = |router: &RouterName| {
        let path = network.routes().get(router)?.path.iter().map(RouterName::as_str);
        Some(Vec::from_iter(path).join(" > "))
    };
    let waits =
        |cause: String| queued("stored", format!("{why}; {cause}, so it waits in rt${router}"));
    match &network.hub_for(router) {
        Some(deposits @ Deposits { hub, held, .. }) => {
            let held = held.map(|count| format!(", and holds {count} now")).unwrap_or_default();
            match path_to(hub) {
                _ if deposits.is_ending() => {
                    waits(format!("the earlier hub {hub} must first pass on its messages{held}"))
                }
                Some(path) => queued(
                    "hub",
                    format!(
                        "{why}, along {path}; the hub {hub} keeps it until {router} has it{held}"
                    ),
                ),
                None => waits(format!("there is no route to the hub {hub}")),
            }
        }
        None => match path_to(router) {
            Some(path) => queued("forwarded", format!("{why}, along {path}")),
            None => waits("there is no route".into()),
        },
    }
}

/// What would become of the message at a named queue, or at a composite queue's binding.
fn at_target(outcome: &TargetOutcome, links: &Links) -> Finding {
    match outcome {
        TargetOutcome::NotSelected => {
            not_queued("selector", "its binding's selector does not take this message")
        }
        TargetOutcome::NotNeeded => {
            not_queued("default-delivery", "it gets only what no other binding selects")
        }
        TargetOutcome::Missing => {
            not_queued("no-such-queue", "there is no such queue, or its router is unknown")
        }
        TargetOutcome::Queue(outcome) => {
            obstacle(*outcome).unwrap_or_else(|| queued("stored", "the queue has room"))
        }
        TargetOutcome::Lane(router, outcome) => obstacle(*outcome).unwrap_or_else(|| {
            let (why, network) = ("through the lane to its router", links.network());
            match network.hub_for(router) {
                Some(_) => on_its_way(why, router, &network),
                None => queued("forwarded", why),
            }
        }),
        TargetOutcome::NotChosen => not_queued(
            "clustered",
            "another queue of the clustered queue is preferred for this message",
        ),
        TargetOutcome::Topic(..) => queued("published", "the message is published on this topic"),
    }
}

/// `outcome` is `None` if no copy would be made for the router.
fn at_router(
    router: &RouterName,
    topic: Topic<'_>,
    outcome: Option<Outcome>,
    view: &RemoteView,
    network: &Network,
) -> Finding {
    let (root, route) = (topic.root(), network.routes().get(router));
    let static_state = view.statics.get(root);
    if let Some(outcome) = outcome {
        let why = if static_state.is_some_and(|state| !state.suspended) {
            "a static subscription"
        } else {
            "its announced interest"
        };
        return obstacle(outcome)
            .unwrap_or_else(|| on_its_way(&format!("for {why}"), router, network));
    }
    let (reason, explanation) = if !view.filter.passes(root) {
        (
            "announce-filter",
            format!("an announce filter on {router} hides the root {root:?} from this router"),
        )
    } else if static_state.is_some() {
        (
            "static-suspended",
            format!(
                "the static subscription is suspended, because {router} unsubscribed and keep-on-unsubscribe is false"
            ),
        )
    } else if route.is_none() && network.beyond_hop_limit().any(|name| name == router) {
        (
            "no-route",
            "there is no route: it is beyond this router's route-announce-hop-limit".into(),
        )
    } else if route.is_none() {
        ("no-route", "there is no route, and no durable of its is known to want this topic".into())
    } else if !network.has_announcements_from(router) {
        ("no-route-back", "it announces nothing, so it has no route back here: look at hop limits and route filters".into())
    } else {
        let others: Vec<_> = view
            .interest
            .keys()
            .filter(|pattern| pattern.reaches_root(root))
            .take(5)
            .map(ToString::to_string)
            .collect();
        let hint = if others.is_empty() {
            String::new()
        } else {
            format!("; under this root it wants {others:?}")
        };
        ("no-interest", format!("no subscription there matches{hint}"))
    };
    match view.lapsed.iter().find(|(pattern, _)| pattern.matches(topic)) {
        Some((pattern, cause)) => {
            let pattern = pattern.to_string();
            not_queued(
                reason,
                format!("its interest in {pattern:?} lapsed when {cause}; {explanation}"),
            )
        }
        None => not_queued(reason, explanation),
    }
}

/// The part behind `/trace`.
pub struct Tracer {
    pub pipeline: Arc<Pipeline>,
    pub remote: Arc<RemoteRouters>,
    pub links: Arc<Links>,
}

fn at_subscriptions(trace: &Trace) -> impl Iterator<Item = (String, Finding)> {
    trace.local.iter().map(|(subscription, outcome)| {
        (subscription.queue.name(), at_subscription(subscription, *outcome))
    })
}

impl Tracer {
    /// A finding for every router that is known, and for the one that was `asked_for`.
    fn at_routers(
        &self,
        topic: Topic<'_>,
        trace: &Trace,
        asked_for: Option<&RouterName>,
    ) -> Vec<(String, Finding)> {
        let mut views: BTreeMap<RouterName, RemoteView> = self.remote.all();
        let network = self.links.network();
        let others = network.routes().keys().chain(network.beyond_hop_limit()).chain(asked_for);
        others
            .filter(|name| **name != network.me().name)
            .for_each(|name| _ = views.entry(name.clone()).or_default());
        let findings = views.iter().map(|(name, view)| {
            let finding = match trace.stays_here {
                true => not_queued("scope", "PUBSCOPE(QMGR) keeps the message on this router"),
                false => at_router(name, topic, trace.remote.get(name).copied(), view, &network),
            };
            (name.to_string(), finding)
        });
        findings.collect()
    }

    fn trace(&self, request: &api::TraceRequest) -> Result<api::Trace, AdminError> {
        let topic = TopicBuf::dotted(&request.topic).map_err(AdminError::invalid)?;
        let client = ClientId::new(&request.client_id).map_err(AdminError::invalid)?;
        let asked_for =
            request.to.as_deref().map(RouterName::new).transpose().map_err(AdminError::invalid)?;
        let sample = api::NewMessage {
            topic: request.topic.clone(),
            body: String::new(),
            persistent: request.persistent,
            priority: request.priority,
            properties: request.properties.clone(),
        };
        let trace =
            self.pipeline.trace(&sample.to_publication(self.pipeline.publication())?, &client);
        let verdict = |name: String, Finding { is_queued, reason, explanation }| match trace.refusal
        {
            Some(_) if is_queued => api::Verdict {
                name,
                gets_it: false,
                reason: "refused".into(),
                explanation: "it would, were the message not refused".into(),
            },
            _ => api::Verdict { name, gets_it: is_queued, reason: reason.into(), explanation },
        };
        let (mut queues, mut routers) = (Vec::new(), Vec::new());
        if topic.as_topic().queue().is_none() {
            queues.extend(at_subscriptions(&trace));
            routers = self.at_routers(topic.as_topic(), &trace, asked_for.as_ref());
        }
        for (name, outcome) in &trace.targets {
            queues.push((name.clone(), at_target(outcome, &self.links)));
            if let TargetOutcome::Topic(topic, trace) = outcome {
                queues.extend(at_subscriptions(trace));
                let found = self.at_routers(topic.as_topic(), trace, asked_for.as_ref());
                routers.extend(found.into_iter().map(|(router, finding)| {
                    let explanation = format!("on {name:?}: {}", finding.explanation);
                    (router, Finding { explanation, ..finding })
                }));
            }
        }
        let [queues, routers] = [queues, routers].map(|findings| {
            findings.into_iter().map(|(name, finding)| verdict(name, finding)).collect()
        });

        let notes = self.links.connectors().into_iter().filter_map(|connector| {
            Some(format!(
                "the connector {:?} to {} has no link: {}",
                connector.name,
                connector.address,
                connector.state.err()?
            ))
        });
        Ok(api::Trace { refusal: trace.refusal.clone(), queues, routers, notes: notes.collect() })
    }
}

pub fn routes(routes: &mut Routes<Tracer>) {
    routes.add(
        Operation::post("/trace", "Where a message would go")
            .takes::<api::TraceRequest>()
            .gives::<api::Trace>(),
        async |tracer: Part<Tracer>, body: JsonBody<api::TraceRequest>| {
            tracer.trace(&body?.0).map(Json)
        },
    );
}
