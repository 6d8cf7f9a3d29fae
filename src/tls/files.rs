//! Makes rustls's settings of the files that a `<tls>` element names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::certificate::Certificate;
use super::error::TlsError;
use super::pem::{authorities, certificates, private_key, revocation_lists};
use super::verifier::AnyNameVerifier;

/// The ALPN name of HTTP/2.
pub const HTTP2: &[u8] = b"h2";

/// A peer's certificate, and then those of any intermediate authorities.
pub type Chain = Vec<CertificateDer<'static>>;

/// The files that a `<tls>` element names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    /// The file with this router's certificate and its chain, and the file with its key.
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
    /// The file with the authorities that may have signed a peer's certificate.
    pub ca: Option<PathBuf>,
    /// With a `ca`, the file with a revocation list from each authority that issues certificates.
    pub crl: Option<PathBuf>,
    /// With a `ca`, whether a listener also admits peers that show no certificate.
    pub certificate_optional: bool,
}

#[allow(
    deprecated,
    reason = "it is deprecated for having no post-quantum key exchange, which the manual says"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The authorities in the file `ca` or, without one, those that the system trusts.
pub fn trusted_authorities(ca: Option<&Path>) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    ca.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)
}

/// The settings for dialling a server that is no router, whose certificate must be for its host.
pub fn client_config(ca: Option<&Path>) -> Result<ClientConfig, TlsError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted_authorities(ca)?);
    Ok(ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

/// Certificates in the form that the HTTP client takes.
pub fn for_http(certificates: &[CertificateDer<'_>]) -> Vec<ureq::tls::Certificate<'static>> {
    certificates.iter().map(|one| ureq::tls::Certificate::from_der(one).to_owned()).collect()
}

/// Turns rustls's refusal of a certificate and its key into an error that says which is at fault.
fn explain_refusal(certificate: &Path, key: &Path) -> impl FnOnce(rustls::Error) -> TlsError {
    move |cause| match (Certificate::read(certificate), &cause) {
        (Err(error), _) => error,
        (_, rustls::Error::InvalidCertificate(_)) => {
            TlsError::Unusable { path: certificate.into(), cause }
        }
        _ => TlsError::KeyMismatch { key: key.into(), certificate: certificate.into(), cause },
    }
}

impl TlsFiles {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.certificate_and_key
            .iter()
            .flat_map(|(certificate, key)| [certificate, key])
            .chain(&self.ca)
            .chain(&self.crl)
    }

    /// This router's certificate, or `None` if there is none or it cannot be read.
    /// [`Self::server_config`] and [`Self::dialler_config`] report why it cannot.
    pub fn own_certificate(&self) -> Option<Certificate> {
        Certificate::read(&self.certificate_and_key.as_ref()?.0).ok()
    }

    pub fn requires_certificate(&self) -> bool {
        self.ca.is_some() && !self.certificate_optional
    }

    /// Of the authorities, the one that lasts longest. The others may be on their way out.
    pub fn last_authority(&self) -> Option<Certificate> {
        let path = self.ca.as_ref()?;
        let all = certificates(path).ok()?;
        let parsed = all.iter().filter_map(|der| Certificate::parse(path, der).ok());
        parsed.max_by_key(|authority| *authority.valid.end())
    }

    fn revocation_lists(&self) -> Result<Vec<CertificateRevocationListDer<'static>>, TlsError> {
        self.crl.as_deref().map_or(Ok(Vec::new()), revocation_lists)
    }

    /// Checks the certificates of those who connect to a listener.
    pub fn client_verifier(&self) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
        let Some(ca) = &self.ca else { return Ok(WebPkiClientVerifier::no_client_auth()) };
        let verifier = WebPkiClientVerifier::builder_with_provider(authorities(ca)?, provider())
            .with_crls(self.revocation_lists()?);
        let verifier =
            if self.certificate_optional { verifier.allow_unauthenticated() } else { verifier };
        Ok(verifier.build()?)
    }

    fn server_verifier(&self) -> Result<AnyNameVerifier, TlsError> {
        let roots = authorities(self.ca.as_ref().ok_or(TlsError::CaRequired)?)?;
        let standard = WebPkiServerVerifier::builder_with_provider(roots, provider())
            .with_crls(self.revocation_lists()?);
        Ok(AnyNameVerifier { standard: standard.build()? })
    }

    /// Checks a router's chain as a dialler would, with the files as they are now.
    pub fn check_chain(&self, chain: &[CertificateDer<'_>]) -> Result<(), TlsError> {
        let (first, rest) = chain.split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
        self.server_verifier()?.verify(first, rest, UnixTime::now())?;
        Ok(())
    }

    /// Reads the files into the settings for a listener.
    pub fn server_config(&self) -> Result<ServerConfig, TlsError> {
        let (certificate, key_path) =
            self.certificate_and_key.as_ref().ok_or(TlsError::CertificateRequired)?;
        let verifier = self.client_verifier()?;
        ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(certificates(certificate)?, private_key(key_path)?)
            .map_err(explain_refusal(certificate, key_path))
    }

    /// Reads the files into the settings for dialling a router or an instance. The host name is not
    /// checked: the caller must check the certificate's names against the name that the peer
    /// gives.
    pub fn dialler_config(&self) -> Result<ClientConfig, TlsError> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.server_verifier()?));
        let mut config = match &self.certificate_and_key {
            None => builder.with_no_client_auth(),
            Some((certificate, key_path)) => builder
                .with_client_auth_cert(certificates(certificate)?, private_key(key_path)?)
                .map_err(explain_refusal(certificate, key_path))?,
        };
        config.alpn_protocols = vec![HTTP2.into()];
        Ok(config)
    }
}
