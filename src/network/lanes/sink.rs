//! What the receiver of a lane does with its messages. The lane's root decides that.

use std::task::{Poll, Waker, ready};

use crate::broker::{Broker, Publication, Publisher};
use crate::message::{Batch, BatchBuilder, Class, Malformed, Message, OriginSeq, Seq};
use crate::names::RouterName;
use crate::network::ids::{InboundLane, Peer};
use crate::proto::link::Run;
use crate::store::{Incarnation, Mutation, Ticket};
use crate::topic::{Depositor, LaneRoot};

/// The stored high-water marks of one lane.
#[derive(Clone, PartialEq, prost::Message)]
pub struct HighWater {
    /// For each class, the sequence number that follows the highest one published so far.
    #[prost(btree_map = "uint32, uint64", tag = "1")]
    next_seq: std::collections::BTreeMap<u32, u64>,
}

enum Purpose {
    Publishing,
    /// The messages are for this router's part in a cluster.
    Cluster,
    /// This router is a hub, and keeps them in its lane with this root.
    Holding {
        destination: RouterName,
        root: String,
    },
}

pub struct Sink {
    purpose: Purpose,
    /// The root topic that the messages must have.
    root: String,
    origin: RouterName,
    publisher: Publisher,
}

impl InboundLane {
    /// The lane that frames with this root belong to. A hub's frames belong to their origin's.
    pub(super) fn of(sender: &Peer, root: &LaneRoot<'_>) -> Self {
        match &root.origin {
            Some(Depositor { router, incarnation }) => Self {
                origin: router.clone(),
                incarnation: Incarnation(*incarnation),
                root: root.root.into(),
            },
            None => Self {
                origin: sender.name.clone(),
                incarnation: sender.incarnation,
                root: root.to_string().into(),
            },
        }
    }
}

impl Sink {
    /// `is_special` says whether the root may be one of a cluster.
    pub fn new(lane: &InboundLane, root: &LaneRoot<'_>, is_special: bool, broker: &Broker) -> Self {
        let purpose = match root.deposit_for.clone() {
            Some(destination) => {
                let origin = Some(Depositor {
                    router: lane.origin.clone(),
                    incarnation: lane.incarnation.0,
                });
                Purpose::Holding {
                    destination,
                    root: LaneRoot { deposit_for: None, origin, root: root.root }.to_string(),
                }
            }
            None if is_special && LaneRoot::is_of_cluster(root.root) => Purpose::Cluster,
            None => Purpose::Publishing,
        };
        let publisher = broker.pipeline.forwarder(lane.origin.clone());
        Self { purpose, root: root.root.into(), origin: lane.origin.clone(), publisher }
    }

    /// Checks that a frame's messages belong to this lane, drops the duplicates, and raises the marks.
    /// The messages of a hub go by the numbers that they had on their origin.
    pub fn prepare(
        &self,
        runs: &[Run],
        is_from_hub: bool,
        marks: &mut HighWater,
    ) -> Result<Publication, Malformed> {
        // A batch ends where the class changes, so that the classes keep their order.
        let mut batches: Vec<(Class, BatchBuilder)> = Vec::new();
        let is_holding = matches!(self.purpose, Purpose::Holding { .. });
        let mut kept_seqs = Vec::new();
        for run in runs {
            let class =
                Class::from_code(run.class).filter(|_| !run.records.is_empty()).ok_or(Malformed)?;
            let next = marks.next_seq.entry(run.class).or_default();
            let mut seqs = (run.first_seq..u64::MAX).map(Seq);
            let mut batch = batches.pop_if(|(last, _)| *last == class).unwrap_or_default().1;
            batch.extend(&run.records, |message| {
                let is_stray = |message: &Message<'_>| {
                    // A zero byte separates the levels of a topic.
                    let in_root = message.topic_bytes().strip_prefix(self.root.as_bytes());
                    message.class != class || !matches!(in_root, Some([] | [0, ..]))
                };
                if message.is_some_and(is_stray) {
                    return Err(Malformed);
                }
                let seq = if is_from_hub {
                    message.and_then(OriginSeq::of).map(|note| note.0)
                } else {
                    seqs.next()
                };
                let seq = seq.ok_or(Malformed)?;
                let is_new = seq.0 >= *next;
                *next = seq.0.checked_add(1).ok_or(Malformed)?.max(*next);
                kept_seqs.extend((is_new && is_holding).then_some(seq));
                Ok(is_new)
            })?;
            batches.push((class, batch));
        }
        let (batches, mut seqs) =
            (batches.into_iter().map(|(_, batch)| batch.finish()), kept_seqs.into_iter());
        Ok(self.publisher.forwarded(
            batches.map(|batch| if is_holding { numbered(&batch, &mut seqs) } else { batch }),
        ))
    }

    /// Takes a publication, and returns its ticket. If the messages need the journal, `mark` is
    /// called and committed with them.
    pub fn poll_take(
        &mut self,
        publication: &Publication,
        mark: impl FnOnce() -> Mutation,
        broker: &Broker,
        waker: &Waker,
    ) -> Poll<Ticket> {
        match &self.purpose {
            Purpose::Publishing => {
                ready!(broker.cluster.poll_lanes_open(waker));
                let receipt =
                    self.publisher.poll_publish_with(publication, Some(waker), |_| vec![mark()]);
                receipt.map(|receipt| receipt.ticket)
            }
            Purpose::Cluster => {
                broker.cluster.poll_receive((&self.origin, &self.root), publication, mark(), waker)
            }
            Purpose::Holding { destination, root } => {
                ready!(broker.pipeline.poll_room_to_store(waker));
                Poll::Ready(broker.pipeline.put_into_lane(
                    destination,
                    root,
                    publication,
                    vec![mark()],
                ))
            }
        }
    }
}

/// Notes on each message the number that it had in its origin's lane.
fn numbered(batch: &Batch, seqs: impl Iterator<Item = Seq>) -> Batch {
    let mut numbered = BatchBuilder::default();
    for (message, seq) in batch.messages(0..batch.len()).zip(seqs) {
        OriginSeq(seq)
            .with_field(|note| numbered.push_with_note(&message, std::iter::empty(), note));
    }
    numbered.finish()
}
