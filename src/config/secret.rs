//! Passwords and their hashes, kept out of every message and log.

use std::fmt;

use super::reader::Reader;

/// A password or a hash. It has no `Display`, and its `Debug` hides the text.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(secret: &str) -> Self {
        Self(secret.to_owned())
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub(super) fn read(reader: &Reader<'_>, name: &'static str) -> Option<Self> {
        let secret = reader.text(name)?;
        if secret.is_empty() {
            reader.attribute_error(
                name,
                format!("the {name} is empty; leave the attribute out to have none"),
            );
        }
        let is_between =
            |start, end| secret.trim().starts_with(start) && secret.trim().ends_with(end);
        if is_between("ENC(", ')') {
            reader.attribute_error(
                name,
                format!(
                    "the {name} is encrypted with Jasypt, as ENC(...), which Martlet cannot decrypt; \
                     give it as ${{env:NAME}}, or give a user a password-hash from `martlet passwd`"
                ),
            );
        } else if is_between("${", '}') {
            reader.likely_mistake(format!(
                "the {name} looks like a variable, and is taken as it is written; you may mean ${{env:NAME}}"
            ));
        }
        Some(Self(secret))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
