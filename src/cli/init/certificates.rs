//! A network's own certificate authority, which signs for its routers only.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, Error,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};

const DAY: Duration = Duration::from_secs(24 * 3600);
const AUTHORITY_DAYS: u32 = 3650;
/// Apple's systems trust no server's certificate that lasts longer than 825 days.
const ROUTER_DAYS: u32 = 820;

/// A router's certificate and its private key, as PEM.
pub struct RouterCertificate {
    pub certificate: String,
    pub key: String,
}

/// A new self-signed certificate authority, with its key.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

fn parameters(name: &str, hosts: Vec<String>, days: u32) -> Result<CertificateParams, Error> {
    let (mut parameters, now) = (CertificateParams::new(hosts)?, SystemTime::now());
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    // A host's clock may be behind this one's.
    (parameters.not_before, parameters.not_after) = ((now - DAY).into(), (now + DAY * days).into());
    Ok(parameters)
}

impl Authority {
    pub fn new() -> Result<Self, Error> {
        let mut parameters = parameters(
            &format!("Martlet routers {:08x}", rand::random::<u32>()),
            Vec::new(),
            AUTHORITY_DAYS,
        )?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        CertifiedIssuer::self_signed(parameters, KeyPair::generate()?).map(Self)
    }

    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    pub fn key(&self) -> String {
        self.0.key().serialize_pem()
    }

    /// Issues a router's certificate for `hosts`, and for loopback, which probes and tunnels dial.
    pub fn sign<'a>(
        &self,
        router: &str,
        hosts: impl Iterator<Item = &'a String>,
    ) -> Result<RouterCertificate, Error> {
        let hosts: BTreeSet<String> =
            hosts.cloned().chain(["localhost", "127.0.0.1", "::1"].map(Into::into)).collect();
        let (mut parameters, key) =
            (parameters(router, hosts.into_iter().collect(), ROUTER_DAYS)?, KeyPair::generate()?);
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        parameters.use_authority_key_identifier_extension = true;
        let certificate = parameters.signed_by(&key, &self.0)?.pem();
        Ok(RouterCertificate { certificate, key: key.serialize_pem() })
    }
}
