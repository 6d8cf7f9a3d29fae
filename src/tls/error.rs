//! What can be wrong with certificates, keys and revocation lists.

use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use rustls::pki_types::pem;
use rustls::server::VerifierBuilderError;
use x509_parser::error::X509Error;

/// Why a set of TLS files cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("certificate and key are required")]
    CertificateRequired,
    #[error("ca is required")]
    CaRequired,
    #[error("cannot read the certificates in {path:?}: {cause}")]
    UnreadableCertificates { path: PathBuf, cause: pem::Error },
    #[error("{0:?} holds no certificate in PEM form")]
    NoCertificate(PathBuf),
    #[error("cannot read {path:?}: {cause}")]
    UnreadableKey { path: PathBuf, cause: io::Error },
    #[error("{0:?} holds no private key in PEM form, or only an encrypted one")]
    NoKey(PathBuf),
    #[error("cannot read the revocation lists in {path:?}: {cause}")]
    UnreadableLists { path: PathBuf, cause: pem::Error },
    #[error("{0:?} holds no revocation list in PEM form")]
    NoList(PathBuf),
    #[error("{path:?}: {cause}")]
    BadCa { path: PathBuf, cause: rustls::Error },
    #[error("the certificate {path:?} is malformed: {cause}")]
    Malformed { path: PathBuf, cause: x509_parser::nom::Err<X509Error> },
    #[error(
        "the certificate {path:?} is of X.509 version {version}, and TLS needs version 3; \
         issue it again with an extension, such as subjectAltName"
    )]
    WrongVersion { path: PathBuf, version: u32 },
    #[error("the certificate {path:?} expired at {end}")]
    Expired { path: PathBuf, end: Timestamp },
    #[error("the certificate {path:?} cannot be used: {cause}")]
    Unusable { path: PathBuf, cause: rustls::Error },
    #[error("the key {key:?} does not go with the certificate {certificate:?}: {cause}")]
    KeyMismatch { key: PathBuf, certificate: PathBuf, cause: rustls::Error },
    #[error(transparent)]
    Verifier(#[from] VerifierBuilderError),
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
}
