//! The names of routers, clients and durables. Each is checked once, where it enters.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// Takes the place of the durable's name in the name of an MQTT session's queue.
pub const SESSION_NAME: &str = "mqtt";
pub const DEAD_LETTER_QUEUE: &str = "routerdlq";
/// The client id of a durable that a command names without one.
pub const DEFAULT_CLIENT: &str = "martlet";
/// Takes the place of the client id for a subscription that all clients share.
pub const GLOBAL_CLIENT: &str = "*";
const MAX_ROUTER_NAME_BYTES: usize = 128;
const MAX_CLIENT_NAME_BYTES: usize = 65_535;

/// The rule that a name breaks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadName(pub(crate) &'static str);

fn check(holds: bool, problem: &'static str) -> Result<(), BadName> {
    holds.then_some(()).ok_or(BadName(problem))
}

/// A router's name, which is safe to put in a path and in a log line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RouterName(Arc<str>);

impl RouterName {
    pub fn new(name: &str) -> Result<Self, BadName> {
        check(
            (1..=MAX_ROUTER_NAME_BYTES).contains(&name.len()),
            "a router's name has 1 to 128 bytes",
        )?;
        check(
            name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
                && !name.starts_with('.'),
            "a router's name is made of letters, digits, '-', '_' and '.', and does not start with '.'",
        )?;
        Ok(Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn id(&self) -> RouterId {
        RouterId(stable_hash(self.0.as_bytes()))
    }
}

/// A hash that is the same on every machine and in every version (FNV-1a), for choices that several
/// routers must make alike.
pub fn stable_hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

/// Orders the candidates for `key`. The one with the highest rank gets the key, so a key changes
/// hands only if its candidate goes or a higher one comes (rendezvous hashing).
pub fn rendezvous_rank(key: u64, candidate: u64) -> u64 {
    // The last steps of SplitMix64, since FNV's high bits hardly depend on the last bytes.
    let mixed = (key ^ candidate.rotate_left(32)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}

/// Stands for a router's name where that would be too long, as in a message's stamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RouterId(pub u64);

impl Default for RouterName {
    fn default() -> Self {
        Self("router".into())
    }
}

impl fmt::Display for RouterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A client's id. SwiftMQ's clients may write `id@router`, so the text after an `@` is part of the
/// id only if it names no router. The default is the empty id of a client that gave none.
#[derive(Clone, Debug, Default)]
pub struct ClientId {
    id: Arc<str>,
    /// The whole text that the client wrote, if it ends in `@suffix`. Comparisons ignore it.
    spelling: Option<Arc<str>>,
}

impl ClientId {
    /// Reads an id whose `@suffix` may be a router's name, which only the broker can tell. If the
    /// text ends in `@`, everything before that `@` is the id.
    pub fn new(text: &str) -> Result<Self, BadName> {
        match text.strip_suffix('@') {
            Some(id) => Self::whole(id),
            None => Self::whole(text)
                .map(|Self { id, .. }| Self { spelling: id.contains('@').then(|| id.clone()), id }),
        }
    }

    /// Reads an id in which `@` has no special meaning.
    pub fn whole(id: &str) -> Result<Self, BadName> {
        check(id.len() <= MAX_CLIENT_NAME_BYTES, "a client id has at most 65,535 bytes")?;
        Ok(Self { id: id.into(), spelling: None })
    }

    fn parts(&self) -> Option<(&str, &str)> {
        self.spelling.as_ref()?.rsplit_once('@')
    }

    /// What the client wrote after the last `@`, whether or not that counts as part of the id.
    pub fn suffix(&self) -> Option<&str> {
        self.parts().map(|(_, suffix)| suffix)
    }

    /// The id to use if the suffix is a router's name.
    pub fn without_suffix(&self) -> Self {
        let id = self.parts().map_or_else(|| self.id.clone(), |(id, _)| id.into());
        Self { id, ..self.clone() }
    }

    /// The id to use if the suffix is not a router's name.
    pub fn as_written(&self) -> Self {
        Self { id: self.spelling.as_ref().unwrap_or(&self.id).clone(), ..self.clone() }
    }

    /// The text that [`Self::new`] reads as this id.
    pub fn with_suffix(&self) -> String {
        match &self.spelling {
            Some(spelling) => spelling.to_string(),
            None => format!("{}{}", self.id, if self.id.contains('@') { "@" } else { "" }),
        }
    }

    pub fn is_anonymous(&self) -> bool {
        self.id.is_empty()
    }

    pub fn as_str(&self) -> &str {
        &self.id
    }
}

impl PartialEq for ClientId {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for ClientId {}

impl PartialOrd for ClientId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for ClientId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}

impl Hash for ClientId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// A client id and a name, which together identify a durable. It displays as the name of the
/// durable's queue, `<clientId>$<durableName>`. Both parts may hold `$`, so two durables can
/// display alike; the broker lets only one of them exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DurableName {
    client: ClientId,
    name: Arc<str>,
}

impl DurableName {
    pub fn new(client: ClientId, name: &str) -> Result<Self, BadName> {
        check(!client.is_anonymous(), "a durable needs a client id")?;
        check(
            (1..=MAX_CLIENT_NAME_BYTES).contains(&name.len()),
            "a durable's name has 1 to 65,535 bytes",
        )?;
        check(
            name.rsplit('$').next() != Some(SESSION_NAME),
            "the durable name \"mqtt\", and any that ends in \"$mqtt\", is reserved for MQTT sessions",
        )?;
        Ok(Self { client, name: name.into() })
    }

    /// Reads the name of a durable's queue, dividing it at the last `$` that leaves a durable name.
    /// Any division gives the same queue name, so the result finds the durable if it exists.
    pub fn from_queue(queue: &str) -> Result<Self, BadName> {
        let at = queue.strip_suffix('$').unwrap_or(queue).rfind('$');
        let at = at.ok_or(BadName("a durable's queue is named <clientId>$<durableName>"))?;
        let client = &queue[..at];
        let client =
            if client.ends_with('@') { ClientId::whole(client) } else { ClientId::new(client) };
        Self::new(client?, &queue[at + 1..])
    }

    /// The same durable name under exactly this client id. Returns `None` if the id is empty.
    pub fn of_client(&self, client: ClientId) -> Option<Self> {
        let client = ClientId { spelling: None, ..client };
        (!client.is_anonymous()).then(|| Self { client, name: self.name.clone() })
    }

    pub fn is_global(&self) -> bool {
        self.client.as_str() == GLOBAL_CLIENT
    }

    pub fn client(&self) -> &ClientId {
        &self.client
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for DurableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}${}", self.client.id, self.name)
    }
}
