//! DEFINE, ALTER, DELETE and DISPLAY TOPIC.

use super::command::{CommandError, Context, Outcome, Verb};
use super::display::{ByDefault, Fields, Selection, name_matches};
use super::script::Operands;
use crate::access::TopicObject;
use crate::config::TOPIC_ATTRIBUTES;

pub fn define(context: &mut Context<'_>, verb: Verb, mut operands: Operands) -> Outcome {
    let (name, topic_string) = (operands.required("TOPIC")?, operands.one("TOPICSTR")?);
    operands.choice("TYPE", &["LOCAL"])?;
    let mut object = if verb == Verb::Alter {
        let old = context.catalog.object(&name)?;
        let new = topic_string
            .map_or(Ok(old.clone()), |new| TopicObject::new(&name, &new))
            .map_err(CommandError::invalid)?;
        TopicObject { attributes: old.attributes.clone(), declared: None, ..new }
    } else {
        let replaces = operands.replaces();
        if !replaces && context.catalog.object(&name).is_ok() {
            return Err(CommandError::Invalid(format!(
                "the topic object {name:?} exists already; add REPLACE"
            )));
        }
        let like = operands.one("LIKE")?.map(|other| context.catalog.object(&other)).transpose()?;
        let new = TopicObject::new(
            &name,
            &topic_string.ok_or(CommandError::invalid("TOPICSTR is required"))?,
        )
        .map_err(CommandError::invalid)?;
        TopicObject {
            attributes: like.map(|like| like.attributes.clone()).unwrap_or_default(),
            ..new
        }
    };
    for attribute in &TOPIC_ATTRIBUTES {
        if let Some(value) = operands.one(attribute.name)? {
            object.set(attribute, &value).map_err(|problem| {
                CommandError::Invalid(format!("{}: {problem}", attribute.name))
            })?;
        }
    }
    operands.finish()?;
    context.warnings.extend(object.missing_models(&context.objects.current.config().queues));
    context.catalog.put_object(object)?;
    Ok(format!("Topic {name} {}.\n", if verb == Verb::Alter { "changed" } else { "defined" }))
}

pub fn delete(context: &mut Context<'_>, _: Verb, mut operands: Operands) -> Outcome {
    let name = operands.required("TOPIC")?;
    operands.choice("AUTHREC", &["YES"])?;
    let may_be_missing = operands.choice("IGNSTATE", &["NO", "YES"])? == "YES";
    operands.finish()?;
    if !may_be_missing || context.catalog.object(&name).is_ok() {
        context.catalog.delete_object(&name)?;
    }
    Ok(format!("Topic {name} deleted.\n"))
}

pub fn display(context: &mut Context<'_>, _: Verb, mut operands: Operands) -> Outcome {
    let asked = operands.required("TOPIC")?;
    operands.flag("TYPE");
    operands.choice("TYPE", &["ALL", "LOCAL"])?;
    let describe = |object: &TopicObject| -> Fields {
        let first = [
            ("TOPIC", object.name.as_str()),
            ("TYPE", "LOCAL"),
            ("TOPICSTR", &object.topic_string),
        ];
        let attributes =
            TOPIC_ATTRIBUTES.iter().map(|attribute| (attribute.name, object.value(attribute)));
        first.into_iter().chain(attributes).map(|(name, value)| (name, value.to_owned())).collect()
    };
    let is_generic = asked.ends_with('*');
    let objects = context.catalog.objects_from(asked.trim_end_matches('*')).take(if is_generic {
        usize::MAX
    } else {
        1
    });
    Selection::new(operands, 2, ByDefault::for_name(&asked))?.show(
        "AMQ8633I: Display topic details.",
        objects.filter(|object| name_matches(&object.name, &asked)).map(describe),
        &format!("there is no topic object {asked:?}"),
    )
}
