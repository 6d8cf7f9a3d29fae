//! Reading standard input.

use std::io::Read;

use super::outcome::Outcome;

/// Reads all of standard input as text. A byte order mark selects the encoding; the default is UTF-8.
pub fn read_input(limit_bytes: u64) -> Outcome<String> {
    let mut bytes = Vec::new();
    if std::io::stdin().take(limit_bytes + 1).read_to_end(&mut bytes)? as u64 > limit_bytes {
        return Err(format!("the input is larger than the limit of {limit_bytes} bytes").into());
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into()),
        _ => Err("the input is not UTF-8 text; save it as UTF-8".into()),
    }
}
