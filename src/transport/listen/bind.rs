//! Turns a listener's `bindaddress` into listening sockets.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use rustix::io::Errno;
use tokio::net::{TcpListener, TcpSocket};

/// Room for a fleet of clients that reconnects at once. The kernel lowers it to its `somaxconn`.
const BACKLOG: u32 = 65_535;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

type Listen = fn(SocketAddr) -> io::Result<TcpListener>;

fn listen_on(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Whether binding failed because the address is another machine's, or of a family that this
/// machine lacks.
fn is_foreign(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT))
}

/// Listens on each address that can be used, since a client may dial any of them. If `port` is 0,
/// all take the port that the first one got.
fn listen_on_all(
    addresses: &[SocketAddr],
    mut port: u16,
    listen_on: Listen,
) -> io::Result<Vec<TcpListener>> {
    let (mut sockets, mut failures) = (Vec::new(), Vec::new());
    for (index, mut address) in addresses.iter().copied().enumerate() {
        if addresses[..index].contains(&address) {
            continue;
        }
        address.set_port(port);
        match listen_on(address) {
            Ok(socket) => {
                port = socket.local_addr()?.port();
                sockets.push(socket);
            }
            Err(error) => failures.push((address, error)),
        }
    }
    if sockets.is_empty() {
        let most_serious = failures.into_iter().map(|(_, error)| error).min_by_key(is_foreign);
        return Err(most_serious.unwrap_or(Errno::ADDRNOTAVAIL.into()));
    }
    failures
        .iter()
        .for_each(|(address, error)| tracing::warn!("not listening on {address}: {error}"));
    Ok(sockets)
}

/// Waits until the name has an address of this machine. A container's name often gets one only
/// some time after the container has started.
async fn listen_on_name<F: Future<Output = io::Result<Vec<SocketAddr>>>>(
    name: &str,
    port: u16,
    mut resolve: impl FnMut() -> F,
    listen_on: Listen,
) -> io::Result<Vec<TcpListener>> {
    let mut pause = FIRST_PAUSE;
    loop {
        let cause =
            match resolve().await.map(|addresses| listen_on_all(&addresses, port, listen_on)) {
                Ok(Err(error)) if is_foreign(&error) => error,
                Ok(outcome) => return outcome,
                Err(error) => error,
            };
        tracing::warn!("waiting for {name:?} to resolve to an address of this machine: {cause}");
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Returns at least one socket. With no `host`, it listens on every interface.
pub async fn listen(host: Option<&str>, port: u16) -> io::Result<Vec<TcpListener>> {
    let on = |address: IpAddr| listen_on((address, port).into()).map(|socket| vec![socket]);
    let Some(host) = host else {
        return on(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| on(Ipv4Addr::UNSPECIFIED.into()));
    };
    let resolve = || async move { tokio::net::lookup_host((host, port)).await.map(Vec::from_iter) };
    match host.parse() {
        Ok(address) => on(address),
        Err(_) => listen_on_name(host, port, resolve, listen_on).await,
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;
    use std::net::TcpStream;

    use super::*;

    /// It stands for another machine's address.
    const FOREIGN: &str = "127.0.0.9";

    fn unless_foreign(address: SocketAddr) -> io::Result<TcpListener> {
        if address.ip().to_string() == FOREIGN {
            Err(Errno::ADDRNOTAVAIL.into())
        } else {
            listen_on(address)
        }
    }

    fn addresses(hosts: &[&str]) -> io::Result<Vec<SocketAddr>> {
        Ok(hosts.iter().map(|host| SocketAddr::new(host.parse().unwrap(), 0)).collect())
    }

    #[tokio::test]
    async fn a_name_is_waited_for_and_then_served_on_each_of_its_usable_addresses() {
        let mut answers = vec![
            addresses(&[FOREIGN, "127.0.0.1", "127.0.0.2", "127.0.0.1"]),
            addresses(&[FOREIGN]),
            Err(io::Error::other("no such name")),
        ];
        let sockets = listen_on_name("late", 0, || ready(answers.pop().unwrap()), unless_foreign)
            .await
            .unwrap();
        let port = sockets[0].local_addr().unwrap().port();
        assert_eq!(
            Vec::from_iter(sockets.iter().map(|socket| socket.local_addr().unwrap().to_string())),
            [format!("127.0.0.1:{port}"), format!("127.0.0.2:{port}")]
        );
        let taken = listen_on_name(
            "taken",
            port,
            || ready(addresses(&[FOREIGN, "127.0.0.2"])),
            unless_foreign,
        );
        assert_eq!(taken.await.unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }

    #[tokio::test]
    async fn hundreds_of_connections_can_wait_to_be_accepted() {
        let sockets = listen(Some("127.0.0.1"), 0).await.unwrap();
        let address = sockets[0].local_addr().unwrap();
        let connect = |_| TcpStream::connect_timeout(&address, Duration::from_secs(10));
        assert_eq!(Vec::from_iter((0..300).map(connect).map_while(Result::ok)).len(), 300);
    }
}
