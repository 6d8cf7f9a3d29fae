//! Turns RACF's profiles into authority records that give the same rights.
//!
//! RACF uses the most specific profile whoever asks, and has separate profiles for publishing and
//! for subscribing. Martlet uses each entity's most specific record, for both. So each profile gets
//! a record with both sides in it, for every entity that a wider profile would let through.

use std::collections::{BTreeMap, BTreeSet};

use crate::access::{Authority, Catalog, Entity, ObjectType, Profile, Rights};
use crate::config::PUBLIC;

#[derive(Debug, thiserror::Error)]
#[error("an access level is NONE, READ, UPDATE, CONTROL or ALTER")]
pub struct UnknownLevel;

/// RACF's access level. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    None,
    Read,
    Update,
    Alter,
}

impl Level {
    pub fn parse(word: &str) -> Result<Self, UnknownLevel> {
        match word {
            "NONE" | "EXECUTE" => Ok(Self::None),
            "READ" => Ok(Self::Read),
            "UPDATE" | "CONTROL" => Ok(Self::Update),
            "ALTER" => Ok(Self::Alter),
            _ => Err(UnknownLevel),
        }
    }
}

/// The second qualifier of a profile: the action that it protects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Publish,
    Subscribe,
}

impl Side {
    fn rights(self, level: Level) -> Rights {
        match (self, level) {
            (Self::Publish, Level::Update | Level::Alter) => Rights::PUB,
            (Self::Subscribe, Level::Alter) => Rights::SUB | Rights::RESUME,
            (Self::Subscribe, Level::Read | Level::Update) => Rights::RESUME,
            _ => Rights::NONE,
        }
    }
}

type AccessList = BTreeMap<Entity, Level>;

/// The access lists of one import, with the most specific profile first.
#[derive(Default)]
pub struct Profiles(BTreeMap<Profile, BTreeMap<Side, AccessList>>);

impl Profiles {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds entries to an access list. It warns of an entry that gives less than the entity gets
    /// through its groups or UACC, since in Martlet those rights add up.
    pub fn add(
        &mut self,
        side: Side,
        profile: Profile,
        entries: Vec<(Entity, Option<Level>)>,
    ) -> Vec<String> {
        let list = self.0.entry(profile).or_default().entry(side).or_default();
        let mut warnings = Vec::new();
        for (entity, level) in entries {
            let rights = side.rights(level.unwrap_or(Level::Alter));
            let is_outdone = |(other, level): (&Entity, &Level)| {
                *other != entity
                    && (other.name == PUBLIC || (other.is_group && !entity.is_group))
                    && side.rights(*level) - rights != Rights::NONE
            };
            if list.iter().any(is_outdone) || (!entity.is_group && level == Some(Level::None)) {
                warnings.push(format!("{entity} still gets what UACC and its groups give; `martlet deny` takes a right away"));
            }
            list.insert(entity, level.unwrap_or(Level::None));
        }
        warnings
    }

    /// The records to set. A side that the import says nothing about keeps the rights that
    /// `catalog` gives.
    pub fn authorities(&self, catalog: &Catalog) -> Vec<Authority> {
        let (of, mut authorities) = (ObjectType::TOPIC, Vec::new());
        // Two generic profiles can overlap with neither covering the other. Where they do, each
        // object gets records of its own.
        let is_contested = |object: &Profile| {
            self.0.keys().filter(|other| other.matches(object.as_str())).count() > 1
        };
        let objects = catalog.objects().filter_map(|object| Profile::parse(&object.name).ok());
        let contested: Vec<Profile> =
            objects.filter(|object| !self.0.contains_key(object) && is_contested(object)).collect();
        for profile in self.0.keys().chain(&contested) {
            let name = profile.as_str();
            let covering = self
                .0
                .range(profile.clone()..)
                .filter(|(wider, _)| *wider == profile || wider.matches(name));
            let lists: Vec<(&Side, &AccessList)> = covering.flat_map(|(_, sides)| sides).collect();
            let entities: BTreeSet<&Entity> =
                lists.iter().flat_map(|(_, list)| list.keys()).collect();
            for entity in entities {
                let before = catalog
                    .authority(of, profile, entity)
                    .or_else(|| Some(catalog.most_specific_authority(of, name, entity)?.1));
                let rights = [Side::Publish, Side::Subscribe].into_iter().fold(
                    before.unwrap_or_default(),
                    |rights, side| {
                        let Some((_, list)) = lists.iter().find(|(listed, _)| **listed == side)
                        else {
                            return rights;
                        };
                        (rights - side.rights(Level::Alter))
                            | side.rights(list.get(entity).copied().unwrap_or(Level::None))
                    },
                );
                let has_any_to_hide = before.is_some()
                    || lists.iter().any(|(_, list)| list.get(entity) > Some(&Level::None));
                if has_any_to_hide {
                    authorities.push(Authority {
                        object_type: of,
                        profile: profile.clone(),
                        entity: entity.clone(),
                        rights,
                    });
                }
            }
        }
        authorities
    }
}
