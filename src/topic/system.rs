//! The topics under `$SYS`, on which the router speaks of itself.

use super::Topic;

pub const SYSTEM_ROOT: &str = "$SYS";

impl Topic<'_> {
    /// Whether it is one of the figures or events of `$SYS/broker`. Each router has its own under
    /// the same names, so they cross no link.
    pub fn describes_this_router(self) -> bool {
        let rest = self.internal().strip_prefix("$SYS\0broker\0");
        rest.is_some_and(|rest| !rest.starts_with("connection\0"))
    }

    /// If a Mosquitto bridge reports its state on this topic, the client id of that bridge.
    pub fn bridge_id(self) -> Option<String> {
        let id =
            self.internal().strip_prefix("$SYS\0broker\0connection\0")?.strip_suffix("\0state")?;
        Some(id.replace('\0', "/"))
    }
}
