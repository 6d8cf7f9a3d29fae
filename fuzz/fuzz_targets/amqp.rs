//! Any frames from an AMQP client whose links are attached, into a broker and back out.

#![no_main]

use std::sync::{Arc, LazyLock};
use std::task::Waker;
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use martlet::broker::Broker;
use martlet::config::Config;
use martlet::message::{Millis, Now};
use martlet::protocol::StateMachine;
use martlet::protocol::amqp::codec::{AMQP_HEADER, Value, Writer, code, frame, write_frame};
use martlet::protocol::amqp::{Connection, ConnectionSettings};
use martlet::store::{Incarnation, MemoryEngine, Store, StoreError};

static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| {
    let xml = b"<swiftlet name='sys$queuemanager'><queues><queue name='q' max-deliveries='2'/></queues></swiftlet>";
    Arc::new(Config::parse(xml, &|_| None).unwrap().0)
});

/// Opens a session with four links, in the order of their handles: a sender to the queue, a
/// coordinator, and receivers from the queue and from `routerdlq`.
fn handshake() -> Vec<u8> {
    let mut out = AMQP_HEADER.to_vec();
    write_frame(&mut out, 0, code::OPEN, |fields| _ = fields.text("c").null().uint(512), &[]);
    write_frame(&mut out, 0, code::BEGIN, |fields| _ = fields.null().uint(0).uint(9).uint(9), &[]);
    for (handle, (kind, address)) in (0..).zip([
        (code::TARGET, "q"),
        (code::COORDINATOR, ""),
        (code::SOURCE, "q"),
        (code::SOURCE, "routerdlq"),
    ]) {
        let attach = |fields: &mut Writer<'_>| {
            fields.text("l").uint(handle).bool(kind == code::SOURCE).null().null();
            (kind != code::SOURCE).then(|| fields.null());
            fields.list(kind, |fields| _ = fields.text(address));
        };
        write_frame(&mut out, 0, code::ATTACH, attach, &[]);
        write_frame(
            &mut out,
            0,
            code::FLOW,
            |fields| _ = fields.uint(0).uint(9).uint(0).uint(9).uint(handle).uint(0).uint(5),
            &[],
        );
    }
    out
}

/// Makes a frame from one turn of the input. `choice` decides whether `bytes` are a message for a
/// link, or a performative's list of fields.
fn turn(id: u32, choice: u8, bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    match choice % 16 {
        handle @ 0..=1 => write_frame(
            &mut out,
            0,
            code::TRANSFER,
            |fields| _ = fields.uint(handle.into()).uint(id),
            &[bytes],
        ),
        kind => {
            let list =
                [0, 0x53, 0x0e + kind, 0xc0, (bytes.len() as u8).wrapping_add(1), choice / 16];
            out = [&(14 + bytes.len() as u32).to_be_bytes()[..], &[2, 0, 0, 0], &list, bytes]
                .concat();
        }
    }
    out
}

// 0xfe separates turns. All that the router sends must be well formed.
fuzz_target!(|data: &[u8]| {
    let mut now = Now::at(Millis(1000));
    let store = Arc::new(
        Store::open(Arc::new(MemoryEngine::default()), "router", Incarnation(1), now.wall).unwrap(),
    );
    let broker = Broker::open(store.clone(), CONFIG.clone()).unwrap();
    let settings = ConnectionSettings {
        caller: Default::default(),
        sasl: true,
        template: Default::default(),
        listener_is_full: false,
    };
    let (mut client, mut sent) =
        (Connection::new(broker.clients.clone(), settings, now.uptime), Vec::new());
    let turns = (0..)
        .zip(data.split(|byte| *byte == 0xfe).filter_map(<[u8]>::split_first))
        .map(|(id, (choice, bytes))| turn(id, *choice, bytes));
    for bytes in std::iter::once(handshake()).chain(turns) {
        client.input().into_iter().for_each(|input| input.extend(&bytes));
        for _ in 0..3 {
            client.advance(now, Waker::noop());
            sent.extend(client.unsent());
            client.note_sent(client.unsent().len(), now.uptime);
            store.commit_staged();
        }
        now = now + Duration::from_millis(100);
        broker.upkeep(now).unwrap();
    }
    let mut rest = &sent[AMQP_HEADER.len()..];
    while let Some(whole) = frame(rest, 512).unwrap() {
        whole.performative.into_iter().try_for_each(|(_, fields)| Value::check(fields)).unwrap();
        rest = &rest[whole.size..];
    }
    assert_eq!(store.journal().failure(), None);
    drop(client);
    store.journal().fail(StoreError::Closed);
});
