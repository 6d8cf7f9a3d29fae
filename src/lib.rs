pub mod message;
pub mod selector;
pub mod topic;
#[cfg(test)]
mod testing;
pub mod store;
pub mod config;
pub mod names;
pub mod proto;
