//! Compresses a link's chunks. Each direction is one DEFLATE stream, so a small message gains from those
//! before it, and none waits for a later one.

use bytes::Bytes;
use flate2::{Compress, Decompress, FlushCompress, FlushDecompress};

use crate::network::error::LinkError;
use crate::network::link::MAX_CHUNK_BYTES;
use crate::proto::link::Compression;

/// Higher levels take much longer, and gain little on JSON.
const LEVEL: u32 = 4;

/// The most that data of this size can become. zlib adds an eighth and a little more at worst.
pub const fn max_compressed_bytes(bytes: usize) -> usize {
    bytes + bytes / 4 + 64
}

pub fn is_agreed(local: Compression, remote: Compression) -> bool {
    remote != Compression::Unknown && [local, remote].contains(&Compression::Wanted)
}

pub struct Compressor(Compress);

impl Compressor {
    pub fn new() -> Self {
        Self(Compress::new(flate2::Compression::new(LEVEL), false))
    }

    pub fn compress(&mut self, data: &[u8]) -> Result<Bytes, LinkError> {
        let mut output = Vec::with_capacity(max_compressed_bytes(data.len()));
        let status = self.0.compress_vec(data, &mut output, FlushCompress::Sync);
        match status.is_ok() && output.len() < output.capacity() {
            true => Ok(output.into()),
            false => Err(LinkError::Transport("a chunk could not be compressed".into())),
        }
    }
}

pub struct Decompressor {
    stream: Decompress,
    /// One byte more than a chunk may have, to notice a chunk that has more.
    output: Box<[u8]>,
}

impl Decompressor {
    pub fn new() -> Self {
        Self { stream: Decompress::new(false), output: vec![0; MAX_CHUNK_BYTES + 1].into() }
    }

    pub fn decompress(&mut self, data: &[u8]) -> Result<Bytes, LinkError> {
        let before = (self.stream.total_in(), self.stream.total_out());
        let status = self.stream.decompress(data, &mut self.output, FlushDecompress::Sync);
        let (read, written) =
            (self.stream.total_in() - before.0, (self.stream.total_out() - before.1) as usize);
        match status.is_ok() && read == data.len() as u64 && written <= MAX_CHUNK_BYTES {
            true => Ok(Bytes::copy_from_slice(&self.output[..written])),
            false => Err(LinkError::Malformed("a chunk that cannot be decompressed")),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, RngExt, SeedableRng};

    use super::*;

    #[test]
    fn each_chunk_comes_out_whole_and_at_once() {
        let (mut compressor, mut decompressor) = (Compressor::new(), Decompressor::new());
        let mut random = StdRng::seed_from_u64(1);
        for size in [1, 2, 100, 5000, MAX_CHUNK_BYTES].repeat(8) {
            let mut data = vec![b'a'; size];
            if random.random_bool(0.5) {
                random.fill_bytes(&mut data);
            }
            let compressed = compressor.compress(&data).unwrap();
            assert!(decompressor.decompress(&compressed).unwrap() == data);
        }
    }

    #[test]
    fn garbage_and_a_chunk_that_expands_too_far_are_refused() {
        let bomb = Compressor::new().compress(&vec![0; 100 * MAX_CHUNK_BYTES]).unwrap();
        assert!(Decompressor::new().decompress(&bomb).is_err());
        assert!(Decompressor::new().decompress(&[0xff; 100]).is_err());
    }

    #[test]
    fn either_router_may_want_it_and_both_must_know_it() {
        use Compression::*;
        let pairs =
            [(Wanted, Accepted), (Accepted, Wanted), (Accepted, Accepted), (Wanted, Unknown)];
        assert_eq!(
            pairs.map(|(local, remote)| is_agreed(local, remote)),
            [true, true, false, false]
        );
    }
}
