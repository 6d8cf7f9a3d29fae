//! Opening a connection in each protocol, up to the point where messages can flow.

use super::client::{ClientSpec, Event, NatsMode, Protocol, Role};
use super::connection::Connection;
use super::{amqp, mqtt, smqp};
use crate::outcome::Outcome;
use crate::relay;

impl Connection {
    /// Connects and logs in. A subscriber's subscription is in place when this returns.
    pub async fn open(client: ClientSpec<'_>, role: Role) -> Outcome<Self> {
        let mut connection = Self::dial(client, role).await?;
        match client.protocol {
            Protocol::Mqtt => mqtt_handshake(&mut connection, client, role).await,
            Protocol::Nats(mode) => nats_handshake(&mut connection, client, mode, role).await,
            Protocol::Relay => connection.request(&relay::greeting(client.topic, role)).await,
            Protocol::Amqp(prefix) => amqp_handshake(&mut connection, client, prefix, role).await,
            Protocol::Smqp => smqp_handshake(&mut connection, client, role).await,
            // `dial` has sent the `open` request, so only its answer is missing.
            Protocol::Grpc => connection.request(&[]).await,
        }?;
        Ok(connection)
    }
}

async fn mqtt_handshake(
    connection: &mut Connection,
    client: ClientSpec<'_>,
    role: Role,
) -> Outcome {
    let durable = role == Role::Subscriber && client.copies > 0;
    connection.request(&mqtt::connect(client, durable)).await?;
    match role {
        Role::Subscriber => connection.request(&mqtt::subscribe(client.topic, durable)).await,
        Role::Publisher => Ok(()),
    }
}

async fn amqp_handshake(
    connection: &mut Connection,
    client: ClientSpec<'_>,
    prefix: &str,
    role: Role,
) -> Outcome {
    let amqp::Handshake { sasl, open, link } = amqp::handshake(client, prefix, role);
    connection.request(&sasl).await?;
    connection.request(&open).await?;
    match role {
        Role::Subscriber => connection.request(&link).await,
        // The broker's answer brings the publisher's credit, which the publishing loop must see.
        Role::Publisher => connection.outgoing.write(&link).await,
    }
}

async fn smqp_handshake(
    connection: &mut Connection,
    client: ClientSpec<'_>,
    role: Role,
) -> Outcome {
    for step in smqp::handshake(client, role) {
        connection.request(&step).await?;
    }
    Ok(())
}

/// Makes one call to JetStream's API, and waits for its answer.
async fn jetstream(connection: &mut Connection, name: &str, call: &str, body: &str) -> Outcome {
    let request = format!(
        "SUB api.{name} 9\r\nUNSUB 9 1\r\nPUB $JS.API.{call} api.{name} {}\r\n{body}\r\n",
        body.len()
    );
    connection.outgoing.write(request.as_bytes()).await?;
    let mut answer = String::new();
    while answer.is_empty() {
        let on_event = |event: Event<'_>| {
            if let Event::Message(payload, _) = event {
                answer = String::from_utf8_lossy(payload).into();
            }
            Ok(())
        };
        connection.incoming.read(on_event).await?;
    }
    if answer.contains("\"error\"") { Err(answer.into()) } else { Ok(()) }
}

/// A durable is a consumer of a JetStream file stream that is named after the topic. A publisher
/// gets its acknowledgements on subjects under its own name.
async fn nats_handshake(
    connection: &mut Connection,
    ClientSpec { name, topic, copies, .. }: ClientSpec<'_>,
    mode: NatsMode,
    role: Role,
) -> Outcome {
    let subscribes = role == Role::Subscriber;
    connection
        .request(b"CONNECT {\"verbose\":false,\"pedantic\":false,\"echo\":false}\r\nPING\r\n")
        .await?;
    if subscribes && copies > 0 {
        let mut stream = serde_json::json!({
            "name": topic, "subjects": [topic], "storage": "file", "num_replicas": copies,
            "allow_batched": mode.is_batched,
        });
        if mode.is_async && copies == 1 {
            stream["persist_mode"] = "async".into();
        }
        let stream = stream.to_string();
        jetstream(connection, name, &format!("STREAM.CREATE.{topic}"), &stream).await?;
        let config = format!(
            r#"{{"durable_name":"{name}","deliver_subject":"{name}","ack_policy":"all","max_ack_pending":20000}}"#
        );
        jetstream(
            connection,
            name,
            &format!("CONSUMER.DURABLE.CREATE.{topic}.{name}"),
            &format!(r#"{{"stream_name":"{topic}","config":{config}}}"#),
        )
        .await?;
    }
    let subject = match role {
        Role::Subscriber if copies == 0 => topic.into(),
        Role::Subscriber => name.into(),
        Role::Publisher => format!("{name}.>"),
    };
    connection.request(format!("SUB {subject} 1\r\nPING\r\n").as_bytes()).await
}
