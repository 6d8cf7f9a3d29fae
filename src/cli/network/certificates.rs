//! A network's own certificate authority, which signs for its routers only, and revokes them.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName,
    DnType, Error, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose,
    PublicKeyData, RevokedCertParams, SerialNumber,
};
use x509_parser::extensions::GeneralName;

use crate::cli::outcome::Outcome;
use crate::message::Millis;
use crate::tls::Names;

const DAY: Duration = Duration::from_secs(24 * 3600);
const AUTHORITY_DAYS: u32 = 3650;
/// Apple's systems trust no server's certificate that lasts longer than 825 days.
const ROUTER_DAYS: u32 = 820;
/// Every router's certificate is also for these, which probes and tunnels dial.
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// A certificate, with the parts of it that the commands need.
#[derive(Clone)]
pub struct Issued {
    der: Vec<u8>,
    pub name: String,
    pub issuer: String,
    pub serial: Vec<u8>,
    /// The router's own come first.
    pub hosts: Vec<String>,
    pub is_expired: bool,
    public_key: Vec<u8>,
}

impl Issued {
    pub fn parse(der: &[u8]) -> Outcome<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der)?;
        let alternatives = parsed.subject_alternative_name()?;
        let hosts =
            alternatives.iter().flat_map(|all| &all.value.general_names).filter_map(|name| {
                match *name {
                    GeneralName::DNSName(host) => Some(host.to_owned()),
                    GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
                        .map(std::net::IpAddr::from)
                        .or(<[u8; 16]>::try_from(bytes).map(Into::into))
                        .ok()
                        .map(|address| address.to_string()),
                    _ => None,
                }
            });
        Ok(Self {
            der: der.into(),
            name: Names::in_der(der).common_name.unwrap_or_default(),
            issuer: common_name(parsed.issuer()),
            serial: parsed.serial.to_bytes_be(),
            hosts: hosts.collect(),
            is_expired: parsed.validity().not_after.timestamp()
                < jiff::Timestamp::now().as_second(),
            public_key: parsed.public_key().subject_public_key.data.to_vec(),
        })
    }

    pub fn pem(&self) -> String {
        let unix_lines = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        pem::encode_config(&pem::Pem::new("CERTIFICATE", &*self.der), unix_lines)
    }

    pub fn is_for_key(&self, key: &KeyPair) -> bool {
        self.public_key == key.der_bytes()
    }

    /// The first host that is not one of those that every certificate has.
    pub fn own_host(&self) -> Option<&String> {
        self.hosts.iter().find(|host| !LOOPBACK.contains(&host.as_str()))
    }
}

pub fn common_name(name: &x509_parser::x509::X509Name<'_>) -> String {
    name.iter_common_name().last().and_then(|own| own.as_str().ok()).unwrap_or_default().into()
}

/// A self-signed certificate authority, with its key.
pub struct Authority {
    pub certificate: Issued,
    issuer: Issuer<'static, KeyPair>,
    /// The serial numbers that it has revoked.
    pub revoked: Vec<Vec<u8>>,
}

fn parameters(name: &str, hosts: Vec<String>, days: u32) -> Result<CertificateParams, Error> {
    let (mut parameters, now) = (CertificateParams::new(hosts)?, SystemTime::now());
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    // The default follows from the key, which a renewal keeps.
    parameters.serial_number =
        Some(SerialNumber::from_slice(&(rand::random::<u128>() >> 2 | 1 << 126).to_be_bytes()));
    // A host's clock may be behind this one's.
    (parameters.not_before, parameters.not_after) = ((now - DAY).into(), (now + DAY * days).into());
    Ok(parameters)
}

fn authority_parameters(name: &str) -> Result<CertificateParams, Error> {
    let mut parameters = parameters(name, Vec::new(), AUTHORITY_DAYS)?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(parameters)
}

impl Authority {
    pub fn new() -> Outcome<Self> {
        let (name, key) =
            (format!("Martlet routers {:08x}", rand::random::<u32>()), KeyPair::generate()?);
        let certificate = Issued::parse(authority_parameters(&name)?.self_signed(&key)?.der())?;
        Self::existing(certificate, key)
    }

    /// An authority that [`Self::new`] has made earlier.
    pub fn existing(certificate: Issued, key: KeyPair) -> Outcome<Self> {
        let issuer = Issuer::new(authority_parameters(&certificate.name)?, key);
        Ok(Self { certificate, issuer, revoked: Vec::new() })
    }

    pub fn key(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    pub fn has_issued(&self, certificate: &Issued) -> bool {
        certificate.issuer == self.certificate.name
    }

    /// Issues a router's certificate for `hosts`, and for loopback.
    pub fn sign<'a>(
        &self,
        router: &str,
        hosts: impl IntoIterator<Item = &'a String>,
        key: &KeyPair,
    ) -> Outcome<Issued> {
        let mut all = Vec::<String>::new();
        for host in hosts.into_iter().map(String::as_str).chain(LOOPBACK) {
            all.extend((!all.iter().any(|known| known == host)).then(|| host.into()));
        }
        let mut parameters = parameters(router, all, ROUTER_DAYS)?;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        parameters.use_authority_key_identifier_extension = true;
        Issued::parse(parameters.signed_by(key, &self.issuer)?.der())
    }

    /// Its revocation list, as PEM. That lasts as long as an authority does, since a new one is made
    /// only when a router is removed.
    pub fn revocation_list(&self) -> Outcome<String> {
        let now = SystemTime::now();
        let revoked = self.revoked.iter().map(|serial| RevokedCertParams {
            serial_number: SerialNumber::from_slice(serial),
            revocation_time: (now - DAY).into(),
            reason_code: None,
            invalidity_date: None,
        });
        let list = CertificateRevocationListParams {
            this_update: (now - DAY).into(),
            next_update: (now + DAY * AUTHORITY_DAYS).into(),
            crl_number: Millis::now().0.into(),
            issuing_distribution_point: None,
            revoked_certs: revoked.collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        Ok(list.signed_by(&self.issuer)?.pem()?)
    }
}
