//! The code generated from `proto/`. Only [`v1`], the client API, is stable.

pub use martlet_client::proto::v1;

/// The messages on a link between two routers.
pub mod link {
    tonic::include_proto!("martlet.link.v1");
}

/// The messages between the instances of one router, and their stored records of each other.
pub mod replica {
    tonic::include_proto!("martlet.replica.v1");
}
