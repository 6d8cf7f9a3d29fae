//! AMQP's types and frames. Values are read in place and only as deep as they are asked for, so no
//! declared size or count allocates anything.
//!
//! `value` reads types and `writer` writes them. `frame` puts a header around them, [`code`] has the
//! descriptors, and `fault` has the errors.

pub mod code;
mod fault;
mod frame;
#[cfg(test)]
mod tests;
mod value;
mod writer;

pub use fault::{Fault, condition};
pub use frame::{
    AMQP_HEADER, Frame, SASL_HEADER, frame, write_frame, write_performative, write_sasl_frame,
};
pub use value::{Items, MAX_DEPTH, Malformed, Value};
pub use writer::Writer;
