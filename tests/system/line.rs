//! A slow or long line between two processes on loopback: a TCP proxy with a bandwidth in each
//! direction, a delay, and a buffer so deep that a sender feels no back-pressure.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::harness::Node;

const READ_BYTES: usize = 64 << 10;
/// How many reads each direction of a connection buffers.
const BUFFERED_READS: usize = 4096;
/// Bytes cross in packets that each take about this long.
const PACKET_TIME: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Towards the target, and back from it. A direction's connections share its bandwidth.
    pub kbit_per_second: [u64; 2],
    /// In each direction.
    pub delay: Duration,
}

impl Shape {
    /// The same bandwidth in both directions, and no delay.
    pub fn kbit(per_second: u64) -> Self {
        Self { kbit_per_second: [per_second; 2], delay: Duration::ZERO }
    }

    pub fn delayed_ms(self, delay_ms: u64) -> Self {
        Self { delay: Duration::from_millis(delay_ms), ..self }
    }
}

struct Shared {
    shape: Mutex<Shape>,
    /// When each direction has sent all the packets that it has begun.
    free_at: [Mutex<Instant>; 2],
    carried_bytes: [AtomicU64; 2],
    is_cut: AtomicBool,
    is_dropped: AtomicBool,
    connections: Mutex<Vec<Weak<Connection>>>,
}

struct Connection {
    /// The dialler's socket and the target's.
    sockets: [TcpStream; 2],
    is_closed: AtomicBool,
}

impl Connection {
    fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }

    fn is_open(&self) -> bool {
        !self.is_closed.load(Ordering::Relaxed)
    }
}

/// Its threads end when it is dropped.
pub struct Line {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

impl Line {
    /// Listens on a free port of the target's own host, so that a certificate for the host fits.
    pub fn to(target: &str, shape: Shape) -> Self {
        let target: SocketAddr = target.parse().unwrap();
        Self::between((target.ip(), 0).into(), target, shape)
    }

    /// Leads to a router's routing listener.
    pub fn to_router(node: &Node, shape: Shape) -> Self {
        Self::to(&format!("{}:14100", node.host), shape)
    }

    /// Gives a router a connector that dials through this line.
    pub fn dialled_by(&self, mut node: Node) -> Node {
        let (host, port) = (self.address.ip(), self.address.port());
        node.connectors.push(format!(
            "<connector name='{port}' hostname='{host}' port='{port}' retry-time='1000'/>"
        ));
        node
    }

    pub fn between(address: SocketAddr, target: SocketAddr, shape: Shape) -> Self {
        assert!(address.ip().is_loopback() && target.ip().is_loopback());
        let listener = TcpListener::bind(address).unwrap();
        let shared = Arc::new(Shared {
            shape: shape.into(),
            free_at: [Instant::now().into(), Instant::now().into()],
            carried_bytes: Default::default(),
            is_cut: false.into(),
            is_dropped: false.into(),
            connections: Mutex::default(),
        });
        let line = Self { address: listener.local_addr().unwrap(), shared: shared.clone() };
        spawn(move || {
            for dialler in listener.incoming().flatten() {
                if shared.is_dropped.load(Ordering::Relaxed) {
                    return;
                }
                let Ok(target) = TcpStream::connect(target) else { continue };
                let connection =
                    Arc::new(Connection { sockets: [dialler, target], is_closed: false.into() });
                shared.connections.lock().push(Arc::downgrade(&connection));
                (0..2).for_each(|direction| carry(&shared, &connection, direction));
            }
        });
        line
    }

    pub fn reshape(&self, shape: Shape) {
        *self.shared.shape.lock() = shape;
    }

    /// Lets nothing through until [`Self::mend`], and tells neither end.
    pub fn cut(&self) {
        self.shared.is_cut.store(true, Ordering::Relaxed);
    }

    pub fn mend(&self) {
        self.shared.is_cut.store(false, Ordering::Relaxed);
    }

    /// Closes every connection and discards what is buffered.
    pub fn hang_up(&self) {
        self.shared.connections.lock().iter().filter_map(Weak::upgrade).for_each(|own| own.close());
    }

    /// How many connections have reached the target.
    pub fn connections(&self) -> usize {
        self.shared.connections.lock().len()
    }

    /// What has arrived at the target, and what has come back from it.
    pub fn carried_bytes(&self) -> [u64; 2] {
        self.shared.carried_bytes.each_ref().map(|bytes| bytes.load(Ordering::Relaxed))
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, Ordering::Relaxed);
        self.hang_up();
        // The listening thread looks at the flag only when a connection comes.
        let _ = TcpStream::connect(self.address);
    }
}

/// Starts the threads for one direction: one fills the buffer, one paces and one delays.
fn carry(shared: &Arc<Shared>, connection: &Arc<Connection>, direction: usize) {
    let (buffer, buffered) = mpsc::sync_channel::<(Instant, Vec<u8>)>(BUFFERED_READS);
    let (wire, on_wire) = mpsc::sync_channel::<(Instant, Vec<u8>)>(BUFFERED_READS);

    let own = connection.clone();
    spawn(move || {
        let mut bytes = vec![0; READ_BYTES];
        while let Ok(count @ 1..) = (&own.sockets[direction]).read(&mut bytes) {
            if buffer.send((Instant::now(), bytes[..count].to_vec())).is_err() {
                return;
            }
        }
    });

    let (line, own) = (shared.clone(), connection.clone());
    spawn(move || {
        for (read_at, bytes) in buffered {
            let mut rest = &bytes[..];
            while !rest.is_empty() && own.is_open() {
                let shape = *line.shape.lock();
                let bytes_per_second = shape.kbit_per_second[direction] as f64 * 125.0;
                let most = (bytes_per_second * PACKET_TIME.as_secs_f64()).ceil() as usize;
                let packet = rest.split_off(..most.min(rest.len())).unwrap();
                // Times follow from the schedule, so a thread that wakes late costs no bandwidth.
                let sent_at = {
                    let mut free_at = line.free_at[direction].lock();
                    *free_at = read_at.max(*free_at)
                        + Duration::from_secs_f64(packet.len() as f64 / bytes_per_second);
                    *free_at
                };
                let _ = wire.send((sent_at + shape.delay, packet.to_vec()));
                sleep(sent_at.saturating_duration_since(Instant::now()));
            }
        }
    });

    let (line, own) = (shared.clone(), connection.clone());
    spawn(move || {
        let wait_while_cut = || {
            while line.is_cut.load(Ordering::Relaxed) && own.is_open() {
                sleep(PACKET_TIME);
            }
        };
        let mut socket = &own.sockets[1 - direction];
        let _ = socket.set_nodelay(true);
        for (due, packet) in on_wire {
            sleep(due.saturating_duration_since(Instant::now()));
            wait_while_cut();
            if socket.write_all(&packet).is_err() {
                return own.close();
            }
            line.carried_bytes[direction].fetch_add(packet.len() as u64, Ordering::Relaxed);
        }
        wait_while_cut();
        let _ = socket.shutdown(Shutdown::Write);
    });
}

#[test]
fn a_line_is_no_faster_than_its_shape_and_can_be_cut_and_hung_up() {
    let target = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = Line::to(&target.local_addr().unwrap().to_string(), Shape::kbit(8));
    line.reshape(Shape::kbit(800).delayed_ms(50));
    let mut near = TcpStream::connect(line.address).unwrap();
    let (mut far, _) = target.accept().unwrap();
    let (start, mut bytes) = (Instant::now(), [0; 10_000]);
    near.write_all(&[7; 10_000]).unwrap();
    far.read_exact(&mut bytes).unwrap();
    assert!(bytes == [7; 10_000] && start.elapsed() >= Duration::from_millis(149));

    line.cut();
    far.write_all(b"x").unwrap();
    near.set_read_timeout(Some(Duration::from_millis(150))).unwrap();
    assert!(near.read(&mut bytes).is_err());
    assert_eq!((line.connections(), line.carried_bytes()[1]), (1, 0));
    line.mend();
    near.set_read_timeout(None).unwrap();
    assert_eq!(near.read(&mut bytes).unwrap(), 1);
    line.hang_up();
    assert_eq!(near.read(&mut bytes).unwrap(), 0);
}
