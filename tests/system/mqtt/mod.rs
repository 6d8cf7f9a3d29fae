//! MQTT, with real clients and with packets written by hand.

mod bridges;
mod clients;
pub mod clocks;
mod crashes;
mod delayed;
mod frozen;
mod memory;
mod network;
mod order;
mod packets;
mod proxies;
pub mod raw;
mod rules;
mod settings;
pub mod stream;
mod sys_topics;
