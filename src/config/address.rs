//! Host names and addresses, as a file gives them.

use crate::names::BadName;

/// A host name or address without surrounding blanks, or the brackets of an IPv6 address.
pub(super) fn bare_host(text: &str) -> String {
    text.trim().trim_matches(['[', ']']).to_owned()
}

/// Checks a host name or address, and returns it without blanks or brackets.
pub fn check_host(text: &str) -> Result<String, BadName> {
    let host = bare_host(text);
    let is_name =
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let is_valid = is_name || host.parse::<std::net::Ipv6Addr>().is_ok();
    is_valid.then_some(host).ok_or(BadName("it must be a host name or an address, without a port"))
}

pub fn host_and_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
