//! The root topics of lanes that carry something else than a router's own messages on one root.
//!
//! They all start like the address of a queue with a reserved name, so no client can publish under
//! one, and a router that relays their frames need not know them.

use crate::names::RouterName;

const CLAIMS: &str = "$queue:$cluster:claims";
const BACKLOGS: &str = "$queue:$cluster:backlogs";
const HELD: &str = "$queue:$held:";
const DEPOSIT: &str = "$queue:$deposit:";

/// The router that a hub holds messages of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Depositor {
    pub router: RouterName,
    /// Identifies the router's store.
    pub incarnation: u64,
}

/// A lane's root as it is on a link, taken apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneRoot<'a> {
    /// Set if the receiver is a hub, which is to keep the messages for this router.
    pub deposit_for: Option<RouterName>,
    /// Set if the sender is a hub, which has kept the messages of this router.
    pub origin: Option<Depositor>,
    /// The root topic of the messages.
    pub root: &'a str,
}

impl<'a> LaneRoot<'a> {
    /// Members of a cluster ask each other for sessions and durables here.
    pub const CLAIMS: &'static str = CLAIMS;
    /// Queues pass their messages to other routers' queues here, so a backlog delays no claim.
    pub const BACKLOGS: &'static str = BACKLOGS;

    pub fn is_of_cluster(root: &str) -> bool {
        [CLAIMS, BACKLOGS].contains(&root)
    }

    /// Whether only a router that knows clusters and hubs understands a lane with this root.
    pub fn is_special(root: &str) -> bool {
        Self::is_of_cluster(root) || root.starts_with(HELD) || root.starts_with(DEPOSIT)
    }

    /// `None` if the text starts like a hub's root and is malformed.
    pub fn parse(mut root: &'a str) -> Option<Self> {
        let (mut deposit_for, mut origin) = (None, None);
        if let Some(rest) = root.strip_prefix(DEPOSIT) {
            let (router, rest) = rest.split_once(':')?;
            (deposit_for, root) = (Some(RouterName::new(router).ok()?), rest);
        } else if let Some(rest) = root.strip_prefix(HELD) {
            let mut parts = rest.splitn(3, ':');
            let router = RouterName::new(parts.next()?).ok()?;
            let incarnation = u64::from_str_radix(parts.next()?, 16).ok()?;
            (origin, root) = (Some(Depositor { router, incarnation }), parts.next()?);
        }
        // A message passes one hub at most, and a cluster's lanes pass none.
        let is_nested = (deposit_for.is_some() || origin.is_some()) && Self::is_special(root);
        (!is_nested).then_some(Self { deposit_for, origin, root })
    }
}

impl std::fmt::Display for LaneRoot<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.deposit_for.iter().try_for_each(|router| write!(f, "{DEPOSIT}{router}:"))?;
        if let Some(Depositor { router, incarnation }) = &self.origin {
            write!(f, "{HELD}{router}:{incarnation:x}:")?;
        }
        f.write_str(self.root)
    }
}
