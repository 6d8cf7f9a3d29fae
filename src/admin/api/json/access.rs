//! Scripts, authority and deny records, and explanations of access decisions. A request with a
//! `router` field is refused if that names another router.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::{Entity, ObjectType, Rights};

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Script {
    pub script: String,
    pub router: Option<String>,
    /// How many lines come before it in its file.
    pub lines_before: usize,
    /// For RACF: the first qualifier of the profiles that are to be imported.
    pub hlq: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ScriptOutcome {
    pub commands: Vec<CommandOutcome>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CommandOutcome {
    pub line: usize,
    /// Its first two words. The rest can hold a password.
    pub command: String,
    pub output: String,
    pub warnings: Vec<String>,
    /// Why it was not carried out.
    pub error: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Dump {
    pub router: Option<String>,
    /// Also the attributes that an object does not set.
    pub all_attributes: bool,
    pub one_line: bool,
    /// `object`, `authrec` or `sub`. Absent for all.
    pub only: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct AuthorityFilter {
    pub router: Option<String>,
    pub object_type: Option<String>,
    /// An object's name also finds the generic profiles that match it, unless `exact`.
    pub profile: Option<String>,
    pub exact: bool,
    pub principal: Option<String>,
    /// Also the records of the principal's groups.
    pub with_groups: bool,
    pub group: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Authorities {
    pub router: String,
    pub records: Vec<Authority>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Authority {
    pub object_type: String,
    pub profile: String,
    pub entity: String,
    pub is_group: bool,
    pub rights: Vec<String>,
}

impl Authority {
    /// Describes an authority record or a deny record.
    pub fn new(of: ObjectType, profile: &str, entity: &Entity, rights: Rights) -> Self {
        Self {
            object_type: of.to_string(),
            profile: profile.into(),
            entity: entity.name.clone(),
            is_group: entity.is_group,
            rights: rights.names().into_iter().map(Into::into).collect(),
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct AuthorityChange {
    pub router: Option<String>,
    /// For a deny record it is `topic`, and may be left out.
    pub object_type: Option<String>,
    /// The type `qmgr` has none.
    pub profile: Option<String>,
    pub principals: Vec<String>,
    pub groups: Vec<String>,
    /// Such as `-all` and `+pub`, applied in order.
    pub rights: Vec<String>,
    /// Deletes the records.
    pub remove: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Question {
    /// `pub`, `sub` or `resume`.
    pub action: String,
    /// Slashed if it is `#` or `+`, or has a `/` and no backslash; otherwise dotted.
    pub topic: String,
    pub user: String,
    pub durable: bool,
    pub client_id: String,
    /// MQTT for a slashed topic and gRPC for a dotted one, when absent.
    pub protocol: Option<String>,
    /// 127.0.0.1 when absent.
    pub address: Option<String>,
    pub common_name: Option<String>,
    /// The protocol's first when absent.
    pub listener: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    /// The client that was assumed.
    pub client: String,
    pub allowed: bool,
    /// What the client would be told.
    pub refusal: Option<String>,
    /// The last one decided.
    pub steps: Vec<Step>,
    /// The topic policy whose limits apply.
    pub limits_from: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    /// `user`, `deny`, `grant`, `authority`, `policy` or `attribute`.
    pub source: String,
    pub text: String,
}
