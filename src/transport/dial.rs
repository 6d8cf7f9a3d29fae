//! Opening a connection to another router or instance, with TLS if there are files for it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint};

use crate::tls::{Chain, Names, TlsFiles};
use crate::transport::listen::{Io, LOGIN_TIME, Stream};

/// How long one address has to accept a connection.
const CONNECT_TIME: Duration = Duration::from_secs(3);
/// How long an address is tried alone before the next is tried beside it, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);

/// Resolves `host` afresh, and runs `handshake` on a connection to each of its addresses until one
/// succeeds. So an address that is down, silent or another program's does not hide a good one.
///
/// Each address has its own time limit. The caller should set no limit on the whole call.
pub async fn first_working<T, F: Future<Output = io::Result<T>>>(
    host: &str,
    port: u16,
    handshake: impl FnMut(TcpStream) -> F,
) -> io::Result<T> {
    let addresses = lookup_host((host, port)).await?.collect();
    first_working_of(addresses, LOGIN_TIME, handshake).await
}

/// Runs one handshake at a time, since two that succeeded at once would each replace the other's
/// connection.
async fn first_working_of<T, F: Future<Output = io::Result<T>>>(
    mut untried: Vec<SocketAddr>,
    handshake_time: Duration,
    mut handshake: impl FnMut(TcpStream) -> F,
) -> io::Result<T> {
    let mut failures = Vec::new();
    while let Some((address, stream)) = first_accepting(&mut untried, &mut failures).await {
        match within(handshake_time, handshake(stream)).await {
            Ok(connected) => return Ok(connected),
            Err(error) => failures.push((address, error)),
        }
    }
    if failures.len() <= 1 {
        return Err(failures.pop().map_or(io::Error::other("it has no address"), |only| only.1));
    }
    // Callers log a cause when it changes, and a resolver may give another order each time.
    failures.sort_by_key(|(address, _)| *address);
    let causes = failures.iter().map(|(address, error)| format!("{address}: {error}"));
    Err(io::Error::other(causes.collect::<Vec<_>>().join("; ")))
}

/// Returns a connection to the address that accepts first. That address is taken out of `untried`,
/// and so are any that fail before it, which are added to `failures`.
async fn first_accepting(
    untried: &mut Vec<SocketAddr>,
    failures: &mut Vec<(SocketAddr, io::Error)>,
) -> Option<(SocketAddr, TcpStream)> {
    let attempt = async |address: SocketAddr| {
        let stream = within(CONNECT_TIME, TcpStream::connect(address)).await;
        (address, stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream)))
    };
    let (mut waiting, mut attempts) = (untried.clone().into_iter(), FuturesUnordered::new());
    loop {
        attempts.extend(waiting.next().map(attempt));
        let (address, outcome) = tokio::select! {
            ended = attempts.next() => ended?,
            () = sleep(HEAD_START), if waiting.len() > 0 => continue,
        };
        untried.retain(|other| *other != address);
        match outcome {
            Ok(stream) => return Some((address, stream)),
            Err(error) => failures.push((address, error)),
        }
    }
}

async fn within<T>(limit: Duration, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, step).await.unwrap_or_else(|_| {
        let cause = format!("no answer within {} seconds", limit.as_secs());
        Err(io::Error::new(io::ErrorKind::TimedOut, cause))
    })
}

/// A connection after any TLS handshake. Without TLS it has no names, and the chain is empty.
pub struct Secured {
    pub stream: Stream,
    pub names: Option<Names>,
    pub chain: Chain,
}

/// Runs the dialler's side of TLS, if there are files for it. The files are read each time. The
/// caller must check the names in the peer's certificate.
pub async fn secure(stream: TcpStream, host: &str, tls: Option<&TlsFiles>) -> io::Result<Secured> {
    let Some(files) = tls else {
        return Ok(Secured { stream: Either::Left(stream), names: None, chain: Chain::new() });
    };
    let connector = TlsConnector::from(Arc::new(files.dialler_config().map_err(io::Error::other)?));
    let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let stream = connector
        .connect(host, stream)
        .await
        .map_err(|error| io::Error::other(format!("TLS: {error}")))?;
    let names = Names::of_peer(stream.get_ref().1).unwrap_or_default();
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
    Ok(Secured { stream: Either::Right(Box::new(stream)), names: Some(names), chain })
}

/// Makes a gRPC channel over this one connection. The channel never dials again, since that would
/// skip the check of the certificate's names.
pub async fn channel(
    endpoint: Endpoint,
    stream: impl Io + 'static,
) -> Result<Channel, tonic::transport::Error> {
    let mut stream = Some(TokioIo::new(stream));
    let once = move |_| {
        std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::ConnectionReset)))
    };
    endpoint.connect_with_connector(tower::service_fn(once)).await
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    const HANDSHAKE_TIME: Duration = Duration::from_secs(1);

    fn bound() -> (SocketAddr, TcpSocket) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        (socket.local_addr().unwrap(), socket)
    }

    fn answering(answer: u8) -> SocketAddr {
        let (address, socket) = bound();
        let listener = socket.listen(8).unwrap();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let _ = stream.write_u8(answer).await;
            }
        });
        address
    }

    /// Its backlog is full, so the system ignores further connections.
    async fn unanswering() -> (SocketAddr, (TcpListener, TcpStream)) {
        let (address, socket) = bound();
        (address, (socket.listen(0).unwrap(), TcpStream::connect(address).await.unwrap()))
    }

    async fn expect_one(mut stream: TcpStream) -> io::Result<SocketAddr> {
        match stream.read_u8().await? {
            1 => stream.peer_addr(),
            _ => Err(io::Error::other("another program answers")),
        }
    }

    #[tokio::test]
    async fn addresses_that_refuse_drop_stay_silent_or_answer_wrongly_do_not_hide_a_good_one() {
        let ((refusing, _closed), (dropping, _full)) = (bound(), unanswering().await);
        let ((silent, socket), good) = (bound(), answering(1));
        let _never_accepts = socket.listen(8).unwrap();
        let addresses = vec![refusing, dropping, silent, answering(2), good];
        assert_eq!(first_working_of(addresses, HANDSHAKE_TIME, expect_one).await.unwrap(), good);
    }

    #[tokio::test]
    async fn a_failure_gives_the_cause_for_each_address() {
        let ((refusing, _closed), wrong) = (bound(), answering(2));
        let failed = first_working_of(vec![refusing, wrong], HANDSHAKE_TIME, expect_one).await;
        let causes = failed.unwrap_err().to_string();
        assert!(causes.contains(&format!("{refusing}: Connection refused")), "{causes}");
        assert!(causes.contains(&format!("{wrong}: another program answers")), "{causes}");
    }
}
