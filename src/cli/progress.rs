//! The progress of a backup, a restore, or work on a backlog.

use std::cell::Cell;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

const LINE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Bytes,
    Messages,
}

/// Shows a bar on a terminal, and otherwise prints a line every [`LINE_INTERVAL`].
pub struct Progress {
    bar: ProgressBar,
    /// Starts each line, such as "copied".
    verb: &'static str,
    unit: Unit,
    last_line: Cell<Instant>,
}

impl Progress {
    /// For the bytes of a backup or a restore.
    pub fn new() -> Self {
        Self::of_bytes("copied")
    }

    pub fn of_bytes(verb: &'static str) -> Self {
        Self::with(verb, Unit::Bytes, "{wide_bar} {bytes} of {total_bytes}, {eta} left")
    }

    pub fn of_messages(verb: &'static str) -> Self {
        Self::with(
            verb,
            Unit::Messages,
            "{wide_bar} {human_pos} of {human_len} messages, {eta} left",
        )
    }

    fn with(verb: &'static str, unit: Unit, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar());
        let bar = ProgressBar::no_length().with_style(style);
        Self { bar, verb, unit, last_line: Instant::now().into() }
    }

    /// Sets the total, and prints the first line.
    pub fn set_total(&self, total: u64) {
        self.bar.set_length(total);
        self.print_line();
    }

    /// Sets both numbers, and prints no line before one is due.
    pub fn set(&self, done: u64, total: u64) {
        self.bar.set_length(total);
        self.bar.set_position(done);
        self.advance(0);
    }

    pub fn advance(&self, amount: u64) {
        self.bar.inc(amount);
        if self.last_line.get().elapsed() >= LINE_INTERVAL {
            self.print_line();
        }
    }

    fn print_line(&self) {
        self.last_line.set(Instant::now());
        let (verb, done, total) = (self.verb, self.bar.position(), self.bar.length().unwrap_or(0));
        match self.unit {
            _ if !self.bar.is_hidden() => {}
            Unit::Bytes => eprintln!("{verb} {} of {}", HumanBytes(done), HumanBytes(total)),
            Unit::Messages => eprintln!("{verb} {done} of at most {total} messages"),
        }
    }

    /// Prints the last line. Dropping it instead only clears the bar.
    pub fn finish(self) {
        self.print_line();
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
