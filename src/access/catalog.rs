//! The definitions about access and topics: those that the file declares, and those that
//! administrators have added. A refused change leaves the catalog as it was.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::authority::{Authorities, Authority, Entity};
use super::object::TopicObject;
use super::profile::Profile;
use super::rights::{ObjectType, Rights};
use crate::config::{BASE_TOPIC, Config, Location, TopicAttribute, TopicPolicy};
use crate::topic::{Topic, TopicBuf};

/// Why a change of the catalog is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CatalogError {
    #[error("there is no {0}")]
    NotFound(String),
    #[error("{what} is declared at {at}; change it there")]
    Declared { what: String, at: Location },
    #[error("{0}")]
    Invalid(String),
}

/// A deny record. It takes rights away on a topic object and on all topics below it, whatever
/// grants those rights.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    pub object: String,
    pub entity: Entity,
    pub rights: Rights,
    /// The object's last known topic. The denial still applies there if the object is taken out of
    /// the file.
    pub topic: Option<TopicBuf>,
}

/// Topic objects, authority records, deny records and topic policies. To change the rules, the
/// broker edits a copy of the catalog and builds new rules from it.
#[derive(Clone, Debug)]
pub struct Catalog {
    pub(super) objects: BTreeMap<String, Arc<TopicObject>>,
    /// Every object but the base, by the internal spelling of its topic.
    by_topic: BTreeMap<Box<str>, Arc<TopicObject>>,
    pub(super) authorities: Authorities,
    pub(super) denials: BTreeMap<(String, Entity), Denial>,
    pub(super) policies: BTreeMap<String, Arc<TopicPolicy>>,
}

fn describe(object: &str) -> String {
    format!("topic object {object:?}")
}

fn refuse_if_declared(what: String, declared: Option<&Location>) -> Result<(), CatalogError> {
    declared.map_or(Ok(()), |at| {
        Err(CatalogError::Declared { what: format!("the {what}"), at: at.clone() })
    })
}

impl Catalog {
    /// A catalog with only the base object, and the objects and policies that the file declares.
    pub fn declared_in(config: &Config) -> Self {
        let (objects, by_topic, authorities, denials) = Default::default();
        let policies = config.topics.policies.clone();
        let mut catalog = Self { objects, by_topic, authorities, denials, policies };
        catalog.insert(TopicObject::base());
        for (topic, declared) in &config.topics.topics {
            if let Some((name, attributes)) = declared.object.clone() {
                let (mut topic_string, declared) = (String::new(), Some(declared.location.clone()));
                topic.as_topic().write_slashed_escaped(&mut topic_string);
                catalog.insert(TopicObject {
                    name,
                    topic_string,
                    topic: Some(topic.clone()),
                    attributes,
                    declared,
                });
            }
        }
        catalog
    }

    fn insert(&mut self, object: TopicObject) {
        let object = Arc::new(object);
        if let Some(topic) = &object.topic {
            self.by_topic.insert(topic.as_topic().internal().into(), object.clone());
        }
        self.objects.insert(object.name.clone(), object);
    }

    pub fn objects(&self) -> impl Iterator<Item = &TopicObject> {
        self.objects.values().map(Arc::as_ref)
    }

    /// The objects whose names begin with `start`.
    pub fn objects_from<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a TopicObject> {
        let from = self.objects.range(start.to_owned()..).map(|(_, object)| object.as_ref());
        from.take_while(move |object| object.name.starts_with(start))
    }

    pub fn object(&self, name: &str) -> Result<&TopicObject, CatalogError> {
        self.objects
            .get(name)
            .map(Arc::as_ref)
            .ok_or_else(|| CatalogError::NotFound(describe(name)))
    }

    /// The objects at and above a topic, the nearest first and the base last.
    pub fn objects_above<'a>(
        &'a self,
        topic: Option<Topic<'a>>,
    ) -> impl Iterator<Item = &'a TopicObject> {
        let topics = topic
            .filter(|_| !self.by_topic.is_empty())
            .into_iter()
            .flat_map(Topic::self_and_ancestors);
        let objects = topics.filter_map(|topic| self.by_topic.get(topic.internal()));
        objects.chain(self.objects.get(BASE_TOPIC)).map(Arc::as_ref)
    }

    /// An attribute's value at a topic, and the name of the object that supplies it.
    pub fn resolve<'a>(
        &'a self,
        topic: Option<Topic<'a>>,
        attribute: &TopicAttribute,
    ) -> (&'a str, &'a str) {
        let decides = |object: &&TopicObject| {
            object.topic.is_none()
                || attribute.base.is_none()
                || object.attributes.get(attribute.name).is_some()
        };
        let object = self.objects_above(topic).find(decides);
        object.map_or(("", ""), |object| (object.value(attribute), &object.name))
    }

    /// Adds an object, or replaces the attributes of the one with its name.
    pub fn put_object(&mut self, object: TopicObject) -> Result<(), CatalogError> {
        if let Some(old) = self.objects.get(&object.name) {
            if old.declared.is_some()
                && (&old.topic, &old.attributes) == (&object.topic, &object.attributes)
            {
                return Ok(());
            }
            refuse_if_declared(describe(&old.name), old.declared.as_ref())?;
            if old.topic != object.topic {
                return Err(CatalogError::Invalid(
                    "an object's TOPICSTR cannot change; delete the object first".into(),
                ));
            }
        } else if let Some(other) =
            object.topic.as_ref().and_then(|topic| self.by_topic.get(topic.as_topic().internal()))
        {
            return Err(CatalogError::Invalid(format!(
                "the {} has that topic string",
                describe(&other.name)
            )));
        }
        self.insert(object);
        Ok(())
    }

    /// Deletes a topic object, and the authority records that name it exactly.
    pub fn delete_object(&mut self, name: &str) -> Result<(), CatalogError> {
        let object = self.object(name)?;
        refuse_if_declared(describe(name), object.declared.as_ref())?;
        let topic = object
            .topic
            .clone()
            .ok_or(CatalogError::Invalid(format!("{BASE_TOPIC} cannot be deleted")))?;
        let first = (name.to_owned(), Entity::user(""));
        if self.denials.range(first..).next().is_some_and(|((object, _), _)| object == name) {
            return Err(CatalogError::Invalid("it has deny records; remove those first".into()));
        }
        self.by_topic.remove(topic.as_topic().internal());
        self.objects.remove(name);
        self.authorities.remove_for_all(ObjectType::TOPIC, &Profile::literal(name));
        Ok(())
    }

    /// All authority records, sorted by object type and then by profile.
    pub fn authorities(&self) -> Vec<Authority> {
        let mut all: Vec<_> = self.authorities.iter().collect();
        all.sort_by(|a, b| {
            (a.object_type, a.profile.as_str()).cmp(&(b.object_type, b.profile.as_str()))
        });
        all
    }

    /// The rights in the record for exactly this profile and entity.
    pub fn authority(
        &self,
        object_type: ObjectType,
        profile: &Profile,
        entity: &Entity,
    ) -> Option<Rights> {
        self.authorities.get(object_type, profile, entity)
    }

    /// The profile and the rights of the entity's most specific record that matches the object.
    pub fn most_specific_authority(
        &self,
        object_type: ObjectType,
        object: &str,
        entity: &Entity,
    ) -> Option<(&Profile, Rights)> {
        self.authorities.most_specific(object_type, object, entity)
    }

    /// Refuses a profile that names a topic object which does not exist. The usual cause is a topic
    /// string given in place of the object's name.
    pub fn check_profile(
        &self,
        object_type: ObjectType,
        profile: &Profile,
    ) -> Result<(), CatalogError> {
        // IBM keeps the right to create objects under this name.
        let is_class = profile.as_str().eq_ignore_ascii_case("@class");
        if object_type == ObjectType::TOPIC && !profile.is_generic() && !is_class {
            self.object(profile.as_str())?;
        }
        Ok(())
    }

    pub fn set_authority(&mut self, authority: Authority) {
        self.authorities.set(authority);
    }

    pub fn remove_authority(
        &mut self,
        object_type: ObjectType,
        profile: &Profile,
        entity: &Entity,
    ) {
        self.authorities.remove(object_type, profile, entity);
    }

    /// Removes every user's and group's record for this profile.
    pub fn remove_authorities(&mut self, object_type: ObjectType, profile: &Profile) {
        self.authorities.remove_for_all(object_type, profile);
    }

    pub fn denials(&self) -> impl Iterator<Item = &Denial> {
        self.denials.values()
    }

    /// The topic at which a denial applies. `None` is the base of the tree.
    pub(super) fn topic_of<'a>(&'a self, denial: &'a Denial) -> Option<&'a TopicBuf> {
        self.object(&denial.object).map_or(&denial.topic, |object| &object.topic).as_ref()
    }

    /// Adds and removes denied rights for each entity. A record with no right left is deleted.
    pub fn change_denials(
        &mut self,
        object: &str,
        entities: &[Entity],
        add: Rights,
        remove: Rights,
    ) -> Result<(), CatalogError> {
        let changed = entities.iter().map(|entity| {
            let (rights, topic) = match self.denials.get(&(object.to_owned(), entity.clone())) {
                Some(old) => (old.rights, old.topic.clone()),
                None => (Rights::NONE, self.object(object)?.topic.clone()),
            };
            Ok(Denial {
                object: object.into(),
                entity: entity.clone(),
                rights: (rights - remove) | add,
                topic,
            })
        });
        for denial in changed.collect::<Result<Vec<_>, CatalogError>>()? {
            let key = (object.to_owned(), denial.entity.clone());
            match denial.rights {
                Rights::NONE => self.denials.remove(&key),
                _ => self.denials.insert(key, denial),
            };
        }
        Ok(())
    }

    pub fn policies(&self) -> &BTreeMap<String, Arc<TopicPolicy>> {
        &self.policies
    }

    fn refuse_if_policy_declared(&self, name: &str) -> Result<(), CatalogError> {
        let declared = self.policies.get(name).and_then(|old| old.declared.as_ref());
        refuse_if_declared(format!("topic policy {name:?}"), declared)
    }

    pub fn put_policy(&mut self, policy: TopicPolicy) -> Result<(), CatalogError> {
        self.refuse_if_policy_declared(&policy.name)?;
        self.policies.insert(policy.name.clone(), Arc::new(policy));
        Ok(())
    }

    pub fn delete_policy(&mut self, name: &str) -> Result<(), CatalogError> {
        self.refuse_if_policy_declared(name)?;
        let missing = || CatalogError::NotFound(format!("topic policy {name:?}"));
        self.policies.remove(name).map(drop).ok_or_else(missing)
    }
}
