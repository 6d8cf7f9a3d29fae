//! Authentication in both directions: the password login, and the TLS settings.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tonic::{Request, Status};

/// TLS settings for [`Client::tls`](crate::Client::tls).
///
/// The router's certificate must be for the host name or the address that is dialled.
#[derive(Clone)]
pub struct Tls(pub(crate) ClientTlsConfig);

impl Tls {
    /// Trusts the certificate authorities that the operating system trusts.
    pub fn with_system_roots() -> Self {
        Self(ClientTlsConfig::new().with_native_roots())
    }

    /// Trusts only the certificate authorities in `pem`.
    pub fn with_ca(pem: impl AsRef<[u8]>) -> Self {
        Self(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)))
    }

    /// Presents a client certificate, for a listener that asks for one. A certificate in a user's
    /// name logs in as that user.
    pub fn certificate(self, chain_pem: impl AsRef<[u8]>, key_pem: impl AsRef<[u8]>) -> Self {
        Self(self.0.identity(Identity::from_pem(chain_pem, key_pem)))
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Tls(..)")
    }
}

/// Adds the `authorization` header to each call, if the client has a user or a token.
#[derive(Clone, Debug, Default)]
pub struct Login(Option<AsciiMetadataValue>);

impl Login {
    pub fn new(user: &str, password: &str) -> Self {
        Self::with_header(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }

    pub fn bearer(token: &str) -> Self {
        // Text that is no token must be refused by the router, and not leave the client anonymous.
        Self::with_header(format!("Bearer {}", token.trim().escape_default()))
    }

    fn with_header(header: String) -> Self {
        let mut header: Option<AsciiMetadataValue> = header.parse().ok();
        header.iter_mut().for_each(|header| header.set_sensitive(true));
        Self(header)
    }
}

impl Interceptor for Login {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}
