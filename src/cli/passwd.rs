//! `martlet passwd`. The password is never an argument, which other users could see.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use super::input::read_input;
use super::outcome::Outcome;
use crate::passwords;

const MAX_BYTES: u64 = 4096;

pub fn run() -> Outcome {
    let password = if std::io::stdin().is_terminal() {
        let first = rpassword::prompt_password("Password: ")?;
        (rpassword::prompt_password("Again: ")? == first)
            .then_some(first)
            .ok_or("the two differ")?
    } else {
        read_input(MAX_BYTES)?.lines().next().unwrap_or_default().to_owned()
    };
    if password.is_empty() {
        return Err("the password is empty".into());
    }
    let hash = passwords::hash(password.as_bytes()).map_err(|error| error.to_string())?;
    writeln!(std::io::stdout(), "{hash}")?;
    Ok(ExitCode::SUCCESS)
}
