//! DISPLAY TPSTATUS: every node of the topic tree that is in use, with its attributes resolved.

use super::command::{CommandError, Context, Outcome, Verb};
use super::display::{ByDefault, Fields, Selection};
use super::script::Operands;
use super::subscriptions::{identification, state, yes_or_no};
use crate::access::Target;
use crate::admin::topics::tree::{Node, object_at};
use crate::config::TOPIC_ATTRIBUTES;
use crate::topic::{Pattern, TopicBuf};

fn topic_status(context: &Context<'_>, topic: &Option<TopicBuf>, node: &Node) -> Fields {
    let at = topic.as_ref().map(TopicBuf::as_topic);
    let inherited = TOPIC_ATTRIBUTES.iter().filter(|attribute| attribute.base.is_some());
    let mut fields = vec![("ADMIN", object_at(context.catalog, at).unwrap_or_default())];
    fields
        .extend(inherited.map(|attribute| {
            (attribute.name, context.catalog.resolve(at, attribute).0.to_owned())
        }));
    fields.extend([
        ("CLROUTE", "NONE".into()),
        ("RETAINED", yes_or_no(node.has_retained)),
        ("PUBCOUNT", node.publishers.len().to_string()),
        ("SUBCOUNT", node.subscriptions.len().to_string()),
    ]);
    fields
}

pub fn display(context: &mut Context<'_>, _: Verb, mut operands: Operands) -> Outcome {
    let asked = operands.required("TPSTATUS")?;
    let kind = operands.choice("TYPE", &["TOPIC", "SUB", "PUB"])?;
    let pattern = (!asked.is_empty())
        .then(|| Pattern::filter(&asked))
        .transpose()
        .map_err(CommandError::invalid)?;
    let is_asked_for = |topic: &Option<TopicBuf>| match (topic, &pattern) {
        (Some(topic), Some(pattern)) => asked == "#" || pattern.matches(topic.as_topic()),
        (topic, _) => topic.is_none() && ["", "#"].contains(&asked.as_str()),
    };
    let tree = context.objects.tree.snapshot(context.catalog).with_ancestors();
    let items = tree.0.iter().filter(|(topic, _)| is_asked_for(topic)).flat_map(|(topic, node)| {
        let items = match kind {
            "TOPIC" => vec![topic_status(context, topic, node)],
            "SUB" => node
                .subscriptions
                .iter()
                .map(|subscription| [identification(subscription), state(subscription)].concat())
                .collect(),
            _ => node
                .publishers
                .iter()
                .map(|publisher| {
                    vec![
                        ("ACTCONN", publisher.client.as_str().into()),
                        ("USERID", publisher.user.to_string()),
                    ]
                })
                .collect(),
        };
        let name = topic
            .as_ref()
            .map(|topic| Target::Topic(topic.as_topic()).slashed())
            .unwrap_or_default();
        items.into_iter().map(move |fields| [vec![("TOPICSTR", name.clone())], fields].concat())
    });
    let nothing = format!("nothing is in use at the topic string {asked:?}");
    Selection::new(operands, 1, ByDefault::All)?.show(
        "AMQ8754I: Display topic status details.",
        items,
        &nothing,
    )
}
