//! Changes and selects authority records and deny records by the rules of IBM MQ's `setmqaut` and
//! `dmpmqaut`. The REST API and MQSC both use it.

use crate::access::{Authority, Catalog, Entity, ObjectType, Profile, Rights};
use crate::admin::api::{self, AdminError};
use crate::admin::topics::tree::TOPIC_RIGHTS;
use crate::config::{AuthSettings, BASE_TOPIC, Config, check_entity_name};
use crate::text::excerpt;

/// IBM's dumps have a record with this profile for each object type, beside the objects' records.
const CLASS_PROFILE: &str = "@class";

/// Whose record a change is for, when it names a user.
#[derive(Clone, Copy, PartialEq, Eq)]
enum UserMeans {
    TheUser,
    /// As under `security-policy="group"`.
    PrimaryGroup,
}

pub fn parse_object_type(name: Option<&str>) -> Result<ObjectType, AdminError> {
    ObjectType::parse(name.ok_or(AdminError::invalid("the object type is required"))?)
        .map_err(AdminError::invalid)
}

pub fn parse_profile(of: ObjectType, name: Option<&str>) -> Result<Profile, AdminError> {
    match name {
        _ if of == ObjectType::ROUTER => Ok(Profile::of_router()),
        Some(name) => Profile::parse(name).map_err(AdminError::invalid),
        None => Err(AdminError::invalid("the profile, or the object's name, is required")),
    }
}

/// The users and groups whose records are to change. It warns of a user that does not exist.
fn entities(
    change: &api::AuthorityChange,
    auth: &AuthSettings,
    user_means: UserMeans,
    warnings: &mut Vec<String>,
) -> Result<Vec<Entity>, AdminError> {
    let mut entities = Vec::new();
    for name in change.principals.iter().chain(&change.groups) {
        check_entity_name(name).map_err(AdminError::invalid)?;
    }
    for name in &change.principals {
        entities.push(match auth.users.get(name).and_then(|user| user.groups.first()) {
            Some(group) if user_means == UserMeans::PrimaryGroup => Entity::group(group),
            None if user_means == UserMeans::PrimaryGroup => {
                return Err(AdminError::invalid(format!(
                    "there is no user {name:?}, whose primary group security-policy would take"
                )));
            }
            Some(_) => Entity::user(name),
            None => {
                warnings.extend((!change.remove).then(|| format!("there is no user {name:?} yet")));
                Entity::user(name)
            }
        });
    }
    entities.extend(change.groups.iter().map(|name| Entity::group(name)));
    if entities.is_empty() {
        Err(AdminError::invalid("name a principal or a group"))
    } else {
        Ok(entities)
    }
}

/// The rights that are added and those that are removed, once each `+right` and `-right` has been
/// applied in order.
fn net_change(
    change: &api::AuthorityChange,
    of: ObjectType,
) -> Result<(Rights, Rights), AdminError> {
    if change.rights.is_empty() != change.remove {
        return Err(AdminError::invalid("give either rights to change, or -remove"));
    }
    change.rights.iter().try_fold((Rights::NONE, Rights::NONE), |(added, removed), word| {
        let rights = |name| Rights::parse(name, of).map_err(AdminError::invalid);
        match word.split_at_checked(1) {
            Some(("+", name)) => rights(name).map(|named| (added | named, removed - named)),
            Some(("-", name)) => rights(name).map(|named| (added - named, removed | named)),
            _ => Err(AdminError::invalid(format!("{word:?} must start with + or -"))),
        }
    })
}

/// Grants or clears rights, or removes authority records. It returns warnings.
pub fn change_authorities(
    catalog: &mut Catalog,
    config: &Config,
    change: &api::AuthorityChange,
) -> Result<Vec<String>, AdminError> {
    let (of, mut warnings) = (parse_object_type(change.object_type.as_deref())?, Vec::new());
    let auth = &config.auth;
    let (profile, (added, removed)) =
        (parse_profile(of, change.profile.as_deref())?, net_change(change, of)?);
    let user_means = if auth.group_policy { UserMeans::PrimaryGroup } else { UserMeans::TheUser };
    let entities = entities(change, auth, user_means, &mut warnings)?;
    if let Some(name) = change.profile.as_deref().filter(|_| of == ObjectType::ROUTER) {
        let router_names = ["", profile.as_str(), config.name.as_str()];
        if name.eq_ignore_ascii_case(CLASS_PROFILE) {
            return Ok(vec![format!(
                "{CLASS_PROFILE} of the type qmgr has no effect, and is not kept"
            )]);
        } else if (change.remove || removed != Rights::NONE)
            && !router_names.iter().any(|known| known.eq_ignore_ascii_case(name.trim()))
        {
            return Err(AdminError::invalid(format!(
                "the type qmgr has no profile {:?}; leave it out to change the record of {}",
                excerpt(name),
                config.name
            )));
        }
    }
    let adds = change.rights.iter().any(|word| word.starts_with('+'));
    let missing = entities.iter().find(|entity| catalog.authority(of, &profile, entity).is_none());
    if let Some(entity) = missing.filter(|_| change.remove) {
        return Err(AdminError::invalid(format!(
            "{entity} has no record for the profile {:?}",
            profile.as_str()
        )));
    } else if missing.is_some() {
        catalog.check_profile(of, &profile)?;
    }
    if of == ObjectType::TOPIC
        && profile.matches(BASE_TOPIC)
        && TOPIC_RIGHTS.iter().any(|right| added.has_any(*right))
    {
        warnings.push(format!("a right on {BASE_TOPIC} is a right on every topic"));
    }
    for entity in entities {
        match catalog.authority(of, &profile, &entity) {
            _ if change.remove => catalog.remove_authority(of, &profile, &entity),
            // A record of no rights would hide those of a more generic profile.
            None if !adds => warnings
                .push(format!("{entity} has no record for this profile, so nothing is cleared")),
            old => {
                let rights = (old.unwrap_or_default() - removed) | added;
                catalog.set_authority(Authority {
                    object_type: of,
                    profile: profile.clone(),
                    entity,
                    rights,
                });
            }
        }
    }
    Ok(warnings)
}

/// As [`change_authorities`], for deny records. It returns warnings.
pub fn change_denials(
    catalog: &mut Catalog,
    config: &Config,
    change: &api::AuthorityChange,
) -> Result<Vec<String>, AdminError> {
    let (both, mut warnings) = (Rights::PUB | Rights::SUB, Vec::new());
    let of = parse_object_type(change.object_type.as_deref().or(Some("topic")))?;
    let (object, (added, removed)) =
        (parse_profile(of, change.profile.as_deref())?, net_change(change, of)?);
    if of != ObjectType::TOPIC
        || object.is_generic()
        || (added != Rights::NONE && !added.has_any(both))
    {
        return Err(AdminError::invalid(
            "a deny record is for one topic object, and for pub, sub or both; sub covers resume",
        ));
    }
    let entities = entities(change, &config.auth, UserMeans::TheUser, &mut warnings)?;
    let (added, removed) = (added & both, if change.remove { both } else { removed });
    catalog.change_denials(object.as_str(), &entities, added, removed)?;
    Ok(warnings)
}

/// The authority records that pass the filter.
pub fn select(
    catalog: &Catalog,
    auth: &AuthSettings,
    filter: &api::AuthorityFilter,
) -> Result<Vec<Authority>, AdminError> {
    let of = filter
        .object_type
        .as_deref()
        .map(ObjectType::parse)
        .transpose()
        .map_err(AdminError::invalid)?;
    let mut entities: Vec<Entity> = filter.group.iter().map(|name| Entity::group(name)).collect();
    if let Some(name) = &filter.principal {
        let groups = auth.users.get(name).map_or(&[][..], |user| &user.groups);
        let count = if filter.with_groups { groups.len() } else { auth.group_policy.into() };
        entities.extend(
            groups.iter().take(count).map(|group| Entity::group(group)).chain([Entity::user(name)]),
        );
    }
    let fits = |profile: &Profile, name: &str| {
        profile.as_str() == name
            || (!filter.exact && !name.contains(['*', '?']) && profile.matches(name))
    };
    let mut records = catalog.authorities();
    records.retain(|record| {
        of.is_none_or(|of| of == record.object_type)
            && (entities.is_empty() || entities.contains(&record.entity))
            && filter.profile.as_ref().is_none_or(|name| fits(&record.profile, name))
    });
    Ok(records)
}
