//! DEFINE, ALTER, DELETE and DISPLAY SUB.
//!
//! With a DEST, a subscription is a binding, which feeds that named queue. With no DEST it is a
//! durable, and has the name of the durable's queue, `client$name`. A name with no `$` stands for a
//! durable of the command line's default client.

use super::command::{CommandError, Context, Outcome, Verb};
use super::display::{ByDefault, Fields, Selection, name_matches};
use super::script::Operands;
use crate::access::Refused;
use crate::broker::{Binding, IfExists, QueueKind, Subscription, SubscriptionSpec};
use crate::config::TopicAttribute;
use crate::names::{DEFAULT_CLIENT, DurableName};
use crate::selector::Selector;
use crate::topic::{Pattern, TopicBuf};

/// IBM's attributes that mean nothing here.
const IGNORED: &str =
    "DESTCORL EXPIRY PSPROP PUBACCT PUBAPPID PUBPRTY REQONLY SUBLEVEL SUBSCOPE USERDATA VARUSER";

fn durable_name(name: &str) -> Result<DurableName, CommandError> {
    let queue = if name.contains('$') { name.into() } else { format!("{DEFAULT_CLIENT}${name}") };
    DurableName::from_queue(&queue).map_err(CommandError::invalid)
}

/// The name by which MQSC knows a subscription.
pub fn name_of(subscription: &Subscription) -> String {
    match subscription.queue.kind() {
        QueueKind::Durable(name) if name.client().as_str() == DEFAULT_CLIENT => name.name().into(),
        _ => subscription
            .binding
            .as_ref()
            .map_or_else(|| subscription.queue.name(), |binding| binding.name.to_string()),
    }
}

/// A subscription as DEFINE SUB takes it. WSCHEMA(DOTTED) and NOLOCAL are Martlet's own.
pub fn definition(spec: &SubscriptionSpec) -> Fields {
    vec![
        ("TOPICSTR", spec.pattern.to_string()),
        ("WSCHEMA", if spec.pattern.is_dotted() { "DOTTED" } else { "TOPIC" }.into()),
        ("SELECTOR", spec.selector.as_ref().map_or("", Selector::text).into()),
        ("NOLOCAL", yes_or_no(spec.no_local)),
    ]
}

pub fn yes_or_no(holds: bool) -> String {
    if holds { "YES" } else { "NO" }.into()
}

/// The pattern that TOPICOBJ and TOPICSTR make together, or `None` if the command has neither.
fn pattern(
    context: &Context<'_>,
    operands: &mut Operands,
) -> Result<Option<Pattern>, CommandError> {
    let is_dotted = operands.choice("WSCHEMA", &["TOPIC", "DOTTED"])? == "DOTTED";
    let object = operands.one("TOPICOBJ")?.filter(|name| !name.trim().is_empty());
    let object = object.map(|name| context.catalog.object(&name)).transpose()?;
    let start = object.map(|object| {
        object.topic_string.strip_suffix('/').unwrap_or(&object.topic_string).to_owned()
    });
    let parts: Vec<String> = start
        .into_iter()
        .chain(operands.one("TOPICSTR")?)
        .filter(|part| !part.is_empty())
        .collect();
    match &parts[..] {
        [] => Ok(None),
        [dotted] if is_dotted && object.is_none() => {
            Pattern::dotted(dotted).map(Some).map_err(CommandError::invalid)
        }
        _ if is_dotted => Err(CommandError::invalid("WSCHEMA(DOTTED) takes no TOPICOBJ")),
        _ => Pattern::filter(&parts.join("/")).map(Some).map_err(CommandError::invalid),
    }
}

/// Warns if the topic's attributes forbid subscribing. That is no error, since a dump with a
/// subscription that is older than the attribute must still replay.
fn warn_of_attributes(context: &mut Context<'_>, pattern: &Pattern) {
    let prefix = pattern.prefix();
    let value = |name| {
        Some(
            context
                .catalog
                .resolve(prefix.as_ref().map(TopicBuf::as_topic), TopicAttribute::named(name)?)
                .0,
        )
    };
    let refused = match (value("SUB"), value("DURSUB")) {
        (Some("DISABLED"), _) => Refused::SubscribingDisabled,
        (_, Some("NO")) => Refused::DurablesDisabled,
        _ => return,
    };
    context.warnings.push(format!("a client could not make this subscription: {refused}"));
}

pub fn define(context: &mut Context<'_>, verb: Verb, mut operands: Operands) -> Outcome {
    let given = operands.required("SUB")?;
    let name = durable_name(&given)?;
    let existing = context
        .objects
        .subscriptions
        .bindings
        .get(&given)
        .or_else(|| context.objects.subscriptions.durables.get(&name));
    let altered = (verb == Verb::Alter)
        .then(|| {
            existing
                .clone()
                .ok_or(CommandError::Invalid(format!("there is no subscription {given:?}")))
        })
        .transpose()?;
    let (old, bound) = (
        altered.as_ref().map(|old| old.spec.clone()),
        altered.as_ref().and_then(|old| Some((old.binding.clone()?, old.queue.name()))),
    );
    let (binding, queue) = bound.unzip();
    let queue = operands.one("DEST")?.filter(|queue| !queue.trim().is_empty()).or(queue);
    operands.choice("DESTCLAS", if queue.is_some() { &["PROVIDED"] } else { &["MANAGED"] })?;
    let user = if queue.is_some() {
        operands.one("SUBUSER")?.map(Box::from).or(binding.and_then(|binding| binding.user))
    } else {
        None
    };
    let pattern = pattern(context, &mut operands)?.or(old.as_ref().map(|old| old.pattern.clone()));
    let selector = operands
        .one("SELECTOR")?
        .map(|text| Selector::parse(&text))
        .transpose()
        .map_err(CommandError::invalid)?;
    let keeps_no_local = old.as_ref().is_some_and(|old| old.no_local);
    let spec = SubscriptionSpec {
        pattern: pattern.ok_or(CommandError::invalid("TOPICSTR or TOPICOBJ is required"))?,
        selector: selector.unwrap_or(old.and_then(|old| old.selector)),
        no_local: operands
            .choice("NOLOCAL", if keeps_no_local { &["YES", "NO"] } else { &["NO", "YES"] })?
            == "YES",
    };
    let replaces = operands.replaces() || verb == Verb::Alter;
    let if_exists = if replaces { IfExists::Replace } else { IfExists::Fail };
    let router = context.objects.current.config().name.clone();
    if operands
        .one("DESTQMGR")?
        .is_some_and(|name| !name.trim().is_empty() && !name.eq_ignore_ascii_case(router.as_str()))
    {
        return Err(CommandError::invalid(
            "DESTQMGR is another router; define the subscription there",
        ));
    }
    context.ignore(IGNORED, &mut operands);
    operands.finish()?;
    warn_of_attributes(context, &spec.pattern);
    match (queue, existing) {
        (queue, Some(old)) if queue.is_some() != old.binding.is_some() => {
            return Err(CommandError::invalid(
                "a subscription cannot gain or lose its DEST; delete it first",
            ));
        }
        (None, _) => context.objects.subscriptions.durables.create(name, spec, if_exists),
        (_, Some(_)) if !replaces => {
            return Err(CommandError::Invalid(format!(
                "the subscription {given:?} exists already; add REPLACE"
            )));
        }
        _ if spec.no_local => {
            return Err(CommandError::invalid(
                "a subscription with a DEST has no client for NOLOCAL",
            ));
        }
        (Some(queue), _) => context.objects.subscriptions.bindings.bind(
            Binding { name: given.as_str().into(), user: user.filter(|user| !user.is_empty()) },
            &queue,
            spec,
        ),
    }?;
    Ok(format!(
        "Subscription {given:?} {}.\n",
        if verb == Verb::Alter { "changed" } else { "defined" }
    ))
}

pub fn delete(context: &mut Context<'_>, _: Verb, mut operands: Operands) -> Outcome {
    let name = operands.required("SUB")?;
    operands.finish()?;
    if context.objects.subscriptions.bindings.unbind(&name).is_none() {
        context.objects.subscriptions.durables.delete(&durable_name(&name)?)?;
    }
    Ok(format!("Subscription {name:?} deleted.\n"))
}

pub fn display(context: &mut Context<'_>, _: Verb, mut operands: Operands) -> Outcome {
    let asked = operands.required("SUB")?;
    let mut subscriptions = context.objects.subscriptions.all();
    subscriptions.retain(|subscription| {
        name_matches(&name_of(subscription), &asked)
            || name_matches(&subscription.queue.name(), &asked)
    });
    let described = subscriptions.iter().map(|subscription| {
        [identification(subscription), definition(&subscription.spec), state(subscription)].concat()
    });
    Selection::new(operands, 2, ByDefault::for_name(&asked))?.show(
        "AMQ8096I: Subscription inquired.",
        described,
        &format!("there is no subscription {asked:?}"),
    )
}

pub fn identification(subscription: &Subscription) -> Fields {
    vec![("SUBID", format!("{:016X}", subscription.queue.id().0)), ("SUB", name_of(subscription))]
}

pub fn state(subscription: &Subscription) -> Fields {
    let (queue, owner) = (&subscription.queue, subscription.queue.owner());
    vec![
        ("DEST", queue.name()),
        ("DESTCLAS", if subscription.binding.is_some() { "PROVIDED" } else { "MANAGED" }.into()),
        ("DURABLE", yes_or_no(queue.is_stored())),
        ("SUBTYPE", if owner.listener.is_some() { "API" } else { "ADMIN" }.into()),
        (
            "SUBUSER",
            subscription
                .binding
                .as_ref()
                .and_then(|binding| binding.user.as_ref())
                .unwrap_or(&owner.user)
                .to_string(),
        ),
        ("CURDEPTH", queue.stats().depth().to_string()),
    ]
}
