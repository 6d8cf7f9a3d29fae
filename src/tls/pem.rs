//! Reads PEM files.

use std::path::Path;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};

use super::error::TlsError;

/// Reads all certificates in a PEM file. There is at least one.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|cause| TlsError::UnreadableCertificates { path: path.into(), cause })?;
    if certificates.is_empty() {
        return Err(TlsError::NoCertificate(path.into()));
    }
    Ok(certificates)
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_file(path).map_err(|error| match error {
        pem::Error::Io(cause) => TlsError::UnreadableKey { path: path.into(), cause },
        // The parser's other errors quote the file, and a key must not reach a log.
        _ => TlsError::NoKey(path.into()),
    })
}

pub fn authorities(path: &Path) -> Result<Arc<RootCertStore>, TlsError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).map_err(|cause| TlsError::BadCa { path: path.into(), cause })?;
    }
    Ok(Arc::new(roots))
}

/// Reads all revocation lists in a PEM file. There is at least one.
pub fn revocation_lists(
    path: &Path,
) -> Result<Vec<CertificateRevocationListDer<'static>>, TlsError> {
    let lists: Vec<_> = CertificateRevocationListDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|cause| TlsError::UnreadableLists { path: path.into(), cause })?;
    if lists.is_empty() {
        return Err(TlsError::NoList(path.into()));
    }
    Ok(lists)
}
