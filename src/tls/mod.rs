//! Reads certificates, keys and revocation lists from PEM files into rustls's settings, and finds
//! the names in a peer's certificate.

mod certificate;
mod error;
mod files;
mod pem;
mod verifier;

pub use certificate::{Certificate, Names, RENEWAL_NOTICE};
pub use error::TlsError;
pub use files::{Chain, HTTP2, TlsFiles, client_config, for_http, provider, trusted_authorities};
pub use pem::{certificates, revocation_lists};
