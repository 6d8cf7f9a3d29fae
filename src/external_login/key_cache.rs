//! One issuer's keys. They are read again when they are old, and when a token has a key that is
//! not among them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use super::verdict::Refusal;
use crate::config::{KeySource, TokenIssuer};
use crate::signing_keys::SigningKeys;
use crate::text::{escape_controls, excerpt};
use crate::tls;

/// However many tokens with unknown keys arrive, the issuer is asked only this often.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: u64 = 1 << 20;
/// How long beyond `refresh-time` the keys stay in use while the issuer cannot be reached.
const GRACE: Duration = Duration::from_secs(3600);

/// It blocks.
fn fetch(source: &KeySource) -> Result<SigningKeys, Box<dyn std::error::Error>> {
    let (url, ca) = match source {
        KeySource::JwksFile(path) => return Ok(SigningKeys::read_jwks(path)?),
        KeySource::PublicKeyFile(path) => return Ok(SigningKeys::read_pem(path)?),
        KeySource::Url { url, ca } => (url, ca),
    };
    let roots =
        RootCerts::new_with_certs(&tls::for_http(&tls::trusted_authorities(ca.as_deref())?));
    let tls =
        TlsConfig::builder().unversioned_rustls_crypto_provider(tls::provider()).root_certs(roots);
    let config =
        Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(FETCH_TIMEOUT));
    let mut response = Agent::from(config.tls_config(tls.build()).build()).get(url).call()?;
    if !response.status().is_success() {
        return Err(format!("the answer has the status {}", response.status()).into());
    }
    Ok(SigningKeys::from_jwks(
        &response.body_mut().with_config().limit(MAX_DOCUMENT_BYTES).read_to_vec()?,
    )?)
}

#[derive(Default)]
struct State {
    /// With the time at which their fetch began.
    keys: Option<(Arc<SigningKeys>, Instant)>,
    /// When the last fetch began.
    tried: Option<Instant>,
    /// Why the last fetch failed.
    failure: Option<String>,
}

pub struct KeyCache {
    pub issuer: TokenIssuer,
    state: Mutex<State>,
    /// Held for the whole of a fetch.
    fetching: Arc<tokio::sync::Mutex<()>>,
}

impl KeyCache {
    pub fn new(issuer: TokenIssuer) -> Arc<Self> {
        Arc::new(Self { issuer, state: Mutex::default(), fetching: Arc::default() })
    }

    /// Keys that are fresh enough to use. While the issuer is known to be down, a login does not
    /// wait for it.
    pub async fn current(self: &Arc<Self>) -> Result<Arc<SigningKeys>, Refusal> {
        let (keys, is_failing) = {
            let state = self.state.lock();
            (state.keys.clone(), state.failure.is_some())
        };
        let refresh_time = self.issuer.refresh_time;
        match keys {
            Some((keys, since)) if since.elapsed() < refresh_time => Ok(keys),
            Some((keys, since)) if since.elapsed() < refresh_time + GRACE => {
                if !is_failing {
                    return Ok(self.refreshed().await.unwrap_or(keys));
                } else if let Ok(turn) = self.fetching.clone().try_lock_owned() {
                    self.start_fetch(turn);
                }
                Ok(keys)
            }
            _ => self.refreshed().await,
        }
    }

    /// The keys as they are now. All who ask at about the same time share one fetch.
    pub async fn refreshed(self: &Arc<Self>) -> Result<Arc<SigningKeys>, Refusal> {
        let asked = Instant::now();
        let turn = self.fetching.clone().lock_owned().await;
        let is_answered = {
            let state = self.state.lock();
            // A fetch that failed meanwhile counts too, or each waiter would add its own time-out.
            state.tried.is_some_and(|tried| {
                tried >= asked || (state.failure.is_some() && asked.elapsed() > MIN_PAUSE)
            })
        };
        if !is_answered {
            let _ = self.start_fetch(turn).await;
        }
        let state = self.state.lock();
        match (&state.keys, &state.failure) {
            (Some((keys, _)), None) => Ok(keys.clone()),
            (_, failure) => Err(Refusal::unavailable(format!(
                "the keys of the issuer {:?} cannot be had: {}",
                excerpt(&self.issuer.name),
                failure.as_deref().unwrap_or_default()
            ))),
        }
    }

    /// The fetch goes on even if the login that wanted it ends.
    fn start_fetch(
        self: &Arc<Self>,
        turn: tokio::sync::OwnedMutexGuard<()>,
    ) -> tokio::task::JoinHandle<()> {
        let (cache, span) = (self.clone(), tracing::Span::current());
        tokio::task::spawn_blocking(move || {
            let since_last = cache.state.lock().tried.map_or(MIN_PAUSE, |tried| tried.elapsed());
            std::thread::sleep(MIN_PAUSE.saturating_sub(since_last));
            let began = Instant::now();
            let fetched =
                fetch(&cache.issuer.keys).map_err(|error| escape_controls(&error.to_string()));
            let mut state = cache.state.lock();
            if let Some(cause) = fetched.as_ref().err().filter(|_| state.failure.is_none()) {
                tracing::warn!(parent: &span, issuer = ?cache.issuer.name, "cannot get the issuer's keys: {cause}");
            }
            state.tried = Some(began);
            state.failure = fetched.map(|keys| state.keys = Some((Arc::new(keys), began))).err();
            drop((state, turn));
        })
    }
}
