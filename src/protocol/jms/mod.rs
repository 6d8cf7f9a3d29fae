//! What a JMS message has beyond the broker's fields: map and stream bodies, and Java's types.
//!
//! AMQP and SMQP both carry JMS messages, and neither reads the other's encoding. So each adds a
//! [`JmsForm`] to a message that needs one, and reads that of a message from the other. Its values
//! are encoded as Java's `DataOutput` writes them, which is also SMQP's encoding.
//!
//! | File | Job |
//! |---|---|
//! | `form` | The field, and the JSON that other protocols get in place of a map or a stream |
//! | `value` | Typed values, and lists of them |
//! | `reader`, `text` | Numbers and counted bytes; Java's modified UTF-8 |

mod form;
mod reader;
mod text;
mod value;

pub use form::{JmsBody, JmsForm};
pub use reader::{Reader, Undecodable};
pub use text::JavaText;
pub use value::{JmsValue, Pairs, PairsWriter, Values};

/// The content types that stand for JMS's body types.
pub const TEXT_TYPE: &str = "text/plain; charset=utf-8";
pub const JSON_TYPE: &str = "application/json";
pub const OBJECT_TYPE: &str = "application/x-java-serialized-object";

/// The property that names the sender's user.
pub const USER_PROPERTY: &str = "JMSXUserID";
/// The most properties of one message.
pub const MAX_PROPERTIES: u32 = 65_536;
