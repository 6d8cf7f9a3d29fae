//! Sends one request to another router.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::statement;
use crate::admin::api::{AdminError, Requester};
use crate::admin::handles::Current;
use crate::cause;
use crate::names::RouterName;
use crate::network::{Links, TunnelStream};
use crate::tasks::Tasks;
use crate::tls::Names;

/// A little longer than a tunnel takes to notice silence, which has the better error.
pub(super) const HANDSHAKE_TIME: Duration = Duration::from_secs(35);
/// For the answers that this router reads itself.
const MAX_JSON_BYTES: usize = 64 << 10;

pub async fn read_json<T: DeserializeOwned>(answer: Response) -> Result<T, AdminError> {
    let bad = |problem: &dyn Display| {
        AdminError::new(StatusCode::BAD_GATEWAY, format!("its answer cannot be read: {problem}"))
    };
    let bytes = axum::body::to_bytes(answer.into_body(), MAX_JSON_BYTES)
        .await
        .map_err(|error| bad(&error))?;
    serde_json::from_slice(&bytes).map_err(|error| bad(&error))
}

pub struct RemoteClient {
    pub current: Current,
    pub links: Arc<Links>,
    pub tasks: Tasks,
}

impl RemoteClient {
    async fn connect(
        &self,
        router: &RouterName,
    ) -> Result<TlsStream<TunnelStream>, Box<dyn std::error::Error + Send + Sync>> {
        let tunnel = self.links.open_tunnel(router)?;
        let files = self.current.config().identity_files();
        let files = files.ok_or("this router has no certificate to prove its name with; add a <tls> to a link, or to sys$mgmt")?;
        let mut config = files.dialler_config()?;
        config.alpn_protocols.clear();
        let any_host = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
        let stream = tokio::time::timeout(
            HANDSHAKE_TIME,
            TlsConnector::from(Arc::new(config)).connect(any_host, tunnel),
        )
        .await??;
        match Names::of_peer(stream.get_ref().1).unwrap_or_default() {
            names if names.include(router.as_str()) => Ok(stream),
            names => Err(format!(
                "the certificate that answers is for {:?}",
                Vec::from_iter(names.all())
            )
            .into()),
        }
    }

    /// The error has the status 502 if the request was not sent, and 504 if it may have been carried out.
    pub async fn send(
        &self,
        router: &RouterName,
        who: &Requester,
        mut request: Request,
    ) -> Result<Response, AdminError> {
        let unsent = |problem: &dyn Display| {
            AdminError::new(
                StatusCode::BAD_GATEWAY,
                format!("cannot administer {router}: {problem}"),
            )
        };
        let stream = self.connect(router).await.map_err(|error| unsent(&error))?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(|error| unsent(&error))?;
        self.tasks.spawn(async { _ = connection.await });
        statement::write(who, request.headers_mut());
        let doubt = if request.method().is_safe() { "" } else { ", and may or may not have acted" };
        let answer = sender.send_request(request).await.map_err(|error| {
            AdminError::new(
                StatusCode::GATEWAY_TIMEOUT,
                format!("{router} has not answered{doubt}: {}", cause::of(&error)),
            )
        })?;
        Ok(answer.map(Body::new))
    }
}
