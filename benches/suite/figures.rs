//! Reducing measurements to the figures in a table.

/// How many runs a figure is the median of, unless its benchmark says otherwise.
pub const RUNS: usize = 3;

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Formats a rate with three significant figures, as in `1.25M` or `48.0k`.
pub fn rate(per_second: f64) -> String {
    let (value, unit) =
        if per_second >= 999_500.0 { (per_second / 1e6, "M") } else { (per_second / 1e3, "k") };
    format!(
        "{value:.*}{unit}",
        if value >= 99.95 {
            0
        } else if value >= 9.995 {
            1
        } else {
            2
        }
    )
}
