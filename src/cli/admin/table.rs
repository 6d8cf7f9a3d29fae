//! Text in columns. Control characters in a cell are escaped, so that the terminal does not obey them.

use crate::text::escape_controls;

/// Wider cells do not push the other rows' columns along.
const MAX_PADDED_WIDTH: usize = 48;

/// A length of time in its two largest units, such as `3h 20m`.
pub fn age(milliseconds: u64) -> String {
    let seconds = milliseconds / 1000;
    match (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60) {
        (0, 0, 0, seconds) => format!("{seconds}s"),
        (0, 0, minutes, seconds) => format!("{minutes}m {seconds}s"),
        (0, hours, minutes, _) => format!("{hours}h {minutes}m"),
        (days, hours, ..) => format!("{days}d {hours}h"),
    }
}

/// Renders a table. With no rows it returns an empty string, without the headings.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = std::iter::once(headings.map(String::from))
        .chain(rows.into_iter().map(|row| row.map(|cell| escape_controls(&cell))));
    let rows: Vec<[String; N]> = rows.collect();
    if rows.len() == 1 {
        return String::new();
    }
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(MAX_PADDED_WIDTH)
    });
    let line = |row: &[String; N]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

#[test]
fn an_age_has_its_two_largest_units() {
    let ages = [999, 59_999, 61_000, 3_600_000, 7 * 86_400_000 + 7_260_000].map(age);
    assert_eq!(ages, ["0s", "59s", "1m 1s", "1h 0m", "7d 2h"]);
}
