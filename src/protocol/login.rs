//! A login that a state machine can poll. Checking a password takes too long to do in `advance`.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::access::Identity;
use crate::broker::client::{ClientApi, LoginError};

/// A call of [`ClientApi::log_in`] that is under way.
pub struct Login(Pin<Box<dyn Future<Output = Result<Identity, LoginError>> + Send>>);

impl Login {
    /// `claim` is who the client says it is.
    pub fn start(broker: &Arc<ClientApi>, claim: Identity, password: Option<Vec<u8>>) -> Self {
        let broker = broker.clone();
        Self(Box::pin(async move { broker.log_in(claim, password.as_deref()).await }))
    }

    /// Must not be called again once it is ready.
    pub fn poll(&mut self, waker: &Waker) -> Poll<Result<Identity, LoginError>> {
        self.0.as_mut().poll(&mut Context::from_waker(waker))
    }
}
