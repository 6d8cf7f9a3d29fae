//! Generates the messages and the client stub of the gRPC API, and the descriptors for reflection.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../proto/martlet/v1");
    let api = protox::compile(["martlet/v1/broker.proto"], ["../proto"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("martlet.v1.bin"), api.encode_to_vec())?;
    tonic_prost_build::configure().bytes(".").build_server(false).compile_fds(api)?;
    Ok(())
}
