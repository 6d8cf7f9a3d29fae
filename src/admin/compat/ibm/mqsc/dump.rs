//! `dmpmqcfg`: a script that gives an empty router these topics, queues, subscriptions and records.
//! It has no date and no router's name, so the same definitions always give the same text.

use super::command::Objects;
use super::records::right_list;
use super::script::quote;
use super::subscriptions::{definition, name_of};
use super::{delivery, queues};
use crate::access::{Entity, ObjectType, Rights, TopicObject};
use crate::admin::api::{self, AdminError};
use crate::broker::{QueueKind, Subscription};
use crate::config::TOPIC_ATTRIBUTES;

/// A command's words, or `None` if it has a name that no script can hold.
type Command = Option<Vec<String>>;

fn define_topic(object: &TopicObject, all_attributes: bool) -> Command {
    let mut parts = vec![
        format!("DEFINE TOPIC({})", quote(&object.name)?),
        format!("TOPICSTR({})", quote(&object.topic_string)?),
    ];
    for attribute in TOPIC_ATTRIBUTES
        .iter()
        .filter(|attribute| all_attributes || object.attributes.get(attribute.name).is_some())
    {
        let value = object.value(attribute);
        parts.push(format!(
            "{}({})",
            attribute.name,
            if attribute.is_text() { quote(value)? } else { value.into() }
        ));
    }
    parts.push("REPLACE".into());
    Some(parts)
}

fn define_subscription(subscription: &Subscription) -> Command {
    let fields =
        [("DEFINE SUB", name_of(subscription))].into_iter().chain(definition(&subscription.spec));
    let fields = fields.chain(subscription.binding.iter().flat_map(|binding| {
        [
            ("DEST", subscription.queue.name()),
            ("SUBUSER", binding.user.as_deref().unwrap_or_default().into()),
        ]
    }));
    replacing(fields)
}

/// A DEFINE with REPLACE. Numbers and fixed words are written without quotes.
fn replacing(fields: impl Iterator<Item = (&'static str, String)>) -> Command {
    let parts = fields.map(|(keyword, value)| {
        Some(format!(
            "{keyword}({})",
            if queues::UNQUOTED.contains(&keyword) { value } else { quote(&value)? }
        ))
    });
    parts.chain([Some("REPLACE".into())]).collect()
}

fn set_record(
    kind: &str,
    of: ObjectType,
    profile: &str,
    entity: &Entity,
    rights: Rights,
) -> Command {
    Some(vec![
        format!("SET {kind}"),
        format!("PROFILE({})", quote(profile)?),
        format!(
            "{}({})",
            if entity.is_group { "GROUP" } else { "PRINCIPAL" },
            quote(&entity.name)?
        ),
        format!("OBJTYPE({})", of.to_string().to_uppercase()),
        format!("AUTHADD({})", right_list(rights)),
    ])
}

pub fn script(objects: &Objects, request: &api::Dump) -> Result<String, AdminError> {
    let (catalog, only) = (&objects.current.rules().catalog, request.only.as_deref());
    if only.is_some_and(|only| !["object", "authrec", "sub"].contains(&only)) {
        return Err(AdminError::invalid("a dump can be of only object, authrec or sub"));
    }
    let wants = |kind| only.is_none_or(|only| only == kind);
    let mut commands: Vec<Command> = Vec::new();
    if wants("object") {
        commands
            .extend(catalog.objects().map(|object| define_topic(object, request.all_attributes)));
        let queues = objects
            .named_queues
            .all()
            .into_iter()
            .filter(|(queue, _)| *queue.kind() != QueueKind::DeadLetters);
        commands.extend(queues.map(|(queue, attributes)| {
            replacing(
                [("DEFINE QLOCAL", queue.name())]
                    .into_iter()
                    .chain(queues::definition(&attributes))
                    .chain(delivery::changed_fields(&attributes.delivery)),
            )
        }));
    }
    if wants("sub") {
        let mut defined = objects.subscriptions.all();
        // Durables that clients made are no definitions, and are left out.
        defined.retain(|subscription| {
            subscription.binding.is_some()
                || matches!(subscription.queue.kind(), QueueKind::Durable(_))
                    && subscription.queue.owner().listener.is_none()
        });
        defined
            .sort_by_cached_key(|subscription| (subscription.queue.name(), name_of(subscription)));
        commands.extend(defined.iter().map(|subscription| define_subscription(subscription)));
    }
    if wants("authrec") {
        // Deny records come first, so that a script which is cut short allows nothing that they
        // forbid.
        commands.extend(catalog.denials().map(|record| {
            set_record("DENYREC", ObjectType::TOPIC, &record.object, &record.entity, record.rights)
        }));
        commands.extend(catalog.authorities().iter().map(|record| {
            set_record(
                "AUTHREC",
                record.object_type,
                record.profile.as_str(),
                &record.entity,
                record.rights,
            )
        }));
    }
    let write = |command: Command| match command {
        Some(parts) => parts.join(if request.one_line { " " } else { " +\n   " }) + "\n",
        None => "* Left out: a definition with a control character in it.\n".into(),
    };
    Ok(std::iter::once("* Made by dmpmqcfg, for `martlet mqsc`.\n".to_owned())
        .chain(commands.into_iter().map(write))
        .collect())
}
