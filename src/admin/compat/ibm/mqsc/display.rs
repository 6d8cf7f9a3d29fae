//! IBM's layout for DISPLAY: a heading, then `KEYWORD(value)` in two columns.

use super::command::{CommandError, Outcome};
use super::script::{Operands, SyntaxError};
use crate::text::{escape_controls, excerpt};

const COLUMN: usize = 40;

/// The keywords and values of one object.
pub type Fields = Vec<(&'static str, String)>;

/// What a DISPLAY shows if it names no attribute.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ByDefault {
    All,
    /// Only the fields that identify each object.
    Identity,
}

impl ByDefault {
    /// A generic name such as `SALES.*` lists the objects, and an exact name shows all of one.
    pub fn for_name(asked: &str) -> Self {
        if asked.ends_with('*') { Self::Identity } else { Self::All }
    }
}

/// Which attributes a DISPLAY asks for.
pub struct Selection {
    /// `None` is all of them.
    asked: Option<Vec<String>>,
    /// How many of the first fields identify an object. Those are always shown.
    always: usize,
}

impl Selection {
    /// Takes all remaining operands as the names of attributes.
    pub fn new(
        mut operands: Operands,
        always: usize,
        by_default: ByDefault,
    ) -> Result<Self, SyntaxError> {
        let (all, asked) = (operands.flag("ALL"), operands.flags());
        operands.finish()?;
        Ok(Self {
            asked: (!all && (by_default == ByDefault::Identity || !asked.is_empty()))
                .then_some(asked),
            always,
        })
    }

    /// Prints each item under `heading`. With no item at all, it fails with `if_empty`.
    pub fn show(
        &self,
        heading: &str,
        items: impl Iterator<Item = Fields>,
        if_empty: &str,
    ) -> Outcome {
        let mut output = String::new();
        for fields in items {
            let mut asked = self.asked.iter().flatten();
            if let Some(unknown) =
                asked.find(|name| !fields.iter().any(|(keyword, _)| keyword == name))
            {
                return Err(CommandError::Invalid(format!(
                    "there is no attribute {}",
                    excerpt(unknown)
                )));
            }
            let is_shown = |index: usize, name: &str| {
                index < self.always
                    || self
                        .asked
                        .as_ref()
                        .is_none_or(|asked| asked.iter().any(|wanted| wanted == name))
            };
            let shown =
                fields.iter().enumerate().filter(|(index, (name, _))| is_shown(*index, name));
            output += &format!("{heading}\n");
            columns(
                shown.map(|(_, (name, value))| format!("{name}({})", escape_controls(value))),
                &mut output,
            );
        }
        if output.is_empty() { Err(CommandError::invalid(if_empty)) } else { Ok(output) }
    }
}

fn columns(cells: impl Iterator<Item = String>, output: &mut String) {
    let (mut cells, fits) = (cells.peekable(), |cell: &String| cell.chars().count() < COLUMN);
    while let Some(left) = cells.next() {
        *output += &match cells.next_if(|right| fits(&left) && fits(right)) {
            Some(right) => format!("   {left:COLUMN$}{right}\n"),
            None => format!("   {left}\n"),
        };
    }
}

/// Whether `name` is the one asked for. If `asked` ends with `*`, it is a prefix.
pub fn name_matches(name: &str, asked: &str) -> bool {
    asked.strip_suffix('*').map_or(name == asked, |start| name.starts_with(start))
}
