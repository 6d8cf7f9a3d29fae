//! Cuts a connection once its peer's certificate has been revoked.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use rustls::pki_types::UnixTime;
use rustls::server::danger::ClientCertVerifier;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;

use crate::text::excerpt;
use crate::tls::{Chain, Names};

/// A listener's latest check of certificates, while it has revocation lists.
pub type Verifier = Option<Arc<dyn ClientCertVerifier>>;

/// Resolves when a new verifier refuses the chain. An authority that is no longer trusted can
/// revoke nothing, so that counts too. The dates are those of the handshake, so a certificate that
/// has only expired keeps its connection.
async fn refusal(
    chain: Chain,
    shown_at: UnixTime,
    mut verifiers: watch::Receiver<Verifier>,
) -> String {
    while let (Ok(()), Some((first, rest))) = (verifiers.changed().await, chain.split_first()) {
        let verifier = verifiers.borrow_and_update().clone();
        if let Some(Err(error)) = verifier.map(|own| own.verify_client_cert(first, rest, shown_at))
        {
            let name = Names::in_der(first).common_name.unwrap_or_default();
            tracing::warn!(certificate = ?excerpt(&name), "a connection is cut: {error}");
            return error.to_string();
        }
    }
    std::future::pending().await
}

/// A stream whose reads fail once the listener no longer trusts the peer's certificate.
pub struct Revocable<S> {
    stream: S,
    refusal: MaybeDone<BoxFuture<'static, String>>,
}

impl<S> Revocable<S> {
    pub fn new(stream: S, chain: Chain, verifiers: watch::Receiver<Verifier>) -> Self {
        Self { stream, refusal: maybe_done(refusal(chain, UnixTime::now(), verifiers).boxed()) }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Revocable<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let _ = self.refusal.poll_unpin(context);
        match &self.refusal {
            MaybeDone::Done(cause) => Poll::Ready(Err(io::Error::other(cause.clone()))),
            _ => Pin::new(&mut self.stream).poll_read(context, buffer),
        }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Revocable<S> {
    crate::transport::write_through!(stream);
}
