//! The flags of IBM MQ's commands. There `-pub` names a right, where clap would read `-p ub`. So this
//! module parses IBM's flags, and hands only Martlet's long options to clap.

use clap::{CommandFactory, Parser};

use super::client::AdminClient;
use crate::cli::outcome::Outcome;

#[derive(clap::Args)]
pub struct Args {
    /// IBM's flags, as above, mixed with the options of `martlet status`, such as --admin and --user
    #[arg(allow_hyphen_values = true, trailing_var_arg = true, value_name = "FLAGS")]
    words: Vec<String>,
}

#[derive(Parser)]
#[command(name = "martlet", no_binary_name = true)]
struct Options {
    #[command(flatten)]
    admin: AdminClient,
}

/// A parsed command line.
pub struct Flags {
    pub admin: AdminClient,
    /// Each flag that takes a value, with that value.
    values: Vec<(String, String)>,
    /// The remaining words, such as `+pub` and `-remove`.
    pub others: Vec<String>,
}

impl Args {
    /// `with_values` are the flags that take a value.
    pub fn read(self, with_values: &[&str]) -> Outcome<Flags> {
        let (mut options, mut values, mut others) = (Vec::new(), Vec::new(), Vec::new());
        let (mut words, command) = (self.words.into_iter(), Options::command());
        while let Some(word) = words.next() {
            if let Some(long) = word.strip_prefix("--") {
                let takes_value = command.get_arguments().any(|option| {
                    option.get_long() == Some(long) && option.get_action().takes_values()
                });
                options
                    .extend([word].into_iter().chain(takes_value.then(|| words.next()).flatten()));
            } else if with_values.contains(&word.as_str()) {
                let value = words.next().ok_or(format!("{word} needs a value"))?;
                values.push((word, value));
            } else {
                others.push(word);
            }
        }
        Ok(Flags { admin: Options::parse_from(options).admin, values, others })
    }
}

impl Flags {
    /// Returns every value that was given for `flag`.
    pub fn all(&self, flag: &str) -> Vec<String> {
        self.values
            .iter()
            .filter(|(name, _)| name == flag)
            .map(|(_, value)| value.clone())
            .collect()
    }

    /// Returns the value of a flag that may be given at most once.
    pub fn one(&self, flag: &str) -> Outcome<Option<String>> {
        match self.all(flag) {
            mut values if values.len() <= 1 => Ok(values.pop()),
            _ => Err(format!("{flag} can be given only once").into()),
        }
    }

    /// Takes a flag with no value out of the others, and returns whether it was there.
    pub fn take(&mut self, flag: &str) -> bool {
        self.others.extract_if(.., |word| word == flag).count() > 0
    }

    /// Fails if any word is left that the command has not taken.
    pub fn refuse_others(&self) -> Outcome<()> {
        self.others
            .first()
            .map_or(Ok(()), |word| Err(format!("unexpected argument {word:?}; see --help").into()))
    }
}
