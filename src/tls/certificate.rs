//! The names and the dates in a certificate.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::x509::X509Version;

use super::error::TlsError;
use super::pem::certificates;

/// How long before a certificate expires the warnings start.
pub const RENEWAL_NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);

/// The names and the dates of a certificate in a file.
pub struct Certificate {
    pub path: PathBuf,
    pub names: Names,
    pub valid: RangeInclusive<Timestamp>,
    pub is_authority: bool,
}

impl Certificate {
    /// Reads the first certificate in a file.
    pub fn read(path: &Path) -> Result<Self, TlsError> {
        Self::parse(path, &certificates(path)?[0])
    }

    /// `der` is one of the certificates in the file at `path`.
    pub fn parse(path: &Path, der: &[u8]) -> Result<Self, TlsError> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der)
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

    /// A warning, if the certificate has expired or soon will.
    pub fn expiry_warning(&self, now: Timestamp) -> Option<String> {
        let end = *self.valid.end();
        let soon = (end.duration_since(now) < RENEWAL_NOTICE)
            .then(|| format!("the certificate {:?} expires at {end}", self.path));
        self.check_not_expired(now).err().map(|error| error.to_string()).or(soon)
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
        Some(Self::in_der(connection.peer_certificates()?.first()?))
    }

    pub fn in_der(certificate: &[u8]) -> Self {
        let parsed = x509_parser::parse_x509_certificate(certificate);
        parsed.map(|(_, certificate)| Self::of(&certificate)).unwrap_or_default()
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
