//! Making users' text safe to show in logs, errors and terminals.

use std::borrow::Cow;

/// The first 80 characters of a user's text, which are enough to recognise it.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    shortened(text, 80)
}

/// The start of a text, with a mark if there was more.
pub fn shortened(text: &str, max_characters: usize) -> Cow<'_, str> {
    match text.char_indices().nth(max_characters) {
        Some((end, _)) => format!("{}...", &text[..end]).into(),
        None => text.into(),
    }
}

/// Escapes control characters, so that a terminal shows them and does not obey them.
pub fn escape_controls(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() })
        .collect()
}

/// As [`escape_controls`], but the ends of lines stay.
pub fn escape_controls_in_lines(text: &str) -> String {
    Vec::from_iter(text.split('\n').map(escape_controls)).join("\n")
}
