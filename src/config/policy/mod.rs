//! Amlen's topic policies, from the file or over REST. Their properties are checked as Amlen checks
//! them, and refused with Amlen's codes.
//!
//! `template` is a policy's Topic, and `filter` the properties that choose its clients.
//! `crate::access` applies the policies.

mod error;
mod filter;
mod template;

use std::collections::BTreeMap;
use std::time::Duration;

pub use error::PolicyError;
pub use filter::{AddressList, NameFilter, Protocol};
pub use template::{Template, Variables};

use super::diagnostic::Location;
use super::reader::Reader;

const MAX_NAME_CHARS: usize = 256;
const MAX_TEXT_CHARS: usize = 1024;
const FILTERS: [&str; 6] =
    ["ClientID", "UserID", "GroupID", "CommonNames", "ClientAddress", "Protocol"];

/// Each property's name in Amlen, its attribute in the file, and its default.
pub const POLICY_PROPERTIES: [(&str, &str, &str); 13] = [
    ("Description", "description", ""),
    ("Topic", "topic", ""),
    ("ActionList", "action-list", ""),
    ("MaxMessages", "max-messages", "5000"),
    ("MaxMessagesBehavior", "max-messages-behavior", "RejectNewMessages"),
    ("MaxMessageTimeToLive", "max-message-time-to-live", "unlimited"),
    ("DisconnectedClientNotification", "disconnected-client-notification", "false"),
    ("ClientID", "client-id", ""),
    ("UserID", "user-id", ""),
    ("GroupID", "group-id", ""),
    ("CommonNames", "common-names", ""),
    ("ClientAddress", "client-address", ""),
    ("Protocol", "protocol", ""),
];

/// Lets the clients that pass its filters publish or subscribe on some topics, and sets their
/// limits there.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicPolicy {
    pub name: String,
    /// The properties as they were written. The fields from `topic` on are parsed from them.
    pub properties: BTreeMap<String, String>,
    /// Where the file declares it. `None` if an administrator defined it.
    pub declared: Option<Location>,
    pub topic: Template,
    pub publish: bool,
    pub subscribe: bool,
    pub max_messages: u64,
    /// MaxMessagesBehavior is DiscardOldMessages.
    pub discards_old: bool,
    pub max_ttl: Option<Duration>,
    /// DisconnectedClientNotification.
    pub notifies: bool,
    pub client: Option<NameFilter>,
    pub user: Option<NameFilter>,
    pub group: Option<NameFilter>,
    pub common_name: Option<NameFilter>,
    pub addresses: Option<AddressList>,
    pub protocols: Option<Vec<Protocol>>,
}

fn check_name(name: &str) -> Result<(), PolicyError> {
    if name.chars().count() > MAX_NAME_CHARS {
        Err(PolicyError::new(133, "The name of a policy has at most 256 characters."))
    } else if name.chars().next().is_none_or(|first| first <= '@') {
        Err(PolicyError::new(
            122,
            "The name of a policy cannot start with a digit, a blank or any of !#$%&'()*+-./:;<>?@.",
        ))
    } else if name.ends_with(' ') || name.contains(|c: char| c.is_control() || ",\"\\=".contains(c))
    {
        Err(PolicyError::new(
            115,
            "The name of a policy cannot end in a blank, or hold a control character, a comma, a double quote, a backslash or an equals sign.",
        ))
    } else {
        Ok(())
    }
}

fn value<'a>(properties: &'a BTreeMap<String, String>, name: &str) -> &'a str {
    let default = || {
        let row = POLICY_PROPERTIES.iter().find(|(property, ..)| *property == name);
        row.map_or("", |(_, _, default)| *default)
    };
    properties.get(name).map_or_else(default, String::as_str)
}

fn check_presence_and_length(properties: &BTreeMap<String, String>) -> Result<(), PolicyError> {
    let is_too_long = |(name, value): &(&String, &String)| {
        *name != "ClientAddress" && value.chars().count() > MAX_TEXT_CHARS
    };
    if let Some((name, _)) = properties.iter().find(is_too_long) {
        return Err(PolicyError::new(
            144,
            format!("The value of {name} has more than 1,024 characters."),
        ));
    }
    if let Some(name) = ["Topic", "ActionList"].iter().find(|name| !properties.contains_key(**name))
    {
        return Err(PolicyError::new(134, format!("The property {name} is required.")));
    }
    match FILTERS.iter().any(|name| !value(properties, name).is_empty()) {
        true => Ok(()),
        false => Err(PolicyError::new(
            139,
            format!("A policy needs at least one of {}.", FILTERS.join(", ")),
        )),
    }
}

impl TopicPolicy {
    pub fn new(name: &str, properties: BTreeMap<String, String>) -> Result<Self, PolicyError> {
        check_name(name)?;
        check_presence_and_length(&properties)?;
        let text = |name| value(&properties, name);
        let given = |name| Some(text(name)).filter(|text| !text.is_empty());
        let filter = |name| given(name).map(|text| NameFilter::parse(name, text)).transpose();
        let either = |name, no: &str, yes: &str| match text(name) {
            word if word == no || word == yes => Ok(word == yes),
            _ => Err(PolicyError::bad_value(name, &format!("it is {no} or {yes}"))),
        };
        let up_to = |name, most: u64, advice| {
            let number = text(name).parse().ok().filter(|number| (1..=most).contains(number));
            number.ok_or_else(|| PolicyError::bad_value(name, advice))
        };
        let (publish, subscribe) = match text("ActionList") {
            "Publish" => (true, false),
            "Subscribe" => (false, true),
            "Publish,Subscribe" | "Subscribe,Publish" => (true, true),
            _ => {
                return Err(PolicyError::bad_value(
                    "ActionList",
                    "it is Publish, Subscribe or Publish,Subscribe",
                ));
            }
        };
        let ttl = "MaxMessageTimeToLive";
        let max_ttl = (!text(ttl).eq_ignore_ascii_case("unlimited"))
            .then(|| up_to(ttl, i32::MAX as u64, "it is unlimited, or 1 to 2147483647 seconds"));
        let policy = Self {
            name: name.into(),
            declared: None,
            topic: Template::parse(text("Topic"))?,
            publish,
            subscribe,
            max_messages: up_to("MaxMessages", 20_000_000, "it is from 1 to 20000000")?,
            discards_old: either("MaxMessagesBehavior", "RejectNewMessages", "DiscardOldMessages")?,
            max_ttl: max_ttl.transpose()?.map(Duration::from_secs),
            notifies: either("DisconnectedClientNotification", "false", "true")?,
            client: filter("ClientID")?,
            user: filter("UserID")?,
            group: filter("GroupID")?,
            common_name: filter("CommonNames")?,
            addresses: given("ClientAddress").map(AddressList::parse).transpose()?.flatten(),
            protocols: given("Protocol").map(Protocol::parse_list).transpose()?,
            properties,
        };
        if policy.notifies
            && policy
                .protocols
                .as_ref()
                .is_some_and(|protocols| !protocols.contains(&Protocol::Mqtt))
        {
            Err(PolicyError::new(
                380,
                "DisconnectedClientNotification needs MQTT among the protocols.",
            ))
        } else if policy.notifies && !subscribe {
            Err(PolicyError::new(
                381,
                "DisconnectedClientNotification needs Subscribe among the actions.",
            ))
        } else {
            Ok(policy)
        }
    }

    /// A property as it was written, or its default.
    pub fn property(&self, name: &str) -> &str {
        value(&self.properties, name)
    }

    /// Advice for a Topic that is written as an MQTT filter.
    pub fn likely_mistake(&self) -> Option<String> {
        let levels = || self.property("Topic").split('/');
        let is_wildcard = |level: &str| ["#", "+"].contains(&level);
        let likely = levels().map(|level| if is_wildcard(level) { "*" } else { level });
        levels().any(is_wildcard).then(|| {
            format!(
                "# and + in its Topic stand for themselves, so it lets no message through; you may mean {:?}",
                Vec::from_iter(likely).join("/")
            )
        })
    }

    pub(super) fn read(reader: &Reader<'_>, name: String) -> Option<Self> {
        let given = POLICY_PROPERTIES.iter().filter_map(|(property, in_file, _)| {
            Some((property.to_string(), reader.text(in_file)?))
        });
        let policy = Self::new(&name, given.collect()).map_err(|error| reader.error(error)).ok()?;
        policy.likely_mistake().into_iter().for_each(|advice| reader.likely_mistake(advice));
        Some(Self { declared: Some(reader.location().clone()), ..policy })
    }
}
