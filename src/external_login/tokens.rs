//! Checks a JSON Web Token: its issuer, algorithm, signature, audience and times.

use std::sync::Arc;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation};
use serde_json::Value;

use super::key_cache::KeyCache;
use super::verdict::{Refusal, Vouched};
use crate::access::UserSource;
use crate::config::TokenIssuer;
use crate::message::Millis;
use crate::signing_keys::SigningKeys;
use crate::text::excerpt;

const MAX_TOKEN_BYTES: usize = 32 << 10;

/// Whether a password has three parts, of which the first is a JSON object in Base64.
pub fn looks_like_one(password: &[u8]) -> bool {
    password.starts_with(b"eyJ") && password.iter().filter(|byte| **byte == b'.').count() == 2
}

/// A claim by its whole name, such as a URL, or else by a dotted path into nested objects.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |within, part| &within[part]))
}

/// The verified claims, or `None` if none of the keys has made the signature.
fn verify(
    token: &[u8],
    header: &Header,
    issuer: &TokenIssuer,
    keys: &SigningKeys,
) -> Option<Result<Value, Refusal>> {
    let mut validation = Validation::new(header.alg);
    validation.set_audience(&[&issuer.audience]);
    validation.set_issuer(&[&issuer.name]);
    validation.set_required_spec_claims(&["exp", "iss", "aud"]);
    validation.validate_nbf = true;
    keys.fitting(header).find_map(|key| {
        let cause = match jsonwebtoken::decode(token, key, &validation)
            .map_err(|error| error.into_kind())
        {
            Ok(decoded) => return Some(Ok(decoded.claims)),
            Err(ErrorKind::ExpiredSignature) => "the token has expired".into(),
            Err(ErrorKind::ImmatureSignature) => "the token is not valid yet".into(),
            Err(ErrorKind::InvalidAudience) => {
                format!("the token's audience is not {:?}", issuer.audience)
            }
            Err(ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name)) => {
                format!("the token has no valid claim {name}")
            }
            Err(_) => return None,
        };
        Some(Err(Refusal::denied(cause)))
    })
}

fn user_in(claims: &Value, issuer: &TokenIssuer) -> Result<Vouched, Refusal> {
    // The library allows a minute's difference between the clocks. The connection would not last.
    let expiry = Millis((claims["exp"].as_f64().unwrap_or_default() * 1000.0) as u64);
    if expiry <= Millis::now() {
        return Err(Refusal::denied("the token has expired"));
    }
    let malformed = |name: &str, what: &str| {
        Refusal::denied(format!("the token's claim {name:?} is not {what}"))
    };
    let user = claim(claims, &issuer.user_claim)
        .as_str()
        .ok_or_else(|| malformed(&issuer.user_claim, "a text"))?;
    let groups = match claim(claims, &issuer.groups_claim) {
        Value::Null => Some(Vec::new()),
        Value::String(group) => Some(vec![group.clone()]),
        Value::Array(groups) => groups.iter().map(|group| group.as_str().map(Into::into)).collect(),
        _ => None,
    };
    let groups = groups.ok_or_else(|| malformed(&issuer.groups_claim, "a list of texts"))?;
    Vouched::new(UserSource::Token, user, groups, expiry)
}

pub struct Tokens(Vec<Arc<KeyCache>>);

impl Tokens {
    pub fn new(issuers: &[TokenIssuer]) -> Self {
        Self(issuers.iter().cloned().map(KeyCache::new).collect())
    }

    /// Reads a token without believing it, only to choose the issuer that must have signed it.
    fn issuer_of(&self, token: &[u8]) -> Result<(&Arc<KeyCache>, Header), Refusal> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Refusal::denied("the token is larger than 32 KiB"));
        }
        // The parser's errors quote the token.
        let unchecked = jsonwebtoken::dangerous::insecure_decode::<Value>(token)
            .map_err(|_| Refusal::denied("the token is malformed, or is not signed"))?;
        let (name, header) =
            (unchecked.claims["iss"].as_str().unwrap_or_default(), unchecked.header);
        let cache = self.0.iter().find(|cache| cache.issuer.name == name);
        let cache = cache.ok_or_else(|| {
            Refusal::denied(format!(
                "the token's issuer {:?} is not in token-issuers",
                excerpt(name)
            ))
        })?;
        if !cache.issuer.algorithms.contains(&header.alg) {
            return Err(Refusal::denied(format!(
                "the token's algorithm {:?} is not among its issuer's",
                header.alg
            )));
        } else if header.crit.is_some() {
            return Err(Refusal::denied("the token needs an extension that Martlet lacks"));
        }
        Ok((cache, header))
    }

    pub async fn check(&self, token: &[u8]) -> Result<Vouched, Refusal> {
        let token = token.trim_ascii();
        let (cache, header) = self.issuer_of(token)?;
        let mut verified = verify(token, &header, &cache.issuer, &*cache.current().await?);
        if verified.is_none() {
            verified = verify(token, &header, &cache.issuer, &*cache.refreshed().await?);
        }
        let claims = verified
            .unwrap_or_else(|| Err(Refusal::denied("no key of its issuer has signed the token")))?;
        user_in(&claims, &cache.issuer)
    }
}
