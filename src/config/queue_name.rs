//! The rule for the name of a named queue.

use super::topic_attributes::check_object_name;
use crate::names::{BadName, DEAD_LETTER_QUEUE};

/// Checks the name of a named queue, from the file or from an administrator.
pub fn check_queue_name(name: &str) -> Result<String, BadName> {
    match check_object_name(name) {
        Ok(_) if name == DEAD_LETTER_QUEUE => {
            Err(BadName("routerdlq is always there, and cannot be defined or deleted"))
        }
        Ok(name) if !name.contains(['@', '$']) => Ok(name),
        _ => Err(BadName(
            "a queue's name has 1 to 256 bytes, and no blank, control character, *, ?, @ or $",
        )),
    }
}
