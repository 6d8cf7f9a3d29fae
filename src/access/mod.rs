//! Authorization: who may do what, and why. It does no I/O.
//!
//! A [`Catalog`] holds what administrators define: topic objects, authority records, deny records
//! and topic policies. A catalog and a router's settings together make the [`Rules`]. Rules are
//! immutable, so a cached decision stays valid until the broker replaces them. To follow one
//! decision, start at [`Rules::decide`].
//!
//! A file uses only those in the rows below its own.
//!
//! | File | Job |
//! |---|---|
//! | `decision` | The decision for a topic |
//! | `queues` | The decision for a named queue |
//! | `connect`, `warnings` | Whether a user may connect; rules that are probably mistakes |
//! | `rules` | The settings and the catalog, indexed for deciding |
//! | `resolved`, `policy_index`, `subject` | Inherited attributes; finding and testing policies |
//! | `record` | The catalog's stored form |
//! | `catalog` | The definitions, and the checks on changing them |
//! | `object`, `authority`, `action` | Topic objects; authority records; what a client asks for |
//! | `identity`, `profile`, `rights`, `trace` | Who asks; IBM's profiles and rights; explanations |

mod action;
mod authority;
mod catalog;
mod connect;
mod decision;
mod identity;
mod object;
mod policy_index;
mod profile;
mod queues;
mod record;
mod resolved;
mod rights;
mod rules;
mod subject;
#[cfg(test)]
mod tests;
mod trace;
mod warnings;

pub use action::{Action, Durability, PolicyAction, Target};
pub use authority::{Authority, Entity};
pub use catalog::{Catalog, CatalogError, Denial};
pub use identity::{ConnectionNumber, ExternalUser, Identity, IdentityRecord, UserSource};
pub use object::{TopicObject, TopicObjectError};
pub use profile::Profile;
pub use record::CatalogRecord;
pub use resolved::{DeliveryRule, ResolvedAttributes};
pub use rights::{AuthorityError, ObjectType, Rights};
pub use rules::{Refused, Rules};
pub use trace::{DecisionTrace, Step};
