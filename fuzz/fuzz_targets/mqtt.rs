//! Any bytes from two MQTT clients, through the codec and the connection into a broker.

#![no_main]

use std::sync::{Arc, LazyLock};
use std::task::Waker;
use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use martlet::broker::Broker;
use martlet::config::Config;
use martlet::message::{Millis, Now};
use martlet::protocol::StateMachine;
use martlet::protocol::mqtt::{Connection, ConnectionLimits};
use martlet::store::{Incarnation, MemoryEngine, Store, StoreError};

/// The CONNECT packets to choose from: MQTT 3.1.1, MQTT 5 with a session that is kept, and MQTT 5
/// with a clean start. With the fourth, the input has to supply the packet.
const CONNECTS: [&[u8]; 4] = [
    b"\x10\x0d\x00\x04MQTT\x04\x00\x00\x00\x00\x01a",
    b"\x10\x13\x00\x04MQTT\x05\x00\x00\x00\x05\x11\x00\x00\x00\x02\x00\x01a",
    b"\x10\x11\x00\x04MQTT\x05\x02\x00\x01\x03\x22\x00\x02\x00\x01b",
    b"",
];

static CONFIG: LazyLock<Arc<Config>> =
    LazyLock::new(|| Arc::new(Config::parse(b"<router/>", &|_| None).unwrap().0));

// 0xfe separates turns. A turn's first byte picks the client, and may connect it anew.
fuzz_target!(|data: &[u8]| {
    let mut now = Now::at(Millis(1000));
    let store = Arc::new(
        Store::open(Arc::new(MemoryEngine::default()), "router", Incarnation(1), now.wall).unwrap(),
    );
    let broker = Broker::open(store.clone(), CONFIG.clone()).unwrap();
    let mut clients: [Option<Connection>; 2] = [None, None];
    for (choice, bytes) in data.split(|byte| *byte == 0xfe).filter_map(<[u8]>::split_first) {
        let slot = &mut clients[usize::from(choice & 1)];
        let connect = if slot.is_none() || choice & 2 != 0 {
            CONNECTS[usize::from(choice >> 2 & 3)]
        } else {
            b""
        };
        slot.take_if(|_| choice & 2 != 0);
        let client = slot.get_or_insert_with(|| {
            Connection::new(
                broker.clients.clone(),
                Default::default(),
                ConnectionLimits {
                    max_packet_bytes: 1000,
                    max_keep_alive_seconds: None,
                    listener_is_full: false,
                },
                now.uptime,
            )
        });
        client.input().into_iter().for_each(|input| input.extend([connect, bytes].concat()));
        for _ in 0..3 {
            for client in clients.iter_mut().flatten() {
                client.advance(now, Waker::noop());
                client.note_sent(client.unsent().len(), now.uptime);
            }
            store.commit_staged();
        }
        now = now + Duration::from_millis(u64::from(choice >> 4) * 200);
        broker.upkeep(now).unwrap();
    }
    assert_eq!(store.journal().failure(), None);
    drop(clients);
    store.journal().fail(StoreError::Closed);
});
