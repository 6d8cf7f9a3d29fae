//! Serves the requests that other routers send, if they prove that they may.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::response::IntoResponse;
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tower::ServiceExt;

use super::client::HANDSHAKE_TIME;
use super::statement;
use crate::admin::api::AdminError;
use crate::admin::audit::{AuditTrail, Record};
use crate::admin::handles::Current;
use crate::names::RouterName;
use crate::network::{Links, TunnelStream};
use crate::tasks::Tasks;
use crate::tls::Names;

pub struct RemoteServer {
    pub current: Current,
    pub audit: Arc<AuditTrail>,
    /// Behind the check of roles. It has no route that passes a request on, so no router can be used
    /// as a stepping stone to a third.
    pub routes: Router,
}

impl RemoteServer {
    pub async fn run(self: Arc<Self>, links: Arc<Links>, tasks: Tasks) {
        loop {
            tasks.spawn(self.clone().serve(links.accept_tunnel().await));
        }
    }

    /// The error is for the audit trail. The files are read each time, so a revocation counts at once.
    async fn admit(
        &self,
        tunnel: TunnelStream,
        origin: &RouterName,
    ) -> Result<TlsStream<TunnelStream>, Box<dyn std::error::Error + Send + Sync>> {
        let config = self.current.config();
        let Some(files) =
            config.identity_files().filter(|_| config.admin.remote_administrators.contains(origin))
        else {
            let why = format!("remote-administration in its sys$mgmt does not name {origin}");
            tunnel.refuse(why.clone());
            return Err(why.into());
        };
        let mut tls = files.server_config()?;
        tls.send_tls13_tickets = 0;
        let stream =
            tokio::time::timeout(HANDSHAKE_TIME, TlsAcceptor::from(Arc::new(tls)).accept(tunnel))
                .await??;
        match Names::of_peer(stream.get_ref().1).unwrap_or_default() {
            names if names.include(origin.as_str()) => Ok(stream),
            names => {
                stream.into_inner().0.refuse(format!("the certificate is not for {origin}"));
                Err(format!(
                    "the certificate is not for {origin}, but for {:?}",
                    Vec::from_iter(names.all())
                )
                .into())
            }
        }
    }

    /// One tunnel carries one request.
    async fn serve(self: Arc<Self>, tunnel: TunnelStream) {
        let origin = tunnel.claimed_router().clone();
        let stream = match self.admit(tunnel, &origin).await {
            Ok(stream) => stream,
            Err(why) => {
                let record = Record::new(
                    format!("a router that says it is {origin}"),
                    "remote administration".into(),
                );
                return self.audit.refuse(record, &why.to_string());
            }
        };
        let answer = |request: Request<Incoming>| {
            let (routes, who) = (self.routes.clone(), statement::read(request.headers(), &origin));
            async move {
                let Some(who) = who else {
                    let refusal = AdminError::new(
                        StatusCode::FORBIDDEN,
                        "the request names no user and no role",
                    );
                    return Ok::<_, Infallible>(refusal.into_response());
                };
                let mut request = request.map(Body::new);
                request.extensions_mut().insert(who);
                routes.oneshot(request).await
            }
        };
        let mut server = hyper::server::conn::http1::Builder::new();
        server.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(HANDSHAKE_TIME);
        let _ =
            server.serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer)).await;
    }
}
