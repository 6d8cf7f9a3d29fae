//! Publications as they wait in the store for a large transaction's commit.

use bytes::Bytes;

use super::publication::{Publication, Segment};
use super::publisher::Publisher;
use crate::broker::scheduled::ScheduledBatch;
use crate::message::{Batch, Class, Tally};
use crate::store::StoreError;

/// Small batches are joined up to this size, so that a queue gets few blocks.
const MAX_BLOCK: Tally = Tally { count: 1024, bytes: 256 << 10 };
/// How many of the latest blocks are searched for one that a batch can join.
const OPEN_BLOCKS: usize = 16;

/// Messages that are published together. The tags are part of the store's format.
#[derive(Clone, prost::Message)]
pub struct PublicationPart {
    /// Encoded batches, each of one root topic and one class.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    blocks: Vec<Bytes>,
    /// Encoded [`ScheduledBatch`]es.
    #[prost(bytes = "bytes", repeated, tag = "2")]
    scheduled: Vec<Bytes>,
}

impl PublicationPart {
    /// The size of its messages.
    pub fn bytes(&self) -> u64 {
        self.blocks.iter().chain(&self.scheduled).map(|encoded| encoded.len() as u64).sum()
    }
}

struct OpenBlock<'a> {
    root: &'a str,
    class: Class,
    count: u64,
    messages: Vec<u8>,
}

#[derive(Default)]
struct PartWriter<'a> {
    blocks: Vec<OpenBlock<'a>>,
    scheduled: Vec<Bytes>,
    size: Tally,
}

impl<'a> PartWriter<'a> {
    fn push(&mut self, Segment { class, batch, .. }: &'a Segment) {
        let (root, class, more) = (batch.get(0).topic().root(), *class, batch.tally());
        let mut latest = self.blocks.iter_mut().rev().take(OPEN_BLOCKS);
        let open =
            latest.find(|block| (block.root, block.class) == (root, class)).filter(|block| {
                block.count + more.count <= MAX_BLOCK.count
                    && block.messages.len() as u64 + more.bytes <= MAX_BLOCK.bytes
            });
        let block = match open {
            Some(block) => block,
            None => self.blocks.push_mut(OpenBlock { root, class, count: 0, messages: Vec::new() }),
        };
        block.messages.extend_from_slice(&batch.encoded(0..batch.len()));
        block.count += more.count;
        self.size += more;
    }

    fn push_scheduled(&mut self, scheduled: &ScheduledBatch) {
        self.scheduled.push(scheduled.encode());
        self.size += scheduled.batch.tally();
    }

    /// Ends the part if it has reached either measure of `size`.
    fn take_if_at(&mut self, size: Tally) -> Option<PublicationPart> {
        let is_full = self.size.count >= size.count || self.size.bytes >= size.bytes;
        let Self { blocks, scheduled, .. } = is_full.then(|| std::mem::take(self))?;
        let blocks = blocks.into_iter().map(|block| block.messages.into()).collect();
        Some(PublicationPart { blocks, scheduled })
    }
}

impl Publication {
    /// Gives `each` the messages in parts that end with the batch that reaches `full`. Messages of
    /// one root topic and class stay in order.
    pub(in crate::broker) fn encode_parts(
        &self,
        full: Tally,
        mut each: impl FnMut(PublicationPart),
    ) {
        let mut writer = PartWriter::default();
        for segment in &self.segments {
            writer.push(segment);
            writer.take_if_at(full).into_iter().for_each(&mut each);
        }
        for scheduled in &self.scheduled {
            writer.push_scheduled(scheduled);
            writer.take_if_at(full).into_iter().for_each(&mut each);
        }
        writer.take_if_at(Tally { count: 1, ..full }).into_iter().for_each(each);
    }
}

impl Publisher {
    /// Makes a publication of a part that was read from the store.
    pub(in crate::broker) fn restore(
        &self,
        part: &PublicationPart,
    ) -> Result<Publication, StoreError> {
        let decode = |block: &Bytes| Batch::decode(block, &Batch::positions_in(block)?);
        let batches: Vec<Batch> = part.blocks.iter().map(decode).collect::<Result<_, _>>()?;
        let mut publication = self.forwarded(batches);
        for encoded in &part.scheduled {
            publication
                .scheduled
                .push(ScheduledBatch::decode(encoded.clone(), self.pipeline.budget())?);
        }
        Ok(publication)
    }
}
