//! Lets the fuzz targets find a prebuilt RocksDB.

fn main() {
    if let Ok(folder) = std::env::var("ROCKSDB_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
    }
}
