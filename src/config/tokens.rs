//! `<token-issuers>` in `sys$authentication`: whose JSON Web Tokens log a client in.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use jsonwebtoken::{Algorithm, AlgorithmFamily};
use ureq::http::Uri;

use super::address::bare_host;
use super::reader::Reader;
use crate::signing_keys::SigningKeys;
use crate::tls;

const DEFAULT_REFRESH_MS: i64 = 300_000;

/// Where an issuer's public keys come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    Url { url: Uri, ca: Option<PathBuf> },
    JwksFile(PathBuf),
    PublicKeyFile(PathBuf),
}

/// A `<token-issuer>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenIssuer {
    /// The value of the claim `iss`.
    pub name: String,
    pub audience: String,
    pub algorithms: Vec<Algorithm>,
    pub keys: KeySource,
    /// How old the keys may be before they are read again.
    pub refresh_time: Duration,
    pub user_claim: String,
    pub groups_claim: String,
}

fn key_url(text: &str) -> Result<Uri, &'static str> {
    let url: Uri = text.trim().parse().map_err(|_| "it is not a URL")?;
    let is_loopback = |host: &str| {
        host == "localhost" || bare_host(host).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    match (url.scheme_str(), url.host()) {
        _ if url.authority().is_some_and(|all| all.as_str().contains('@')) => {
            Err("it cannot hold a login")
        }
        (Some("https"), Some(_)) => Ok(url),
        (Some("http"), Some(host)) if is_loopback(host) => Ok(url),
        _ => Err("it must start with https://, unless the host is loopback"),
    }
}

fn algorithms(list: &str) -> Result<Vec<Algorithm>, String> {
    let parse = |name: &str| match name.trim().parse::<Algorithm>() {
        Ok(algorithm) if algorithm.family() != AlgorithmFamily::Hmac => Ok(algorithm),
        _ => {
            Err("each must be RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384 or EdDSA"
                .into())
        }
    };
    list.split(',').map(parse).collect()
}

pub(super) fn not_blank(text: &str) -> Result<String, &'static str> {
    Some(text.trim()).filter(|text| !text.is_empty()).map(Into::into).ok_or("it is empty")
}

impl KeySource {
    /// Files are tried here, so that `martlet check` finds a bad one.
    fn read(reader: &Reader<'_>) -> Option<Self> {
        let ca = reader.path("ca");
        let mut given = [
            reader.parsed("jwks-url", key_url).map(|url| Self::Url { url, ca: ca.clone() }),
            reader.path("jwks-file").map(Self::JwksFile),
            reader.path("public-key-file").map(Self::PublicKeyFile),
        ]
        .into_iter()
        .flatten();
        let (Some(source), None) = (given.next(), given.next()) else {
            reader.error("give exactly one of jwks-url, jwks-file and public-key-file");
            return None;
        };
        let problem = match (&source, ca) {
            (Self::Url { .. }, ca) => {
                ca.and_then(|ca| tls::certificates(&ca).err()).map(|own| own.to_string())
            }
            (_, Some(_)) => Some("ca is only for jwks-url".into()),
            (Self::JwksFile(path), _) => {
                SigningKeys::read_jwks(path).err().map(|own| own.to_string())
            }
            (Self::PublicKeyFile(path), _) => {
                SigningKeys::read_pem(path).err().map(|own| own.to_string())
            }
        };
        problem.into_iter().for_each(|problem| reader.error(problem));
        Some(source)
    }
}

impl TokenIssuer {
    pub(super) fn read(reader: &Reader<'_>, name: String) -> Option<Self> {
        let audience = reader.parsed(reader.required("audience"), not_blank);
        let keys = KeySource::read(reader);
        let refresh_ms =
            reader.number("refresh-time", 1000..=86_400_000).unwrap_or(DEFAULT_REFRESH_MS);
        Some(Self {
            name,
            algorithms: reader
                .parsed("algorithms", algorithms)
                .unwrap_or(vec![Algorithm::RS256, Algorithm::ES256]),
            refresh_time: Duration::from_millis(refresh_ms as u64),
            user_claim: reader.parsed("user-claim", not_blank).unwrap_or("sub".into()),
            groups_claim: reader.parsed("groups-claim", not_blank).unwrap_or("groups".into()),
            audience: audience?,
            keys: keys?,
        })
    }
}
