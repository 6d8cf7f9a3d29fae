//! The least that any broker must do: one thread that waits with epoll, reads once from a publisher,
//! and writes those bytes to its subscribers. It parses nothing and keeps nothing.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::outcome::Outcome;
use crate::wire::Role;

/// The benchmark's own program is the relay when this variable holds a port.
pub const PORT_VARIABLE: &str = "RELAY_PORT";
const GREETING_BYTES: usize = 16;
const CONNACK: [u8; 4] = [0x20, 2, 0, 0];

/// What a client sends first. A topic's subscribers must come before its publisher.
pub fn greeting(topic: &str, role: Role) -> Vec<u8> {
    format!("{}{topic:<15}", if role == Role::Publisher { 'P' } else { 'S' }).into()
}

pub fn run(port: u16) -> Outcome {
    let (listener, poller) =
        (TcpListener::bind(("127.0.0.1", port))?, epoll::create(CreateFlags::CLOEXEC)?);
    epoll::add(&poller, &listener, EventData::new_u64(u64::MAX), EventFlags::IN)?;
    let mut subscribers: HashMap<Vec<u8>, Vec<TcpStream>> = HashMap::new();
    let mut publishers: Vec<Option<(TcpStream, Vec<TcpStream>)>> = Vec::new();
    let (mut events, mut buffer) = (Vec::with_capacity(1024), vec![0; 128 << 10]);
    loop {
        epoll::wait(&poller, spare_capacity(&mut events), None)?;
        for event in events.drain(..) {
            if let Some(slot) = publishers.get_mut(event.data.u64() as usize) {
                slot.take_if(|(publisher, subscribers)| match publisher.read(&mut buffer) {
                    Ok(count @ 1..) => {
                        subscribers.iter_mut().any(|own| own.write_all(&buffer[..count]).is_err())
                    }
                    _ => true,
                });
                continue;
            }
            let (mut client, mut greeting) = (listener.accept()?.0, [0; GREETING_BYTES]);
            if client.read_exact(&mut greeting).is_err() {
                continue;
            }
            client.set_nodelay(true)?;
            client.write_all(&CONNACK)?;
            let topic = greeting[1..].to_vec();
            if greeting[0] == b'P' {
                epoll::add(
                    &poller,
                    &client,
                    EventData::new_u64(publishers.len() as u64),
                    EventFlags::IN,
                )?;
                publishers.push(Some((client, subscribers.remove(&topic).unwrap_or_default())));
            } else {
                subscribers.entry(topic).or_default().push(client);
            }
        }
    }
}
