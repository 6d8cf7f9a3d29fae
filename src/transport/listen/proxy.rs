//! HAProxy's PROXY protocol, by which a load balancer says whose connection it is passing on.

use std::io;
use std::net::SocketAddr;

use proxy_header::{Error, ParseConfig, ProxyHeader};
use tokio::io::{AsyncRead, AsyncReadExt};

/// The length of `PROXY UNKNOWN` and its line end. No header is shorter.
const SHORTEST_HEADER_BYTES: usize = 15;
/// A header of version 2 starts with so many bytes, and the last two give the length of the rest.
const V2_START_BYTES: usize = 16;

/// How many more bytes are certain to belong to a header that is not complete.
fn certain_bytes(header: &[u8]) -> usize {
    let length = match header.first_chunk::<V2_START_BYTES>() {
        Some(&[b'\r', .., high, low]) => {
            V2_START_BYTES + usize::from(u16::from_be_bytes([high, low]))
        }
        _ => SHORTEST_HEADER_BYTES,
    };
    length.saturating_sub(header.len()).max(1)
}

/// Reads a header of version 1 or 2, and not a byte more. Returns the client's address, or `None` if
/// the connection is the proxy's own, as for a health check.
pub async fn read_client_address(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<Option<SocketAddr>> {
    let mut bytes = Vec::new();
    loop {
        if stream.take(certain_bytes(&bytes) as u64).read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match ProxyHeader::parse(&bytes, ParseConfig { include_tlvs: false, ..Default::default() })
        {
            Ok((header, _)) => return Ok(header.proxied_address().map(|ends| ends.source)),
            Err(Error::BufferTooShort) => {}
            Err(_) => return Err(io::Error::other("its first bytes are something else")),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

    /// The address, and the bytes that are left unread. The input arrives in two parts.
    fn read(input: &[u8], cut: usize) -> io::Result<(Option<String>, Vec<u8>)> {
        let (first, second) = input.split_at(cut.min(input.len()));
        let mut stream = first.chain(second);
        let address = futures_util::FutureExt::now_or_never(read_client_address(&mut stream));
        let (first, second) = stream.into_inner();
        Ok((address.unwrap()?.map(|address| address.to_string()), [first, second].concat()))
    }

    #[test]
    fn a_header_gives_its_address_and_leaves_the_bytes_after_it_however_it_arrives() {
        let with_extension =
            [V2, b"\x21\x11\0\x11", &[192, 0, 2, 7, 192, 0, 2, 1, 0, 80, 0, 81], b"\x04\0\x02ab"];
        for (header, address) in [
            (b"PROXY TCP4 192.0.2.7 192.0.2.1 80 81\r\n".to_vec(), Some("192.0.2.7:80")),
            (b"PROXY TCP6 2001:db8::7 ::1 80 81\r\n".to_vec(), Some("[2001:db8::7]:80")),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (with_extension.concat(), Some("192.0.2.7:80")),
            ([V2, b"\x20\0\0\0"].concat(), None),
        ] {
            for cut in 0..=header.len() {
                let read = read(&[&header[..], b"\r\nrest"].concat(), cut).unwrap();
                assert_eq!(read, (address.map(String::from), b"\r\nrest".to_vec()), "{cut}");
            }
        }
    }

    #[test]
    fn another_protocol_and_a_line_with_no_end_are_errors() {
        for input in [b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0".to_vec(), b"PROXY UNKNOWN ".repeat(99)]
        {
            assert_eq!(read(&input, 0).unwrap_err().kind(), io::ErrorKind::Other);
        }
    }

    proptest! {
        #![proptest_config(seeded(2000))]
        #[test]
        fn a_damaged_header_gives_an_error_or_leaves_the_bytes_at_the_end(
            start in prop::sample::select(vec![V2, b"PROXY TCP4 ", b"PROXY TCP6 ::1 ::1 ", b"PROXY "]),
            rest in vec(prop::sample::select(b"\0\x01\x0c\x11\x20\x21\x31\xff\r\n1.:".to_vec()), 0..60),
        ) {
            if let Ok((_, unread)) = read(&[start, &rest].concat(), 0) {
                prop_assert!(unread.len() < rest.len() && rest.ends_with(&unread));
            }
        }
    }
}
