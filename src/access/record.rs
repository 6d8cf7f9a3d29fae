//! A catalog's entries as they are stored. The tags are part of the store's format.

use std::collections::BTreeMap;

use super::authority::{Authority, Entity};
use super::catalog::{Catalog, Denial};
use super::object::TopicObject;
use super::profile::Profile;
use super::rights::{ObjectType, Rights};
use crate::config::{TopicAttribute, TopicPolicy};
use crate::topic::TopicBuf;

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
enum Kind {
    Object = 0,
    Authority = 1,
    Denial = 2,
    Policy = 3,
}

/// One entry of any kind. Each kind uses only some of the fields.
#[derive(Clone, PartialEq, prost::Message)]
pub struct CatalogRecord {
    #[prost(enumeration = "Kind", tag = "1")]
    kind: i32,
    /// The name of the object, the profile or the policy.
    #[prost(string, tag = "2")]
    name: String,
    /// An object's topic string, which is slashed, or a denial's topic, which is dotted.
    #[prost(string, tag = "3")]
    topic: String,
    /// An object's attributes, or a policy's properties.
    #[prost(btree_map = "string, string", tag = "4")]
    values: BTreeMap<String, String>,
    #[prost(string, tag = "5")]
    object_type: String,
    #[prost(string, tag = "6")]
    entity: String,
    #[prost(bool, tag = "7")]
    is_group: bool,
    #[prost(uint32, tag = "8")]
    rights: u32,
}

impl CatalogRecord {
    /// The entry's key. Two versions of one entry have the same id, and no two entries do.
    pub fn id(&self) -> String {
        let Self { kind, name, object_type, entity, is_group, .. } = self;
        format!("{kind}\0{object_type}\0{}{entity}\0{name}", u8::from(*is_group))
    }

    fn new(kind: Kind, name: &str) -> Self {
        Self { kind: kind.into(), name: name.into(), ..Self::default() }
    }

    fn with_rights(self, entity: &Entity, rights: Rights) -> Self {
        Self { entity: entity.name.clone(), is_group: entity.is_group, rights: rights.0, ..self }
    }
}

impl Catalog {
    /// The entries to store: all those that the file does not declare.
    pub fn records(&self) -> impl Iterator<Item = CatalogRecord> {
        let objects = self.objects().filter(|object| object.declared.is_none()).map(|object| {
            let values = object
                .attributes
                .iter()
                .map(|(attribute, value)| (attribute.name.into(), value.into()));
            let topic = object.topic_string.clone();
            CatalogRecord {
                topic,
                values: values.collect(),
                ..CatalogRecord::new(Kind::Object, &object.name)
            }
        });
        let authorities = self.authorities.iter().map(|authority| CatalogRecord {
            object_type: authority.object_type.to_string(),
            ..CatalogRecord::new(Kind::Authority, authority.profile.as_str())
                .with_rights(&authority.entity, authority.rights)
        });
        let denials = self.denials().map(|denial| {
            let topic = self.topic_of(denial).map(ToString::to_string).unwrap_or_default();
            CatalogRecord {
                topic,
                ..CatalogRecord::new(Kind::Denial, &denial.object)
                    .with_rights(&denial.entity, denial.rights)
            }
        });
        let policies =
            self.policies.values().filter(|policy| policy.declared.is_none()).map(|policy| {
                CatalogRecord {
                    values: policy.properties.clone(),
                    ..CatalogRecord::new(Kind::Policy, &policy.name)
                }
            });
        objects.chain(authorities).chain(denials).chain(policies)
    }

    /// Adds a stored entry, unless the file now declares one in its place. Returns `None` if the
    /// record cannot be read.
    pub fn restore(&mut self, record: &CatalogRecord) -> Option<()> {
        let entity = Entity { name: record.entity.clone(), is_group: record.is_group };
        let rights = Rights(record.rights);
        match Kind::try_from(record.kind).ok()? {
            Kind::Object => {
                let mut object = TopicObject::new(&record.name, &record.topic).ok()?;
                for (name, value) in &record.values {
                    object.set(TopicAttribute::named(name)?, value).ok()?;
                }
                let _ = self.put_object(object);
            }
            Kind::Authority => {
                let object_type = ObjectType::parse(&record.object_type).ok()?;
                self.set_authority(Authority {
                    object_type,
                    profile: Profile::parse(&record.name).ok()?,
                    entity,
                    rights,
                });
            }
            Kind::Denial => {
                let topic = (!record.topic.is_empty()).then(|| TopicBuf::dotted(&record.topic));
                let (object, topic) = (record.name.clone(), topic.transpose().ok()?);
                self.denials.insert(
                    (object.clone(), entity.clone()),
                    Denial { object, entity, rights, topic },
                );
            }
            Kind::Policy => {
                _ = self.put_policy(TopicPolicy::new(&record.name, record.values.clone()).ok()?)
            }
        }
        Some(())
    }
}
