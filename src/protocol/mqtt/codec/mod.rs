//! MQTT 3.1, 3.1.1 and 5 on the wire, as a server reads and writes them. A decoded packet borrows
//! its bytes from the input, so reading copies nothing.
//!
//! `decode` and `encode` translate the types in `packet`. They are built from `properties` and from
//! the data types in `primitives`. `fault` has the reason codes.

mod decode;
mod encode;
mod fault;
mod packet;
mod primitives;
mod properties;
#[cfg(test)]
mod tests;

pub use decode::{Frame, decode, frame};
pub use encode::{
    Connack, connack_size, suback_size, write_ack, write_connack, write_disconnect, write_pingresp,
    write_publish, write_publish_header, write_suback, write_unsuback,
};
pub use fault::{Fault, code};
pub use packet::{Ack, Connect, Filter, Packet, Publish, Version};
pub use primitives::text;
pub use properties::{Properties, PropertyWriter, property};
