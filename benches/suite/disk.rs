//! The disk's own rate of synced writes, from one thread.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rand::Rng;
use rustix::fs::{OFlags, fcntl_setfl};

use crate::figures::{RUNS, median, rate};
use crate::outcome::Outcome;
use crate::process::scratch;

const PAGE_BYTES: usize = 4096;
const FILE_BYTES: usize = 64 << 20;
const TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Append,
    /// Into blocks that exist, and past the page cache, as the commit log writes.
    Overwrite,
}

/// How many writes of `bytes`, rounded up to pages, are synced in a second.
pub fn syncs_per_second(bytes: usize, method: Method) -> Outcome<f64> {
    let (folder, bytes) = (scratch()?, bytes.next_multiple_of(PAGE_BYTES));
    let (file, mut buffer) =
        (File::create(folder.path().join("file"))?, vec![0; bytes + PAGE_BYTES]);
    rand::rng().fill_bytes(&mut buffer);
    let data = &buffer[buffer.as_ptr().addr().wrapping_neg() % PAGE_BYTES..][..bytes];
    let mut slots = u64::MAX;
    if method == Method::Overwrite {
        fcntl_setfl(&file, OFlags::DIRECT)?;
        slots = (FILE_BYTES / bytes).min(2048) as u64;
        (0..slots).try_for_each(|slot| file.write_all_at(data, slot * bytes as u64))?;
        file.sync_all()?;
    }
    let mut written = 0;
    let run = |_| {
        let (start, before) = (Instant::now(), written);
        while start.elapsed() < TIME {
            file.write_all_at(data, written % slots * bytes as u64)?;
            file.sync_data()?;
            written += 1;
        }
        Ok((written - before) as f64 / start.elapsed().as_secs_f64())
    };
    Ok(median((0..RUNS).map(run).collect::<Outcome<_>>()?))
}

pub fn run() -> Outcome {
    println!("| Each write | Appended | Into blocks that exist |\n|---|---|---|");
    for kib in [4, 256, 4096] {
        let show = |method| {
            let syncs = syncs_per_second(kib << 10, method)?;
            Outcome::Ok(format!(
                "{} a second, {:.0} MB/s",
                rate(syncs),
                syncs * (kib << 10) as f64 / 1e6
            ))
        };
        println!("| {kib} KiB | {} | {} |", show(Method::Append)?, show(Method::Overwrite)?);
    }
    Ok(())
}
