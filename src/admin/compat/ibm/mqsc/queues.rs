//! DEFINE, ALTER, DELETE, CLEAR and DISPLAY QLOCAL.

use super::command::{CommandError, Context, Outcome, Verb};
use super::delivery;
use super::display::{ByDefault, Fields, Selection, name_matches};
use super::script::{Operands, SyntaxError};
use crate::access::{ObjectType, Profile};
use crate::admin::api::Purging;
use crate::admin::queues::purge;
use crate::broker::{IfExists, Queue};
use crate::config::QueueAttributes;

/// IBM's greatest MAXDEPTH, which stands for no limit.
const MAX_DEPTH: u64 = 999_999_999;
/// The attributes that a dump writes without quotes.
pub const UNQUOTED: [&str; 3] = ["MAXDEPTH", "BOTHRESH", "DEFSOPT"];
/// IBM's attributes that mean nothing here. Any other unknown one is an error.
const IGNORED: &str = "ACCTQ CFSTRUCT CLCHNAME CLUSNL CLUSTER CLWLPRTY CLWLRANK CLWLUSEQ DEFBIND DEFPRESP DEFPRTY \
    DEFPSIST DEFREADA DISTL HARDENBO IMGRCOVQ INDXTYPE INITQ MAXFSIZE MAXMSGL MONQ MSGDLVSQ NOHARDENBO NOTRIGGER NPMCLASS \
    PROCESS PROPCTL QDEPTHHI QDEPTHLO QDPHIEV QDPLOEV QDPMAXEV QSVCIEV QSVCINT RETINTVL SCOPE STATQ STGCLASS STREAMQ STRMQOS TRIGDATA \
    TRIGDPTH TRIGGER TRIGMPRI TRIGTYPE USAGE";

fn number(operands: &mut Operands, keyword: &str) -> Result<Option<u64>, CommandError> {
    let parse = |text: String| {
        text.parse()
            .ok()
            .filter(|number| *number <= MAX_DEPTH)
            .ok_or(CommandError::Invalid(format!("{keyword} is a number from 0 to {MAX_DEPTH}")))
    };
    operands.one(keyword)?.map(parse).transpose()
}

/// The attributes as DEFINE QLOCAL takes them, for DISPLAY and for dumps.
pub fn definition(attributes: &QueueAttributes) -> Fields {
    vec![
        ("DESCR", attributes.description.clone()),
        ("MAXDEPTH", attributes.max_messages.unwrap_or(MAX_DEPTH).min(MAX_DEPTH).to_string()),
        (
            "BOTHRESH",
            attributes.max_deliveries_under(None).unwrap_or(0).min(MAX_DEPTH as u32).to_string(),
        ),
    ]
}

fn describe(queue: &Queue, attributes: &QueueAttributes) -> Fields {
    let stats = queue.stats();
    let state = [("CURDEPTH", stats.depth().to_string()), ("IPPROCS", stats.consumers.to_string())];
    [("QUEUE", queue.name()), ("TYPE", "QLOCAL".into())]
        .into_iter()
        .chain(definition(attributes))
        .chain(delivery::fields(&attributes.delivery))
        .chain(state)
        .collect()
}

/// The queue's name, under any of the keywords for it.
fn name(operands: &mut Operands) -> Result<String, SyntaxError> {
    let given =
        ["QL", "QUEUE", "Q"].into_iter().find_map(|keyword| operands.one(keyword).transpose());
    given.unwrap_or_else(|| operands.required("QLOCAL"))
}

pub fn define(context: &mut Context<'_>, verb: Verb, mut operands: Operands) -> Outcome {
    let name = name(&mut operands)?;
    let like = if verb == Verb::Alter { Some(name.clone()) } else { operands.one("LIKE")? };
    let mut attributes = like
        .map(|like| context.objects.named_queues.get(&like))
        .transpose()?
        .map(|(_, attributes)| attributes)
        .unwrap_or_default();
    attributes.description = operands.one("DESCR")?.unwrap_or(attributes.description);
    attributes.max_messages = number(&mut operands, "MAXDEPTH")?
        .or(attributes.max_messages)
        .filter(|max| *max != MAX_DEPTH);
    attributes.max_deliveries = number(&mut operands, "BOTHRESH")?
        .map(|max| max as u32)
        .or(attributes.max_deliveries)
        .filter(|max| *max > 0);
    delivery::read(&mut attributes.delivery, &mut operands, &mut context.warnings)?;
    ["PUT", "GET"]
        .into_iter()
        .try_for_each(|keyword| operands.choice(keyword, &["ENABLED"]).map(drop))?;
    let replaces = operands.replaces() || verb == Verb::Alter;
    let if_exists = if replaces { IfExists::Replace } else { IfExists::Fail };
    context.ignore(IGNORED, &mut operands);
    operands.finish()?;
    context.objects.named_queues.define(&name, attributes, if_exists)?;
    Ok(format!("Queue {name} {}.\n", if verb == Verb::Alter { "changed" } else { "defined" }))
}

/// Also deletes the queue's authority records, unless the command says AUTHREC(NO).
pub fn delete(context: &mut Context<'_>, _: Verb, mut operands: Operands) -> Outcome {
    let (name, purges) = (name(&mut operands)?, operands.flag("PURGE") & !operands.flag("NOPURGE"));
    let deletes_records = operands.choice("AUTHREC", &["YES", "NO"])? == "YES";
    let may_be_missing = operands.choice("IGNSTATE", &["NO", "YES"])? == "YES";
    operands.finish()?;
    if !may_be_missing || context.objects.named_queues.contains(&name) {
        if context.objects.named_queues.get(&name)?.0.stats().depth() > 0 && !purges {
            return Err(CommandError::Invalid(format!(
                "the queue {name:?} has messages; add PURGE"
            )));
        }
        context.objects.queue_deleter.delete(&name)?;
        Profile::parse(&name)
            .iter()
            .filter(|_| deletes_records)
            .for_each(|profile| context.catalog.remove_authorities(ObjectType::QUEUE, profile));
    }
    Ok(format!("Queue {name} deleted.\n"))
}

pub fn clear(context: &mut Context<'_>, _: Verb, mut operands: Operands) -> Outcome {
    let name = name(&mut operands)?;
    operands.finish()?;
    let (queue, _) = context.objects.named_queues.get(&name)?;
    let purged = purge(queue, &Purging::default(), &context.objects.commits)?;
    Ok(format!("Queue {name} cleared of {purged} messages.\n"))
}

pub fn display(context: &mut Context<'_>, _: Verb, mut operands: Operands) -> Outcome {
    let asked = name(&mut operands)?;
    operands.choice("TYPE", &["ALL", "QLOCAL"])?;
    let queues = context
        .objects
        .named_queues
        .all()
        .into_iter()
        .filter(|(queue, _)| name_matches(&queue.name(), &asked));
    Selection::new(operands, 2, ByDefault::for_name(&asked))?.show(
        "AMQ8409I: Display Queue details.",
        queues.map(|(queue, attributes)| describe(&queue, &attributes)),
        &format!("there is no queue {asked:?}"),
    )
}
