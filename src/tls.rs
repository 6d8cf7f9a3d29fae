//! Reads certificates and keys from PEM files into rustls's settings, and finds the names in a
//! peer's certificate.

use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, VerifierBuilderError, WebPkiClientVerifier};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use x509_parser::certificate::X509Certificate;
use x509_parser::error::X509Error;
use x509_parser::extensions::GeneralName;
use x509_parser::x509::X509Version;

/// The ALPN name of HTTP/2.
pub const HTTP2: &[u8] = b"h2";

/// Why a set of [`TlsFiles`] cannot be used.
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

/// The files that a `<tls>` element names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFiles {
    /// The file with this router's certificate and its chain, and the file with its key.
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
    /// The file with the authorities that may have signed a peer's certificate.
    pub ca: Option<PathBuf>,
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

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_file(path).map_err(|error| match error {
        pem::Error::Io(cause) => TlsError::UnreadableKey { path: path.into(), cause },
        // The parser's other errors quote the file, and a key must not reach a log.
        _ => TlsError::NoKey(path.into()),
    })
}

fn authorities(path: &Path) -> Result<Arc<RootCertStore>, TlsError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).map_err(|cause| TlsError::BadCa { path: path.into(), cause })?;
    }
    Ok(Arc::new(roots))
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

/// The names and the dates of the first certificate in a file.
pub struct Certificate {
    pub path: PathBuf,
    pub names: Names,
    pub valid: RangeInclusive<Timestamp>,
    pub is_authority: bool,
}

impl Certificate {
    pub fn read(path: &Path) -> Result<Self, TlsError> {
        let first = certificates(path)?.swap_remove(0);
        let (_, parsed) = x509_parser::parse_x509_certificate(&first)
            .map_err(|cause| TlsError::Malformed { path: path.into(), cause })?;
        if parsed.version() != X509Version::V3 {
            let version = parsed.version().0.saturating_add(1);
            return Err(TlsError::WrongVersion { path: path.into(), version });
        }
        let [from, until] = [parsed.validity().not_before, parsed.validity().not_after]
            .map(|time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX));
        let (names, is_authority) = (Names::of(&parsed), parsed.is_ca());
        Ok(Self { path: path.into(), names, valid: from..=until, is_authority })
    }

    pub fn check_not_expired(&self, now: Timestamp) -> Result<(), TlsError> {
        match *self.valid.end() {
            end if end < now => Err(TlsError::Expired { path: self.path.clone(), end }),
            _ => Ok(()),
        }
    }
}

impl TlsFiles {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.certificate_and_key
            .iter()
            .flat_map(|(certificate, key)| [certificate, key])
            .chain(&self.ca)
    }

    /// This router's certificate, or `None` if there is none or it cannot be read.
    /// [`Self::server_config`] and [`Self::dialler_config`] report why it cannot.
    pub fn own_certificate(&self) -> Option<Certificate> {
        Certificate::read(&self.certificate_and_key.as_ref()?.0).ok()
    }

    pub fn requires_certificate(&self) -> bool {
        self.ca.is_some() && !self.certificate_optional
    }

    /// Reads the files into the settings for a listener.
    pub fn server_config(&self) -> Result<ServerConfig, TlsError> {
        let (certificate, key_path) =
            self.certificate_and_key.as_ref().ok_or(TlsError::CertificateRequired)?;
        let verifier = match &self.ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(ca) => {
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(authorities(ca)?, provider());
                let verifier = if self.certificate_optional {
                    verifier.allow_unauthenticated()
                } else {
                    verifier
                };
                verifier.build()?
            }
        };
        ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(certificates(certificate)?, private_key(key_path)?)
            .map_err(explain_refusal(certificate, key_path))
    }

    /// Reads the files into the settings for dialling a router or an instance. The host name is not
    /// checked: the caller must check the certificate's [`Names`] against the name that the peer
    /// gives.
    pub fn dialler_config(&self) -> Result<ClientConfig, TlsError> {
        let roots = authorities(self.ca.as_ref().ok_or(TlsError::CaRequired)?)?;
        let standard =
            WebPkiServerVerifier::builder_with_provider(roots.clone(), provider()).build()?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyNameVerifier { roots, standard }));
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

/// The names that a verified certificate is for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    pub common_name: Option<String>,
    pub dns: Vec<String>,
}

impl Names {
    /// The names in the peer's certificate, or `None` if the peer showed none.
    pub fn of_peer(connection: &rustls::CommonState) -> Option<Self> {
        let der = connection.peer_certificates()?.first()?;
        let parsed = x509_parser::parse_x509_certificate(der);
        Some(parsed.map(|(_, certificate)| Self::of(&certificate)).unwrap_or_default())
    }

    fn of(certificate: &X509Certificate<'_>) -> Self {
        let common_name = certificate.subject().iter_common_name().last();
        let alternatives = certificate.subject_alternative_name().ok().flatten();
        let alternatives =
            alternatives.iter().flat_map(|alternatives| &alternatives.value.general_names);
        let dns = alternatives.filter_map(|name| match name {
            GeneralName::DNSName(name) => Some((*name).to_owned()),
            _ => None,
        });
        Self {
            common_name: common_name.and_then(|name| name.as_str().ok()).map(Into::into),
            dns: dns.collect(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.common_name.iter().chain(&self.dns)
    }

    pub fn include(&self, name: &str) -> bool {
        self.all().any(|known| known == name)
    }
}

/// Checks a server's certificate as rustls does, except for the host name.
#[derive(Debug)]
struct AnyNameVerifier {
    roots: Arc<RootCertStore>,
    standard: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for AnyNameVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let algorithms = provider().signature_verification_algorithms;
        let parsed = ParsedCertificate::try_from(end_entity)?;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            chain,
            now,
            algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
