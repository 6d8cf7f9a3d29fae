//! The chart of `docs/performance.md`.

use std::path::{Path, PathBuf};

use crate::outcome::Outcome;

const LEFT: f64 = 160.0;
const BARS_WIDTH: f64 = 460.0;
const ROW_HEIGHT: usize = 40;

/// A workload, how many times as fast as NATS Martlet was, and the two figures.
pub struct Row {
    pub name: &'static str,
    pub times: f64,
    pub figures: [String; 2],
}

/// Writes the chart as SVG, and returns its path.
pub fn draw(rows: &[Row]) -> Outcome<PathBuf> {
    let unit = BARS_WIDTH / rows.iter().map(|row| row.times).fold(1.0, f64::max);
    let bar = |top: usize, times: f64, colour: &str, label: String| {
        let (width, baseline) = (times * unit, top + 12);
        format!(
            "<rect x='{LEFT}' y='{top}' width='{width:.0}' height='15' fill='{colour}'/><text x='{:.0}' y='{baseline}'>{label}</text>\n",
            LEFT + width + 6.0
        )
    };
    let height = (rows.len() + 1) * ROW_HEIGHT + 4;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='800' height='{height}' font-family='sans-serif' font-size='12' fill='#222'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n\
         <text x='{LEFT}' y='22' font-size='14' font-weight='bold'>Speed as a multiple of NATS's in the same run</text>\n"
    );
    for (top, Row { name, times, figures: [martlet, nats] }) in
        (ROW_HEIGHT..).step_by(ROW_HEIGHT).zip(rows)
    {
        svg += &format!(
            "<text x='{}' y='{}' text-anchor='end' font-size='13'>{name}</text>\n",
            LEFT - 10.0,
            top + 20
        );
        svg += &bar(top, *times, "#1f6feb", format!("Martlet {martlet}, {times:.1}×"));
        svg += &bar(top + 16, 1.0, "#b1b8c0", format!("NATS {nats}"));
    }
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("performance.svg");
    std::fs::write(&file, svg + "</svg>\n")?;
    Ok(file)
}
