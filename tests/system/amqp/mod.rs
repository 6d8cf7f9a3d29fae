//! AMQP 1.0, with `fe2o3-amqp`, with Qpid Proton, and frame by frame.

mod annotations;
mod backlogs;
mod duplicates;
mod frames;
mod large_transactions;
mod messaging;
mod proton;
pub mod raw;
mod rollbacks;
mod transactions;

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::delivery::Delivery;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::messaging::{AmqpValue, Body, Header, Message, Source};
use fe2o3_amqp::types::primitives::{Symbol, Value};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};

use crate::harness::{Node, PATIENCE};

type Received = Delivery<Body<Value>>;

struct Client {
    session: SessionHandle<()>,
    connection: ConnectionHandle<()>,
}

fn url(node: &Node) -> String {
    format!("amqp://{}:15672", node.host)
}

impl Client {
    async fn of(node: &Node, container: &str) -> Self {
        let mut connection = Connection::open(container, url(node).as_str()).await.unwrap();
        Self { session: Session::begin(&mut connection).await.unwrap(), connection }
    }

    async fn sender(&mut self, address: &str) -> Sender {
        Sender::attach(&mut self.session, format!("to {address}"), address).await.unwrap()
    }

    async fn receiver(&mut self, name: &str, source: impl Into<Source>) -> Receiver {
        Receiver::builder().name(name).source(source).attach(&mut self.session).await.unwrap()
    }

    async fn close(mut self) {
        self.session.end().await.unwrap();
        self.connection.close().await.unwrap();
    }
}

fn source(address: &str, capabilities: &[&str]) -> Source {
    Source::builder()
        .address(address)
        .capabilities(Vec::from_iter(capabilities.iter().map(|own| Symbol::from(*own))))
        .build()
}

fn durable(text: impl ToString) -> Message<AmqpValue<String>> {
    Message::builder()
        .header(Header { durable: true, ..Header::default() })
        .value(text.to_string())
        .build()
}

async fn next(receiver: &mut Receiver) -> Received {
    tokio::time::timeout(PATIENCE, receiver.recv()).await.expect("no message came").unwrap()
}

fn text_of(delivery: &Received) -> String {
    match delivery.body() {
        Body::Value(AmqpValue(Value::String(text))) => text.clone(),
        Body::Data(sections) => {
            sections.iter().map(|data| String::from_utf8_lossy(&data.0)).collect()
        }
        other => panic!("{other:?}"),
    }
}

fn count_of(delivery: &Received) -> u32 {
    delivery.message().header.as_ref().unwrap().delivery_count
}

async fn accept_next(receiver: &mut Receiver) -> String {
    let delivery = next(receiver).await;
    receiver.accept(&delivery).await.unwrap();
    text_of(&delivery)
}
