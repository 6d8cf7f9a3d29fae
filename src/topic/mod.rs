//! Topic names, subscription patterns, and the trie that matches the two. It does no I/O.
//!
//! | File | Job |
//! |---|---|
//! | `trie` | Finding all the patterns that match a topic |
//! | `system` | The topics under `$SYS` |
//! | `share` | MQTT's `$share/GROUP/FILTER` |
//! | `lane` | The roots of the lanes that clusters and hubs use |
//! | `queue` | A queue's address, written as a topic |
//! | `pattern` | What a subscription asks for: a dotted pattern or an MQTT filter |
//! | `name` | A topic's name, in the dotted, the slashed and the internal spelling |
//! | `like` | SQL LIKE patterns, which selectors and settings use too |

mod lane;
mod like;
mod name;
mod pattern;
mod queue;
mod share;
mod system;
mod trie;

pub use lane::{Depositor, LaneRoot};
pub use like::Like;
pub use name::{MAX_LEVELS, MAX_NAME_BYTES, NameError, Topic, TopicBuf};
pub use pattern::{Level, Pattern, Reach};
pub use queue::QueueAddress;
pub use share::parse_share;
pub use system::SYSTEM_ROOT;
pub use trie::Trie;
