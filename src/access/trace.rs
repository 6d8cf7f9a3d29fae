//! The steps of an access decision, written down for `explain` and for the log.

/// One check that a decision made, and its result in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// `user`, `deny`, `grant`, `authority`, `policy` or `attribute`.
    pub source: &'static str,
    pub text: String,
}

/// Collects the steps of a decision. The default records nothing, and formats no text.
#[derive(Default)]
pub struct DecisionTrace(pub Option<Vec<Step>>);

impl DecisionTrace {
    /// A trace that records every step.
    pub fn recording() -> Self {
        Self(Some(Vec::new()))
    }

    /// The text of the deciding step.
    pub fn last(&self) -> &str {
        self.0.iter().flatten().last().map_or("", |step| &step.text)
    }

    pub(super) fn note(&mut self, source: &'static str, text: impl FnOnce() -> String) {
        if let Some(steps) = &mut self.0 {
            steps.push(Step { source, text: text() });
        }
    }

    /// Records the step if `holds` is true, and returns `holds`.
    pub(super) fn note_if(
        &mut self,
        holds: bool,
        source: &'static str,
        text: impl FnOnce() -> String,
    ) -> bool {
        if holds {
            self.note(source, text);
        }
        holds
    }
}
