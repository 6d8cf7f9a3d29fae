//! Converts between the frames of `link.proto` and checked types. `decode.rs` bounds the memory
//! that decoding a frame may take.

mod decode;

use bytes::Bytes;
use prost::Message;

pub use decode::{decode_frame, decode_handshake};

use super::error::LinkError;
use super::ids::Peer;
use crate::config::RootFilter;
use crate::names::RouterName;
use crate::proto::link::{self, Frame, Routed, Router, frame, routed};
use crate::store::Incarnation;
use crate::topic::Like;

pub fn encode_frame(kind: frame::Kind) -> Bytes {
    Frame { kind: Some(kind) }.encode_to_vec().into()
}

impl Peer {
    pub(super) fn to_wire(&self) -> Router {
        Router { name: self.name.to_string(), incarnation: self.incarnation.0, run: self.run }
    }

    pub(super) fn from_wire(router: Option<&Router>) -> Result<Self, LinkError> {
        let router = router.ok_or(LinkError::Malformed("a frame that names no router"))?;
        Ok(Self {
            name: router_name(&router.name)?,
            incarnation: Incarnation(router.incarnation),
            run: router.run,
        })
    }
}

pub fn router_name(name: &str) -> Result<RouterName, LinkError> {
    RouterName::new(name).map_err(|_| LinkError::Malformed("a bad router name"))
}

/// The reverse of the path that a frame came by. An answer can take it even if this router has no
/// route to the frame's origin.
#[derive(Clone, Debug)]
pub struct ReturnPath {
    pub peer: Peer,
    pub path: Vec<RouterName>,
}

pub fn return_path(routed: &Routed) -> Result<ReturnPath, LinkError> {
    let peer = Peer::from_wire(routed.origin.as_ref())?;
    let relays = routed.path.iter().rev().skip(1).map(|name| router_name(name));
    Ok(ReturnPath { path: relays.chain([Ok(peer.name.clone())]).collect::<Result<_, _>>()?, peer })
}

/// Wraps `kind` for its way along `path`.
pub fn envelope(from: &Peer, to: &Peer, path: &[RouterName], kind: routed::Kind) -> Routed {
    Routed {
        origin: Some(from.to_wire()),
        path: path.iter().map(RouterName::to_string).collect(),
        destination_run: to.run,
        kind: Some(kind),
    }
}

pub fn filter_to_wire(filter: &RootFilter) -> link::RootFilter {
    link::RootFilter {
        include: filter.include,
        roots: filter.roots.iter().map(Like::to_string).collect(),
    }
}

pub fn filter_from_wire(filter: Option<link::RootFilter>) -> Result<RootFilter, LinkError> {
    let filter = filter.unwrap_or_default();
    let roots = filter.roots.iter().map(|root| Like::new(root)).collect::<Result<_, _>>();
    Ok(RootFilter {
        include: filter.include,
        roots: roots.map_err(|_| LinkError::Malformed("a bad filter"))?,
    })
}
