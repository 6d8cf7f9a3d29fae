//! MQTT over WebSocket, whose binary messages carry the packets as one stream of bytes.

use std::io;
use std::task::{Context, Poll, ready};

use futures_util::{SinkExt, StreamExt};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tokio_tungstenite::tungstenite::http::HeaderValue;
use tokio_tungstenite::tungstenite::http::header::SEC_WEBSOCKET_PROTOCOL;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};

use crate::protocol::transport::Transport;
use crate::transport::listen::Stream;

/// Answers the HTTP upgrade, and chooses an MQTT subprotocol if the client offers one.
pub async fn accept(
    stream: Stream,
    max_packet_bytes: usize,
) -> tungstenite::Result<WebSocketStream<Stream>> {
    let max_bytes = Some(max_packet_bytes.max(1 << 20));
    let config = WebSocketConfig::default()
        .max_message_size(max_bytes)
        .max_frame_size(max_bytes)
        .read_buffer_size(4096)
        .write_buffer_size(0);
    let choose_protocol = |request: &Request, mut response: Response| {
        let offered = request
            .headers()
            .get_all(SEC_WEBSOCKET_PROTOCOL)
            .iter()
            .filter_map(|value| value.to_str().ok());
        let offered: Vec<&str> =
            offered.flat_map(|value| value.split(',')).map(str::trim).collect();
        if let Some(chosen) = ["mqtt", "mqttv3.1"].into_iter().find(|name| offered.contains(name)) {
            response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(chosen));
        }
        Ok(response)
    };
    tokio_tungstenite::accept_hdr_async_with_config(stream, choose_protocol, Some(config)).await
}

impl Transport for WebSocketStream<Stream> {
    fn poll_receive(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        loop {
            match ready!(self.poll_next_unpin(context)).transpose().map_err(io::Error::other)? {
                Some(Message::Binary(bytes)) if !bytes.is_empty() => {
                    buffer.extend_from_slice(&bytes);
                    return Poll::Ready(Ok(bytes.len()));
                }
                // MQTT allows no text message.
                None | Some(Message::Close(_) | Message::Text(_)) => return Poll::Ready(Ok(0)),
                Some(_) => {}
            }
        }
    }

    fn poll_send(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush_unpin(context)).map_err(io::Error::other)?;
        if !bytes.is_empty() {
            ready!(self.poll_ready_unpin(context)).map_err(io::Error::other)?;
            self.start_send_unpin(Message::binary(bytes.to_vec())).map_err(io::Error::other)?;
            let _ = self.poll_flush_unpin(context).map_err(io::Error::other)?;
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_finish(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_close_unpin(context).map_err(io::Error::other)
    }
}
