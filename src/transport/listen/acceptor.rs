//! A listener's side of TLS. The files are checked for changes at each connection, so a certificate
//! that is replaced on disk is used from the next connection on.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::accepted::{Io, LOGIN_TIME, Stream};
use super::revocable::{Revocable, Verifier};
use crate::tls::{HTTP2, Names, TlsFiles};

/// The metadata that shows whether a file has been replaced or changed.
#[derive(PartialEq)]
struct FileVersion {
    inode: u64,
    bytes: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

impl FileVersion {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            inode: metadata.ino(),
            bytes: metadata.len(),
            changed_seconds: metadata.ctime(),
            changed_nanoseconds: metadata.ctime_nsec(),
        })
    }
}

/// The protocol that a listener offers in its TLS handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alpn {
    None,
    Http2,
}

/// One listener's TLS configuration, and the files that it was made from.
pub struct Acceptor {
    alpn: Alpn,
    /// The files as they were when they were last read, whether or not they could be used.
    tried: Option<(TlsFiles, Vec<Option<FileVersion>>)>,
    /// Made from the last files that could be used.
    working: Option<TlsAcceptor>,
    /// The connections that have shown a certificate watch this.
    verifier: watch::Sender<Verifier>,
}

impl Acceptor {
    pub fn new(alpn: Alpn) -> Self {
        Self { alpn, tried: None, working: None, verifier: watch::Sender::default() }
    }

    /// Reads the files again if they have changed. If they cannot be used, it logs that and keeps
    /// the earlier ones.
    pub fn refresh(&mut self, files: &TlsFiles) {
        let versions = files.paths().map(|path| FileVersion::of(path));
        let current = Some((files.clone(), versions.collect()));
        if self.tried == current {
            return;
        }
        // An expired certificate does not take the place of one that is in use.
        let replacement = files.own_certificate().filter(|_| self.working.is_some());
        let is_current = replacement
            .map_or(Ok(()), |certificate| certificate.check_not_expired(jiff::Timestamp::now()));
        match is_current.and_then(|()| files.server_config()) {
            Ok(mut config) => {
                self.verifier
                    .send_replace(files.crl.as_ref().and_then(|_| files.client_verifier().ok()));
                config.alpn_protocols.extend((self.alpn == Alpn::Http2).then(|| HTTP2.to_vec()));
                if self.working.replace(Arc::new(config).into()).is_some() {
                    tracing::info!("new TLS files are in use");
                }
            }
            Err(problem) => {
                tracing::error!("the TLS files have changed and cannot be used: {problem}")
            }
        }
        self.tried = current;
    }

    /// Returns the handshake for one connection, with the files as they are now.
    pub fn handshake(&mut self, files: &TlsFiles) -> Handshake {
        self.refresh(files);
        Handshake { acceptor: self.working.clone(), verifiers: self.verifier.subscribe() }
    }
}

/// A TLS handshake that has not begun.
pub struct Handshake {
    acceptor: Option<TlsAcceptor>,
    verifiers: watch::Receiver<Verifier>,
}

impl Handshake {
    /// Yields the stream, and the names in the peer's certificate.
    pub async fn run(self, stream: TcpStream) -> io::Result<(Stream, Option<Names>)> {
        let acceptor =
            self.acceptor.ok_or_else(|| io::Error::other("the listener has no certificate"))?;
        let stream = tokio::time::timeout(LOGIN_TIME, acceptor.accept(stream)).await??;
        let names = Names::of_peer(stream.get_ref().1);
        let stream: Box<dyn Io> = match stream.get_ref().1.peer_certificates().map(<[_]>::to_vec) {
            Some(chain) => Box::new(Revocable::new(stream, chain, self.verifiers)),
            None => Box::new(stream),
        };
        Ok((Either::Right(stream), names))
    }
}
