//! Why a topic policy is not valid, as Amlen reports it.

/// A refused policy. `code` is the number in Amlen's `CWLNA` code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct PolicyError {
    pub code: u16,
    pub text: String,
}

impl PolicyError {
    pub fn new(code: u16, text: impl Into<String>) -> Self {
        Self { code, text: text.into() }
    }

    pub fn bad_value(property: &str, advice: &str) -> Self {
        Self::new(112, format!("The value of {property} is not valid: {advice}."))
    }
}
