//! A queue's attributes of delivery, as the keywords of DEFINE QLOCAL.
//!
//! BOQNAME is `dead-letter-queue`, and NOSHARE or DEFSOPT(EXCL) is `consumer-mode="exclusive"`. IBM
//! has no keyword for the others, so they go into CUSTOM, as in `CUSTOM('ack-timeout(30000)')`.

use super::command::CommandError;
use super::display::Fields;
use super::script::Operands;
use crate::config::{BadDeliveryValue, ConsumerMode, DeliveryAttributes};
use crate::text::excerpt;

fn is_exclusive(attributes: &DeliveryAttributes) -> bool {
    attributes.consumer_mode() == ConsumerMode::Exclusive
}

/// Changes the attributes that the command names, and leaves the others.
pub fn read(
    attributes: &mut DeliveryAttributes,
    operands: &mut Operands,
    warnings: &mut Vec<String>,
) -> Result<(), CommandError> {
    match operands.one("BOQNAME")?.as_deref().map(str::trim) {
        None => {}
        Some("") => attributes.dead_letter_queue = None,
        Some(name) => attributes
            .set("dead-letter-queue", name)
            .map_err(|problem| CommandError::Invalid(format!("BOQNAME: {problem}")))?,
    }
    let opens_shared = match operands.one("DEFSOPT")?.map(|word| word.to_uppercase()).as_deref() {
        None => None,
        Some("SHARED") => Some(true),
        Some("EXCL") => Some(false),
        Some(_) => return Err(CommandError::Invalid("DEFSOPT is SHARED or EXCL".into())),
    };
    let may_share = operands.flag("SHARE");
    if operands.flag("NOSHARE") || opens_shared == Some(false) {
        attributes.set_consumer_mode(ConsumerMode::Exclusive);
    } else if (may_share || opens_shared == Some(true)) && is_exclusive(attributes) {
        attributes.consumer_mode = None;
    }
    read_custom(attributes, &operands.one("CUSTOM")?.unwrap_or_default(), warnings)
}

/// `text` is a list of `name(value)`. Names that are IBM's get a warning.
fn read_custom(
    attributes: &mut DeliveryAttributes,
    text: &str,
    warnings: &mut Vec<String>,
) -> Result<(), CommandError> {
    for entry in text.split_inclusive(')').map(str::trim).filter(|entry| !entry.is_empty()) {
        let parts = entry.strip_suffix(')').and_then(|entry| entry.split_once('('));
        let (name, value) = parts.unwrap_or((entry, ""));
        let name = name.trim().to_lowercase();
        match attributes.set(&name, value) {
            Ok(()) => {}
            Err(BadDeliveryValue::UnknownName) => warnings.push(format!(
                "this has no effect, and is not kept: {:?} in CUSTOM",
                excerpt(entry)
            )),
            Err(problem) => {
                return Err(CommandError::Invalid(format!("CUSTOM: {name}: {problem}")));
            }
        }
    }
    Ok(())
}

/// The keywords as [`read`] takes them.
pub fn fields(attributes: &DeliveryAttributes) -> Fields {
    let is_exclusive = is_exclusive(attributes);
    let custom = attributes.values().filter(|(name, _)| match *name {
        "dead-letter-queue" => false,
        "consumer-mode" => !is_exclusive,
        _ => true,
    });
    let custom: Vec<String> = custom.map(|(name, value)| format!("{name}({value})")).collect();
    vec![
        ("BOQNAME", attributes.dead_letter_queue.clone().unwrap_or_default()),
        ("DEFSOPT", if is_exclusive { "EXCL" } else { "SHARED" }.into()),
        ("CUSTOM", custom.join(" ")),
    ]
}

/// Those of [`fields`] that do not have their defaults.
pub fn changed_fields(attributes: &DeliveryAttributes) -> Fields {
    let defaults = fields(&DeliveryAttributes::default());
    fields(attributes).into_iter().filter(|field| !defaults.contains(field)).collect()
}
