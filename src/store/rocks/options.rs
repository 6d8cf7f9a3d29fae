//! How RocksDB is tuned, and which column family holds which key.
//!
//! Blocks have a column family of their own, so that compacting the small, busy records does not
//! rewrite message bodies. An instance's Raft log has one too, since most of the log is deleted
//! before it is flushed.

use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamilyDescriptor, DBCompressionType, DBRecoveryMode, Options,
};

use crate::store::error::StoreError;
use crate::store::key::{Key, Space};

pub const MIB: usize = 1024 * 1024;
pub const BLOCKS: &str = "blocks";
pub const RECORDS: &str = "default";
/// The column family of the Raft log. It is not RocksDB's write-ahead log.
pub const LOG: &str = "log";
/// RocksDB starts a new manifest when the old one is larger than this and mostly outdated. By
/// default a manifest grows to 1 GiB, all of which a start reads.
pub const MANIFEST_BYTES: usize = MIB / 4;

/// Whether opening a database may create it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OpenMode {
    Create,
    Existing,
}

pub fn families() -> Result<[ColumnFamilyDescriptor; 3], StoreError> {
    let cache = Cache::new_lru_cache(16 * MIB);
    // Tables last for seconds, and the cache would fill with parts of deleted ones. At this value
    // RocksDB evicts all of those parts.
    let base = Options::default().get_options_from_string("uncache_aggressiveness=10000")?;
    let family = |write_buffer_bytes, table: &mut BlockBasedOptions| {
        table.set_block_cache(&cache);
        // Indexes grow with the backlog, so they are split up and share the cache.
        table.set_index_type(rocksdb::BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_cache_index_and_filter_blocks(true);
        let mut options = base.clone();
        options.set_block_based_table_factory(table);
        options.set_write_buffer_size(write_buffer_bytes);
        options.set_max_write_buffer_number(3);
        options.set_compression_type(DBCompressionType::Lz4);
        options
    };
    let mut records = family(8 * MIB, &mut BlockBasedOptions::default());
    records.add_compact_on_deletion_collector_factory(10_000, 5_000, 0.5);
    let mut table = BlockBasedOptions::default();
    table.set_block_size(32 * 1024);
    let blocks = family(32 * MIB, &mut table);
    let mut log = family(32 * MIB, &mut table);
    log.set_compression_type(DBCompressionType::None);
    // An instance fills these buffers as well as the others. A third would take its memory past
    // 256 MiB whenever the disk is slow.
    log.set_max_write_buffer_number(2);
    Ok([(RECORDS, records), (BLOCKS, blocks), (LOG, log)]
        .map(|(name, options)| ColumnFamilyDescriptor::new(name, options)))
}

pub fn family_name(key: &Key) -> &'static str {
    match key {
        _ if key.is_in(Space::Block) => BLOCKS,
        _ if key.is_instance_local() => LOG,
        _ => RECORDS,
    }
}

/// How many tables one store keeps open: an eighth of the process's descriptors, within bounds.
pub fn max_open_tables() -> u64 {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    (limit.unwrap_or(u64::MAX) / 8).clamp(64, 512)
}

pub fn database_options(mode: OpenMode) -> Result<Options, StoreError> {
    let create = mode == OpenMode::Create;
    // RocksDB would reserve 40 MiB for its log and its manifest, however little the store holds.
    let mut options = Options::default().get_options_from_string("allow_fallocate=false")?;
    options.create_if_missing(create);
    options.create_missing_column_families(create);
    // The default mode stops quietly at the first damaged record and drops all that follows.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_track_and_verify_wals_in_manifest(true);
    options.set_max_manifest_file_size(MANIFEST_BYTES);
    options.set_max_total_wal_size(96 * MIB as u64);
    options.set_max_open_files(max_open_tables() as i32);
    options.set_keep_log_file_num(3);
    options.set_max_log_file_size(4 * MIB);
    Ok(options)
}
