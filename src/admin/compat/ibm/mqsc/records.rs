//! SET, DELETE and DISPLAY AUTHREC, and the same for Martlet's record DENYREC.

use super::command::{CommandError, Context, Outcome, Verb};
use super::display::{ByDefault, Fields, Selection};
use super::script::Operands;
use crate::access::{Entity, ObjectType, Rights};
use crate::admin::api;
use crate::admin::compat::ibm::setmqaut;

/// Rights as MQSC writes them, such as `PUB,SUB`.
pub fn right_list(rights: Rights) -> String {
    rights.to_string().replace(' ', ",").to_uppercase()
}

fn describe(of: ObjectType, profile: &str, entity: &Entity, rights: Rights) -> Fields {
    vec![
        ("PROFILE", profile.into()),
        ("ENTITY", entity.name.clone()),
        ("ENTTYPE", if entity.is_group { "GROUP" } else { "PRINCIPAL" }.into()),
        ("OBJTYPE", of.to_string().to_uppercase()),
        ("AUTHLIST", right_list(rights)),
    ]
}

pub fn change(context: &mut Context<'_>, verb: Verb, mut operands: Operands) -> Outcome {
    // If a command has both words, DENYREC is left over, and `finish` refuses it.
    let denies = !operands.flag("AUTHREC") && operands.flag("DENYREC");
    let mut change = api::AuthorityChange {
        object_type: operands.one("OBJTYPE")?,
        profile: operands.one("PROFILE")?,
        principals: operands.list("PRINCIPAL")?.unwrap_or_default(),
        groups: operands.list("GROUP")?.unwrap_or_default(),
        remove: verb == Verb::Delete,
        ..api::AuthorityChange::default()
    };
    for (keyword, sign) in
        [("AUTHRMV", '-'), ("AUTHADD", '+')].into_iter().filter(|_| verb == Verb::Set)
    {
        change.rights.extend(
            operands.list(keyword)?.into_iter().flatten().map(|right| format!("{sign}{right}")),
        );
    }
    operands.finish()?;
    if verb == Verb::Set && change.rights.is_empty() {
        return Err(CommandError::invalid("AUTHADD or AUTHRMV is required"));
    }
    let apply = if denies { setmqaut::change_denials } else { setmqaut::change_authorities };
    context.warnings = apply(context.catalog, &context.objects.current.config(), &change)?;
    Ok(format!(
        "{} record {}.\n",
        if denies { "Deny" } else { "Authority" },
        if change.remove { "deleted" } else { "set" }
    ))
}

pub fn display_authorities(context: &mut Context<'_>, _: Verb, mut operands: Operands) -> Outcome {
    operands.flag("AUTHREC");
    let matching = operands.choice("MATCH", &["PROFILE", "EXACT", "MEMBERSHIP"])?;
    let filter = api::AuthorityFilter {
        object_type: operands.one("OBJTYPE")?.filter(|name| name != "ALL"),
        profile: operands.one("PROFILE")?,
        exact: matching == "EXACT",
        principal: operands.one("PRINCIPAL")?,
        with_groups: matching == "MEMBERSHIP",
        group: operands.one("GROUP")?,
        router: None,
    };
    let records =
        setmqaut::select(context.catalog, &context.objects.current.config().auth, &filter)?;
    let records = records.iter().map(|record| {
        describe(record.object_type, record.profile.as_str(), &record.entity, record.rights)
    });
    Selection::new(operands, 4, ByDefault::All)?.show(
        "AMQ8864I: Display authority record details.",
        records,
        "there is no such authority record",
    )
}

pub fn display_denials(context: &mut Context<'_>, _: Verb, mut operands: Operands) -> Outcome {
    operands.flag("DENYREC");
    let object = operands.one("PROFILE")?;
    let records = context
        .catalog
        .denials()
        .filter(|record| object.as_ref().is_none_or(|name| *name == record.object));
    let records = records
        .map(|record| describe(ObjectType::TOPIC, &record.object, &record.entity, record.rights));
    Selection::new(operands, 4, ByDefault::All)?.show(
        "Display deny record details.",
        records,
        "there is no such deny record",
    )
}
