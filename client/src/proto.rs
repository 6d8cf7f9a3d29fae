//! The code generated from `proto/martlet/v1/broker.proto`.

/// The messages and the client stub of the gRPC API, for programs that drive its streams themselves.
#[allow(missing_docs, reason = "generated code has only the comments of the .proto file")]
pub mod v1 {
    tonic::include_proto!("martlet.v1");

    /// The API as an encoded `FileDescriptorSet`, which a router serves by gRPC reflection.
    pub const FILE_DESCRIPTOR_SET: &[u8] = tonic::include_file_descriptor_set!("martlet.v1");
}
