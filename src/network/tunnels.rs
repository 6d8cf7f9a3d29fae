//! Streams of bytes between any two routers, over the links. Remote administration runs TLS inside
//! them, so a tunnel itself proves nothing about who is at its other end.
//!
//! A tunnel keeps the path that it was opened on. If a frame is lost, the tunnel ends with an error,
//! as a broken TCP connection would.

use std::collections::{BTreeMap, VecDeque};
use std::task::{Poll, Waker};

use bytes::{Bytes, BytesMut};

use super::ids::Route;
use super::neighbours::Neighbours;
use super::wire::ReturnPath;
use crate::names::RouterName;
use crate::proto::link::{TunnelData, routed};

/// How much a sender may be ahead of the reader.
const WINDOW_BYTES: u64 = 256 << 10;
const MAX_FRAME_BYTES: usize = 16 << 10;
/// How many tunnels other routers may have open to this one.
const MAX_ACCEPTED: usize = 128;
const KEEP_ALIVE_TICKS: u32 = 10;
const SILENT_TICKS: u32 = 60;
const MAX_REASON_BYTES: usize = 500;

/// Why a tunnel carries no more bytes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TunnelError {
    #[error("the other router has closed the connection")]
    Closed,
    #[error("there is no route to it")]
    NoRoute,
    #[error("a link on the way has failed")]
    FrameLost,
    #[error("nothing has come for 30 seconds; it or a router on the way may be too old for this")]
    Silent,
    #[error("it says: {}", .0.escape_debug())]
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TunnelId {
    /// The router at the other end, by its own word.
    pub router: RouterName,
    number: u64,
    is_opened_here: bool,
}

struct Tunnel {
    way: ReturnPath,
    sent: u64,
    /// How much of that the other end has read.
    delivered: u64,
    unread: BytesMut,
    consumed: u64,
    /// The value of `consumed` that the other end was last told.
    reported: u64,
    end: Option<TunnelError>,
    ticks_since_sent: u32,
    silent_ticks: u32,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Tunnel {
    fn new(way: ReturnPath) -> Self {
        Self {
            way,
            sent: 0,
            delivered: 0,
            unread: BytesMut::new(),
            consumed: 0,
            reported: 0,
            end: None,
            ticks_since_sent: 0,
            silent_ticks: 0,
            reader: None,
            writer: None,
        }
    }

    fn send(&mut self, id: &TunnelId, data: Bytes, end: Option<String>, links: &mut Neighbours) {
        let (offset, consumed) = (self.sent, self.consumed);
        self.sent += data.len() as u64;
        (self.reported, self.ticks_since_sent) = (consumed, 0);
        let frame = TunnelData {
            id: id.number,
            is_from_opener: id.is_opened_here,
            offset,
            data,
            consumed,
            end,
        };
        links.send(&self.way.peer, &self.way.path, routed::Kind::Tunnel(frame));
    }

    fn wake(&mut self) {
        [self.reader.take(), self.writer.take()].into_iter().flatten().for_each(Waker::wake);
    }

    /// Ends the tunnel, and tells the other end.
    fn fail(&mut self, id: &TunnelId, error: TunnelError, links: &mut Neighbours) {
        if self.end.is_none() {
            self.send(id, Bytes::new(), Some(error.to_string()), links);
            self.end = Some(error);
            self.wake();
        }
    }

    fn receive(&mut self, id: &TunnelId, frame: TunnelData, links: &mut Neighbours) {
        let unread = self.unread.len() as u64;
        if self.end.is_some() {
            return;
        } else if let Some(reason) = frame.end.as_ref().filter(|reason| !reason.is_empty()) {
            self.end = Some(TunnelError::Refused(
                reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into(),
            ));
        } else if frame.offset != self.consumed + unread
            || unread + frame.data.len() as u64 > WINDOW_BYTES
        {
            self.fail(id, TunnelError::FrameLost, links);
        } else {
            self.unread.extend_from_slice(&frame.data);
            self.delivered = frame.consumed.clamp(self.delivered, self.sent);
            (self.end, self.silent_ticks) = (frame.end.map(|_| TunnelError::Closed), 0);
        }
        self.wake();
    }
}

/// All tunnels that begin or end at this router. Each stays until [`Self::close`] is called for it.
#[derive(Default)]
pub struct Tunnels {
    open: BTreeMap<TunnelId, Tunnel>,
    /// How many of those other routers have opened.
    accepted: usize,
    arrivals: VecDeque<TunnelId>,
    acceptor: Option<Waker>,
}

impl Tunnels {
    /// The other router learns of the tunnel with its first bytes. `number` must be random.
    pub fn open(&mut self, route: &Route, number: u64) -> TunnelId {
        let id = TunnelId { router: route.peer.name.clone(), number, is_opened_here: true };
        let way = ReturnPath { peer: route.peer.clone(), path: route.path.clone() };
        self.open.insert(id.clone(), Tunnel::new(way));
        id
    }

    /// The next tunnel that another router has opened.
    pub fn poll_accept(&mut self, waker: &Waker) -> Poll<TunnelId> {
        self.acceptor = Some(waker.clone());
        self.arrivals.pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    pub fn receive(&mut self, way: ReturnPath, frame: TunnelData, links: &mut Neighbours) {
        let router = way.peer.name.clone();
        let id = TunnelId { router, number: frame.id, is_opened_here: !frame.is_from_opener };
        if let Some(tunnel) = self.open.get_mut(&id) {
            return tunnel.receive(&id, frame, links);
        } else if frame.end.is_some() {
            return;
        }
        let mut tunnel = Tunnel::new(way);
        if id.is_opened_here || frame.offset > 0 {
            tunnel.fail(&id, TunnelError::FrameLost, links);
        } else if self.accepted >= MAX_ACCEPTED {
            let reason = format!("it is serving {MAX_ACCEPTED} remote requests already");
            tunnel.send(&id, Bytes::new(), Some(reason), links);
        } else {
            tunnel.receive(&id, frame, links);
            self.accepted += 1;
            self.arrivals.push_back(id.clone());
            self.open.insert(id, tunnel);
            self.acceptor.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Up to `max_bytes` of what has arrived, and at least one byte.
    pub fn poll_read(
        &mut self,
        id: &TunnelId,
        max_bytes: usize,
        links: &mut Neighbours,
        waker: &Waker,
    ) -> Poll<Result<BytesMut, TunnelError>> {
        let tunnel = self.open.get_mut(id).ok_or(TunnelError::Closed)?;
        if tunnel.unread.is_empty() {
            tunnel.reader = Some(waker.clone());
            return tunnel.end.clone().map_or(Poll::Pending, |end| Poll::Ready(Err(end)));
        }
        let data = tunnel.unread.split_to(max_bytes.min(tunnel.unread.len()));
        tunnel.consumed += data.len() as u64;
        if tunnel.end.is_none() && tunnel.consumed - tunnel.reported >= WINDOW_BYTES / 4 {
            tunnel.send(id, Bytes::new(), None, links);
        }
        Poll::Ready(Ok(data))
    }

    /// Sends the start of `data`, and returns how many bytes that was.
    pub fn poll_write(
        &mut self,
        id: &TunnelId,
        data: &[u8],
        links: &mut Neighbours,
        waker: &Waker,
    ) -> Poll<Result<usize, TunnelError>> {
        let tunnel = self.open.get_mut(id).ok_or(TunnelError::Closed)?;
        let room = (WINDOW_BYTES - (tunnel.sent - tunnel.delivered)) as usize;
        if let Some(end) = &tunnel.end {
            return Poll::Ready(Err(end.clone()));
        } else if room == 0 {
            tunnel.writer = Some(waker.clone());
            return Poll::Pending;
        }
        let count = data.len().min(room).min(MAX_FRAME_BYTES);
        tunnel.send(id, Bytes::copy_from_slice(&data[..count]), None, links);
        Poll::Ready(Ok(count))
    }

    /// `reason` is empty for an orderly end, after which the other router still reads all that was
    /// sent.
    pub fn close(&mut self, id: &TunnelId, reason: String, links: &mut Neighbours) {
        let Some(mut tunnel) = self.open.remove(id) else { return };
        self.accepted -= usize::from(!id.is_opened_here);
        if tunnel.end.is_none() {
            tunnel.send(id, Bytes::new(), Some(reason), links);
        }
    }

    /// Ends the tunnels that this router has opened along a path that it no longer uses.
    pub fn follow_routes(&mut self, routes: &BTreeMap<RouterName, Route>, links: &mut Neighbours) {
        for (id, tunnel) in self.open.iter_mut().filter(|(id, _)| id.is_opened_here) {
            match routes.get(&id.router) {
                None => tunnel.fail(id, TunnelError::NoRoute, links),
                Some(route)
                    if (&route.peer, &route.path) != (&tunnel.way.peer, &tunnel.way.path) =>
                {
                    tunnel.fail(id, TunnelError::FrameLost, links)
                }
                Some(_) => {}
            }
        }
    }

    pub fn tick(&mut self, links: &mut Neighbours) {
        for (id, tunnel) in self.open.iter_mut().filter(|(_, tunnel)| tunnel.end.is_none()) {
            tunnel.ticks_since_sent += 1;
            tunnel.silent_ticks += 1;
            if tunnel.silent_ticks > SILENT_TICKS {
                tunnel.fail(id, TunnelError::Silent, links);
            } else if tunnel.ticks_since_sent >= KEEP_ALIVE_TICKS {
                tunnel.send(id, Bytes::new(), None, links);
            }
        }
    }
}
