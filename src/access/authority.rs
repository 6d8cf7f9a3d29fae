//! Authority records: the rights of a user or a group on the objects that a profile matches.

use std::collections::BTreeMap;
use std::fmt;

use super::profile::Profile;
use super::rights::{ObjectType, Rights};

/// A user or a group, as the holder of rights.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entity {
    pub name: String,
    pub is_group: bool,
}

impl Entity {
    pub fn user(name: &str) -> Self {
        Self { name: name.into(), is_group: false }
    }

    pub fn group(name: &str) -> Self {
        Self { name: name.into(), is_group: true }
    }
}

impl fmt::Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {:?}", if self.is_group { "group" } else { "user" }, self.name)
    }
}

/// One authority record, as `setmqaut` creates it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authority {
    pub object_type: ObjectType,
    pub profile: Profile,
    pub entity: Entity,
    pub rights: Rights,
}

/// All authority records. An entity's profiles are sorted with the most specific first.
#[derive(Clone, Debug, Default)]
pub(super) struct Authorities(BTreeMap<ObjectType, BTreeMap<Entity, BTreeMap<Profile, Rights>>>);

impl Authorities {
    pub fn set(&mut self, Authority { object_type, profile, entity, rights }: Authority) {
        self.0.entry(object_type).or_default().entry(entity).or_default().insert(profile, rights);
    }

    pub fn get(
        &self,
        object_type: ObjectType,
        profile: &Profile,
        entity: &Entity,
    ) -> Option<Rights> {
        self.0.get(&object_type)?.get(entity)?.get(profile).copied()
    }

    pub fn remove(
        &mut self,
        object_type: ObjectType,
        profile: &Profile,
        entity: &Entity,
    ) -> Option<Rights> {
        self.0.get_mut(&object_type)?.get_mut(entity)?.remove(profile)
    }

    /// Removes every entity's record for this profile.
    pub fn remove_for_all(&mut self, object_type: ObjectType, profile: &Profile) {
        let entities = self.0.get_mut(&object_type).into_iter().flat_map(BTreeMap::values_mut);
        entities.for_each(|profiles| _ = profiles.remove(profile));
    }

    /// The entity's most specific record that matches the object. Its other records do not count.
    pub fn most_specific(
        &self,
        object_type: ObjectType,
        object: &str,
        entity: &Entity,
    ) -> Option<(&Profile, Rights)> {
        let profiles = self.0.get(&object_type)?.get(entity)?;
        let generic = || {
            profiles.range(Profile::first_generic()..).find(|(profile, _)| profile.matches(object))
        };
        let (profile, rights) =
            profiles.get_key_value(&Profile::literal(object)).or_else(generic)?;
        Some((profile, *rights))
    }

    pub fn iter(&self) -> impl Iterator<Item = Authority> {
        self.0.iter().flat_map(|(&object_type, entities)| {
            entities.iter().flat_map(move |(entity, profiles)| {
                profiles.iter().map(move |(profile, &rights)| Authority {
                    object_type,
                    profile: profile.clone(),
                    entity: entity.clone(),
                    rights,
                })
            })
        })
    }
}
