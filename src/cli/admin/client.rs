//! The HTTP client for the admin API, and the options that say where that API is.

use std::io::{Read, Write};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE};
use ureq::http::{Method, Request, Response, StatusCode};
use ureq::tls::{ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, AsSendBody, Body, SendBody};

use crate::admin::api::Failure;
use crate::cli::login::{Login, read};
use crate::cli::outcome::Outcome;
use crate::tls;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const NO_SUCH_ROUTE: &str = "there is no such route";
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, clap::Args)]
pub struct AdminClient {
    /// The router's admin listener
    #[arg(
        long,
        global = true,
        env = "MARTLET_ADMIN",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:9089"
    )]
    admin: String,
    /// Run the command on this other router, which is reached over the links
    #[arg(long = "router", global = true, value_name = "NAME")]
    target: Option<String>,
    /// Print the answer as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    login: Login,
}

/// An answer that is not a success.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Refused {
    status: StatusCode,
    message: String,
}

/// Returns the route of one member of a collection.
pub fn member_route(collection: &str, name: &str) -> String {
    format!("{collection}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

pub fn print(text: &str) -> Outcome<()> {
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// Returns `route` with a query string made of the fields of `terms` that are not null.
pub fn with_query(route: &str, terms: &impl Serialize) -> Outcome<String> {
    let terms: Map<String, Value> = serde_json::from_value(serde_json::to_value(terms)?)?;
    let pairs = terms.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| {
        let value = value.as_str().map_or_else(|| value.to_string(), Into::into);
        format!("{name}={}", utf8_percent_encode(&value, NON_ALPHANUMERIC))
    });
    Ok(format!("{route}?{}", pairs.collect::<Vec<_>>().join("&")))
}

fn tls_config(login: &Login) -> Outcome<TlsConfig> {
    let roots = tls::trusted_authorities(login.tls_ca.as_deref())?;
    let client = login.certificate_and_key().map(|(certificate, key)| -> Outcome<_> {
        let key = PrivateKey::from_pem(&read(key)?)
            .map_err(|_| format!("{key:?} holds no private key in PEM form"))?;
        Ok(ClientCert::new_with_certs(&tls::for_http(&tls::certificates(certificate)?), key))
    });
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(tls::provider())
        .root_certs(RootCerts::new_with_certs(&tls::for_http(&roots)))
        .client_cert(client.transpose()?)
        .build())
}

impl AdminClient {
    /// The same client, as if it had been given `--router`.
    pub fn for_router(&self, name: &str) -> Self {
        Self { target: Some(name.into()), ..self.clone() }
    }

    /// `timeout` covers the whole answer. Any status but a success is returned as an error.
    fn send(
        &self,
        method: Method,
        path: &str,
        body: impl AsSendBody,
        timeout: Option<Duration>,
    ) -> Outcome<Response<Body>> {
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(REQUEST_TIMEOUT))
            .timeout_global(timeout);
        let (scheme, config) = match self.login.uses_tls() {
            true => ("https", config.tls_config(tls_config(&self.login)?)),
            false => ("http", config),
        };
        let prefix =
            self.target.as_ref().map(|name| member_route("/routers", name)).unwrap_or_default();
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{scheme}://{}{prefix}{path}", self.admin))
            .header(CONTENT_TYPE, "application/json");
        if let Some(token) = self.login.token() {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.escape_default()));
        } else if let Some((user, password)) = self.login.user_and_password() {
            request = request.header(
                AUTHORIZATION,
                format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))),
            );
        }
        let request =
            request.body(body).map_err(|_| format!("{:?} is not HOST:PORT", self.admin))?;
        let response =
            Agent::from(config.build()).run(request).map_err(|error| self.unreachable(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let message = match serde_json::from_str::<Failure>(&self.body_of(response)?) {
            Ok(failure) if self.target.is_some() && failure.error.starts_with(NO_SUCH_ROUTE) => {
                format!(
                    "{}; or the router at {} is too old for --router",
                    failure.error, self.admin
                )
            }
            Ok(failure) => failure.error,
            Err(_) => format!("{} answered {status}; is it a router's admin listener?", self.admin),
        };
        Err(Refused { status, message }.into())
    }

    fn request(&self, method: Method, route: &str, body: Vec<u8>) -> Outcome<String> {
        self.body_of(self.send(method, &format!("/api/v1/{route}"), body, Some(REQUEST_TIMEOUT))?)
    }

    /// Posts a request whose answer may be of any size, and so has no timeout.
    pub fn download(&self, route: &str) -> Outcome<Response<Body>> {
        self.send(Method::POST, &format!("/api/v1/{route}"), Vec::new(), None)
    }

    /// Gets an answer of any size, with no timeout.
    pub fn stream(&self, route: &str) -> Outcome<Response<Body>> {
        self.send(Method::GET, &format!("/api/v1/{route}"), Vec::new(), None)
    }

    /// Posts a body of any size, with no timeout.
    pub fn upload(&self, route: &str, body: &mut dyn Read) -> Outcome<String> {
        let body = SendBody::from_reader(body);
        self.body_of(self.send(Method::POST, &format!("/api/v1/{route}"), body, None)?)
    }

    /// Gets a health check, whose `path` is outside `/api/v1`.
    pub fn probe(&self, path: &str) -> Outcome<String> {
        self.body_of(self.send(Method::GET, path, Vec::new(), Some(PROBE_TIMEOUT))?)
    }

    pub fn get(&self, route: &str) -> Outcome<String> {
        self.request(Method::GET, route, Vec::new())
    }

    pub fn post(&self, route: &str, body: &impl Serialize) -> Outcome<String> {
        self.request(Method::POST, route, serde_json::to_vec(body)?)
    }

    pub fn delete(&self, route: &str) -> Outcome<String> {
        self.request(Method::DELETE, route, Vec::new())
    }

    /// Returns whether there was anything to delete.
    pub fn delete_if_present(&self, route: &str) -> Outcome<bool> {
        let is_absent = |own: &Refused| {
            own.status == StatusCode::NOT_FOUND && !own.message.starts_with(NO_SUCH_ROUTE)
        };
        match self.delete(route) {
            Err(error) if error.downcast_ref().is_some_and(is_absent) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    fn unreachable(&self, error: ureq::Error) -> String {
        format!("cannot reach a router's admin listener at {}: {}", self.admin, error.into_io())
    }

    fn body_of(&self, mut response: Response<Body>) -> Outcome<String> {
        Ok(response
            .body_mut()
            .with_config()
            .limit(u64::MAX)
            .read_to_string()
            .map_err(|error| self.unreachable(error))?)
    }

    /// Prints an answer: unchanged with `--json`, and otherwise as the text that `describe` makes.
    pub fn show<T: DeserializeOwned>(
        &self,
        body: String,
        describe: impl FnOnce(&T) -> String,
    ) -> Outcome<()> {
        print(&if self.json { body + "\n" } else { describe(&serde_json::from_str(&body)?) })
    }
}
