//! Tests of whole routers, nearly all of them real processes on loopback. They are one binary,
//! because each binary takes long to link.

mod bad_input;
mod commands;
mod crashes;
mod grpc;
mod harness;
mod links;
mod syncing;
