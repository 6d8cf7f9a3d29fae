//! Generates the gRPC code that only a router needs, and lets binaries find a prebuilt RocksDB.
//! `client/build.rs` generates the messages and the client stub of the public API.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use tonic_prost_build::configure;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    if let (Ok(folder), Err(_)) = (env::var("ROCKSDB_LIB_DIR"), env::var("ROCKSDB_STATIC")) {
        // The first path is where `make install` puts the libraries.
        println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN/../lib/martlet:{folder}");
    }

    // The public API's server has its own codec, because it reads published messages in place.
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::create_dir_all(out.join("server"))?;
    configure()
        .out_dir(out.join("server"))
        .build_client(false)
        .extern_path(".martlet.v1", "crate::proto::v1")
        .extern_path(".martlet.v1.PublishRequest", "crate::protocol::grpc::codec::PublishRequest")
        .codec_path("crate::protocol::grpc::codec::ServerCodec")
        .compile_fds(protox::compile(["martlet/v1/broker.proto"], ["proto"])?)?;

    let internal = || configure().bytes(".").btree_map(".");
    internal()
        .boxed(".martlet.link.v1.Announcement.cluster")
        // Nearly every frame is of the large kind, so a box would only cost an allocation.
        .enum_attribute(".martlet.link.v1.Frame.kind", "#[allow(clippy::large_enum_variant)]")
        .compile_fds(protox::compile(["martlet/link/v1/link.proto"], ["proto"])?)?;
    internal()
        .codec_path("crate::replica::BoundedCodec")
        .compile_fds(protox::compile(["martlet/replica/v1/replica.proto"], ["proto"])?)?;
    Ok(())
}
