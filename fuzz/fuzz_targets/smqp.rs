//! Any requests from an SMQP client that has sessions and consumers, into a broker and back out.

#![no_main]

use std::sync::{Arc, LazyLock};
use std::task::Waker;
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use martlet::broker::Broker;
use martlet::config::Config;
use martlet::message::{Millis, Now};
use martlet::protocol::StateMachine;
use martlet::protocol::smqp::{Connection, ConnectionSettings};
use martlet::store::{Incarnation, MemoryEngine, Store, StoreError};

static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| {
    let xml = b"<swiftlet name='sys$queuemanager'><queues><queue name='q' max-deliveries='2'/></queues></swiftlet>";
    Arc::new(Config::parse(xml, &|_| None).unwrap().0)
});

fn request(class: u8, session: u8, fields: &[u8]) -> Vec<u8> {
    let size = (25 + fields.len() as u32).to_be_bytes();
    [&size[..], &[0, 0, 0, class, 0, 0, 0, session], &[0; 16], &[1], fields].concat()
}

/// Logs in, and opens a plain and a transacted session. Each consumes from the queue.
fn handshake() -> Vec<u8> {
    let mut out =
        [request(0, 0, &750i32.to_be_bytes()), request(146, 0, &[0; 2]), request(107, 0, &[0; 4])]
            .concat();
    for session in [1, 2] {
        out.extend(request(129, 0, &[[session - 1].as_slice(), &[0; 12]].concat()));
        out.extend(request(121, session, b"\0\0\x01q\0"));
        out.extend(request(164, session, &[[0; 15].as_slice(), &[3], &[0; 4]].concat()));
    }
    out
}

/// Makes bytes for the router from one turn of the input: as they are, as a request's fields, or as
/// the rest of a message for the queue.
fn turn(choice: u8, bytes: &[u8]) -> Vec<u8> {
    match choice {
        0 => bytes.into(),
        1..=6 => {
            let head =
                [&[0, 0, 0, 0, 1, 0, 0, 0, choice - 1][..], &[0; 35], b"\x01\0\0\x01q"].concat();
            request(154, 1, &[&head, bytes, &[0]].concat())
        }
        _ => request(100 + choice % 83, 1 + choice / 128, bytes),
    }
}

// 0xfe separates turns. The router must send only whole frames.
fuzz_target!(|data: &[u8]| {
    let mut now = Now::at(Millis(1000));
    let store = Arc::new(
        Store::open(Arc::new(MemoryEngine::default()), "router", Incarnation(1), now.wall).unwrap(),
    );
    let broker = Broker::open(store.clone(), CONFIG.clone()).unwrap();
    let settings = ConnectionSettings {
        caller: Default::default(),
        options: Default::default(),
        listener_is_full: false,
    };
    let (mut client, mut sent) =
        (Connection::new(broker.clients.clone(), settings, now.uptime), Vec::new());
    let turns = data.split(|byte| *byte == 0xfe).filter_map(<[u8]>::split_first);
    for bytes in
        std::iter::once(handshake()).chain(turns.map(|(choice, bytes)| turn(*choice, bytes)))
    {
        client.input().into_iter().for_each(|input| input.extend(&bytes));
        for _ in 0..6 {
            client.advance(now, Waker::noop());
            sent.extend(client.unsent());
            client.note_sent(client.unsent().len(), now.uptime);
            store.commit_staged();
        }
        now = now + Duration::from_millis(100);
        broker.upkeep(now).unwrap();
    }
    let mut rest = &sent[..];
    while let Some((size, frame)) = rest.split_first_chunk() {
        rest = &frame[u32::from_be_bytes(*size) as usize..];
    }
    assert!(rest.is_empty());
    assert_eq!(store.journal().failure(), None);
    drop(client);
    store.journal().fail(StoreError::Closed);
});
