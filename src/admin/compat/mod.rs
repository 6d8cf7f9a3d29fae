//! The administrative interfaces of other brokers, so that their scripts and tools work here. Each
//! translates to the same catalog, queues and subscriptions that the REST API works on.

pub mod amlen;
pub mod ibm;
