//! Searches the lists that can be long, and answers with one page of the result.

use axum::Json;

/// One page of a list, with the length of the whole list in a header.
pub type Page<T> = ([(&'static str, usize); 1], Json<Vec<T>>);

pub fn page<T>(all: Vec<T>, offset: usize, limit: Option<usize>) -> Page<T> {
    (
        [("x-total-count", all.len())],
        Json(all.into_iter().skip(offset).take(limit.unwrap_or(usize::MAX)).collect()),
    )
}

/// Returns a test of whether any of some texts contains `sought`, in upper or lower case. With
/// nothing sought, the test always passes.
pub fn text_search(sought: Option<&str>) -> impl Fn(&[&str]) -> bool + use<> {
    let sought = sought.unwrap_or_default().to_lowercase();
    move |texts| sought.is_empty() || texts.iter().any(|text| text.to_lowercase().contains(&sought))
}
