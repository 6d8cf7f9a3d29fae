//! The options for logging in and for TLS, which the gRPC commands and the admin commands share.

use std::path::{Path, PathBuf};

use super::outcome::Outcome;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Login")]
pub struct Login {
    /// The user to log in as
    #[arg(long, global = true, env = "MARTLET_USER", value_name = "NAME")]
    user: Option<String>,
    /// Its password. Other users of this machine can see an argument, so prefer the variable
    #[arg(
        long,
        global = true,
        env = "MARTLET_PASSWORD",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    password: Option<String>,
    /// A JSON Web Token, which takes the place of the user and the password
    #[arg(long, global = true, env = "MARTLET_TOKEN", hide_env_values = true, value_name = "JWT")]
    token: Option<String>,
    /// Use TLS, and trust the authorities that the system trusts
    #[arg(long, global = true, env = "MARTLET_TLS", value_parser = clap::builder::FalseyValueParser::new())]
    tls: bool,
    /// Use TLS, and trust only the authorities in this PEM file
    #[arg(long, global = true, env = "MARTLET_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Use TLS, and show the certificate in this PEM file
    #[arg(
        long,
        global = true,
        env = "MARTLET_TLS_CERT",
        value_name = "FILE",
        requires = "tls_key"
    )]
    tls_cert: Option<PathBuf>,
    /// The certificate's key
    #[arg(
        long,
        global = true,
        env = "MARTLET_TLS_KEY",
        value_name = "FILE",
        requires = "tls_cert"
    )]
    tls_key: Option<PathBuf>,
}

/// Reads a file, and names it in any error.
pub fn read(path: &Path) -> Outcome<Vec<u8>> {
    Ok(std::fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"))?)
}

impl Login {
    pub fn user_and_password(&self) -> Option<(&str, &str)> {
        Some((self.user.as_deref()?, self.password.as_deref().unwrap_or_default()))
    }

    pub fn token(&self) -> Option<&str> {
        self.token.as_deref().map(str::trim).filter(|token| !token.is_empty())
    }

    pub fn uses_tls(&self) -> bool {
        self.tls || self.tls_ca.is_some() || self.tls_cert.is_some()
    }

    pub fn certificate_and_key(&self) -> Option<(&Path, &Path)> {
        self.tls_cert.as_deref().zip(self.tls_key.as_deref())
    }
}
