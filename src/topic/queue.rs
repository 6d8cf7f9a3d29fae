//! A queue's address written as a topic, `$queue:<name>.<router>`.
//!
//! A message for a queue can then take the same way as any other: through a publication, the
//! journal and a lane. Each queue is a root topic of its own, which no subscription sees.

use std::fmt;

use super::name::{NameError, Topic, TopicBuf, check_spelling};
use super::pattern::Pattern;

const PREFIX: &str = "$queue:";
const TEMPORARY: &str = "tmp$";

/// A queue on this router or another. It displays as `name` or `name@router`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueAddress<'a> {
    pub name: &'a str,
    /// `None` is the router that reads the address.
    pub router: Option<&'a str>,
}

impl<'a> QueueAddress<'a> {
    pub fn parse(text: &'a str) -> Self {
        text.rsplit_once('@').map_or(Self { name: text, router: None }, |(name, router)| Self {
            name,
            router: Some(router),
        })
    }

    /// Whether a root topic is a queue's.
    pub fn is_root(root: &str) -> bool {
        root.starts_with(PREFIX)
    }

    pub fn temporary_name(random: u128) -> String {
        format!("{TEMPORARY}{random:032x}")
    }

    /// Whether the name is kept for the lanes that routers use among themselves. No queue has it,
    /// and no client can send to it.
    pub fn is_reserved(self) -> bool {
        self.name.starts_with('$')
    }

    pub fn is_temporary(self) -> bool {
        self.name.starts_with(TEMPORARY)
    }

    pub fn root(self) -> String {
        format!("{PREFIX}{}", self.name)
    }

    /// The pattern that matches this name's address on every router.
    pub fn pattern(self) -> Pattern {
        Pattern::whole_root(&self.root())
    }

    pub fn to_topic(self) -> Result<TopicBuf, NameError> {
        [self.name].into_iter().chain(self.router).try_for_each(check_spelling)?;
        TopicBuf::from_levels([self.root().as_str()].into_iter().chain(self.router))
    }

    /// The address without its router, if that is `this_router`.
    pub fn seen_from(self, this_router: &str) -> Self {
        Self { router: self.router.filter(|router| *router != this_router), ..self }
    }
}

impl fmt::Display for QueueAddress<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        self.router.iter().try_for_each(|router| write!(f, "@{router}"))
    }
}

impl<'a> Topic<'a> {
    /// The queue that this topic is the address of, if it is one.
    #[inline]
    pub fn queue(self) -> Option<QueueAddress<'a>> {
        let rest = self.internal().strip_prefix(PREFIX)?;
        let (name, router) =
            rest.split_once('\0').map_or((rest, None), |(name, router)| (name, Some(router)));
        Some(QueueAddress { name, router })
    }
}
