//! Returns freed memory to the system. RocksDB uses glibc's allocator, which otherwise keeps all the memory that a
//! burst has used, unless it happens to lie at the end of the heap.

use std::time::Duration;

const TRIM_INTERVAL: Duration = Duration::from_secs(10);

/// Trims the heap at intervals, until the future is dropped.
pub async fn trim_heap_periodically() {
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        let _ = tokio::task::spawn_blocking(trim_heap).await;
    }
}

fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "the standard library has no way to trim the heap")]
    // SAFETY: `malloc_trim` takes no pointer, and glibc allows it from any thread at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}
