//! Requests to the admin API.

use std::io::Write;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::Response;
use ureq::{Agent, Body};

use crate::admin::api::Failure;
use crate::cli::Outcome;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Remote {
    /// The router's admin listener
    #[arg(
        long,
        global = true,
        env = "MARTLET_ADMIN",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:9089"
    )]
    admin: String,
    /// Print the answer as JSON
    #[arg(long, global = true)]
    json: bool,
}

/// The route of one member of a collection.
pub fn named(collection: &str, name: &str) -> String {
    format!("{collection}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

pub fn print(text: &str) -> Outcome<()> {
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

fn agent() -> Agent {
    Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(PATIENCE))
        .build()
        .into()
}

impl Remote {
    fn url(&self, route: &str) -> String {
        format!("http://{}/api/v1/{route}", self.admin)
    }

    pub fn get(&self, route: &str) -> Outcome<String> {
        self.body_of(agent().get(self.url(route)).call())
    }

    pub fn post(&self, route: &str, body: &impl Serialize) -> Outcome<String> {
        self.body_of(
            agent()
                .post(self.url(route))
                .content_type("application/json")
                .send(serde_json::to_vec(body)?),
        )
    }

    pub fn delete(&self, route: &str) -> Outcome<()> {
        self.body_of(agent().delete(self.url(route)).call()).map(drop)
    }

    fn body_of(&self, response: Result<Response<Body>, ureq::Error>) -> Outcome<String> {
        let unreachable = |error: ureq::Error| {
            format!("cannot reach a router's admin listener at {}: {}", self.admin, error.into_io())
        };
        let mut response = response.map_err(unreachable)?;
        let body = response
            .body_mut()
            .with_config()
            .limit(u64::MAX)
            .read_to_string()
            .map_err(unreachable)?;
        match serde_json::from_str::<Failure>(&body) {
            _ if response.status().is_success() => Ok(body),
            Ok(failure) => Err(failure.error.into()),
            Err(_) => Err(format!(
                "{} answered {}; is it a router's admin listener?",
                self.admin,
                response.status()
            )
            .into()),
        }
    }

    /// Prints an answer as it came, or as `describe` puts it.
    pub fn show<T: DeserializeOwned>(
        &self,
        body: String,
        describe: impl FnOnce(&T) -> String,
    ) -> Outcome<()> {
        print(&if self.json { body + "\n" } else { describe(&serde_json::from_str(&body)?) })
    }
}
