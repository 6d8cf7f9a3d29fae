//! A long or thin line on loopback: a TCP proxy that carries one connection.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use crate::outcome::Outcome;

#[derive(Clone, Copy)]
pub struct Line {
    pub round_trip: Duration,
    pub bytes_per_second: f64,
}

impl Line {
    /// Returns the port that leads to `target`. The threads end with the connection.
    pub fn to(self, target: u16) -> Outcome<u16> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let port = listener.local_addr()?.port();
        spawn(move || {
            let (near, far) = (listener.accept()?.0, TcpStream::connect(("127.0.0.1", target))?);
            self.carry(near.try_clone()?, far.try_clone()?)?;
            self.carry(far, near)
        });
        Ok(port)
    }

    fn carry(self, mut from: TcpStream, mut to: TcpStream) -> std::io::Result<()> {
        to.set_nodelay(true)?;
        let ((wire, on_wire), (spent, spare)) = (mpsc::channel(), mpsc::channel());
        // A packet takes at most 5 ms to send.
        let packet_bytes = (self.bytes_per_second / 200.0).min(f64::from(256 << 10)) as usize;
        spawn(move || {
            let mut free_at = Instant::now();
            loop {
                let mut packet: Vec<u8> =
                    spare.try_recv().unwrap_or_else(|_| vec![0; packet_bytes]);
                let Ok(count @ 1..) = from.read(&mut packet) else { return };
                free_at = free_at.max(Instant::now())
                    + Duration::from_secs_f64(count as f64 / self.bytes_per_second);
                let _ = wire.send((free_at + self.round_trip / 2, packet, count));
            }
        });
        spawn(move || {
            for (arrival, packet, count) in on_wire {
                sleep(arrival.saturating_duration_since(Instant::now()));
                to.write_all(&packet[..count])?;
                let _ = spent.send(packet);
            }
            to.shutdown(Shutdown::Both)
        });
        Ok(())
    }
}
