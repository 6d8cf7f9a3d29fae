//! MQTT's spelling of a shared subscription, `$share/GROUP/FILTER`.

use super::name::NameError;
use super::pattern::Pattern;

#[derive(Debug, thiserror::Error)]
pub enum BadShare {
    #[error("a shared subscription is $share/GROUP/FILTER")]
    Form,
    #[error(transparent)]
    Filter(#[from] NameError),
}

/// The group and the filter. `None` if the text does not start with `$share/`.
pub fn parse_share(text: &str) -> Option<Result<(&str, Pattern), BadShare>> {
    Some(match text.strip_prefix("$share/")?.split_once('/') {
        Some((group, filter)) if !group.is_empty() && !group.contains(['+', '#']) => {
            Pattern::filter(filter).map(|pattern| (group, pattern)).map_err(Into::into)
        }
        _ => Err(BadShare::Form),
    })
}
