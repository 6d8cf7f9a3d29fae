//! The history of a run, and the rules that it must obey.

use std::collections::{BTreeMap, BTreeSet};

use martlet::message::{BatchBuilder, Class, Seq};
use martlet::proto::link::{Frame, frame, routed};
use martlet::store::QueueId;
use martlet::topic::LaneRoot;

use crate::plan::{Plan, Shape, matches};

/// One published message. Its id is its index in the history, and its body starts with that id.
pub struct Published {
    pub origin: usize,
    pub topic: String,
    pub class: Class,
    pub padding_bytes: usize,
    pub acknowledged: bool,
    /// The run of the origin router that accepted the message.
    pub origin_run: u64,
    /// By router: the run whose watcher the origin knew of when the message was sent, with no loss
    /// of the route since learning of it.
    pub watchers: BTreeMap<usize, u64>,
}

impl Published {
    pub fn root(&self) -> &str {
        self.topic.split('.').next().unwrap()
    }
}

/// The messages that the consumers of one queue have received.
#[derive(Default)]
struct Received {
    /// Each message's sequence number in the queue, by id.
    seqs: BTreeMap<usize, Seq>,
    /// The last message by origin, root and class.
    last: BTreeMap<(usize, String, Class), usize>,
}

/// Every message of a run that was published, and where each has arrived.
#[derive(Default)]
pub struct History {
    pub published: Vec<Published>,
    received: BTreeMap<(usize, QueueId), Received>,
    pub redelivered: u64,
    pub relayed: u64,
    /// How many frames hubs have passed on.
    pub held: u64,
}

pub fn message_id(body: &[u8]) -> usize {
    usize::from_be_bytes(*body.first_chunk().unwrap())
}

/// One message as a consumer sees it.
pub struct Arrival<'a> {
    pub router: usize,
    pub queue: QueueId,
    pub pattern: &'a str,
    pub id: usize,
    pub seq: Seq,
    pub is_redelivery: bool,
}

impl History {
    pub fn deliveries(&self) -> u64 {
        self.received.values().map(|received| received.seqs.len() as u64).sum()
    }

    /// Checks that a message is wanted and allowed where it has arrived, that it is in order, and
    /// that it comes again only as a redelivery.
    pub fn check_arrival(
        &mut self,
        plan: &Plan,
        Arrival { router, queue, pattern, id, seq, is_redelivery }: Arrival<'_>,
    ) {
        let message = &self.published[id];
        assert!(
            matches(pattern, &message.topic),
            "message {id} on {} reached {pattern}",
            message.topic
        );
        assert!(
            plan.flows(message.origin, router, message.root()),
            "message {id} leaked from r{} to r{router}",
            message.origin
        );
        let received = self.received.entry((router, queue)).or_default();
        if let Some(earlier) = received.seqs.insert(id, seq) {
            assert_eq!(
                earlier, seq,
                "message {id} of {:?} was queued twice on r{router}",
                message.class
            );
            assert!(is_redelivery, "message {id} came again on r{router} without a mark");
            self.redelivered += 1;
            return;
        }
        let before =
            received.last.insert((message.origin, message.root().into(), message.class), id);
        assert!(before < Some(id), "message {id} came after {before:?} on r{router}");
    }

    /// Checks that no frame passes a router twice, and that each message is in a frame from its
    /// origin, or from a hub that names its origin.
    pub fn check_frame(&mut self, sender: usize, frame: &Frame) {
        let Some(frame::Kind::Routed(routed)) = &frame.kind else { return };
        let origin = &routed.origin.as_ref().unwrap().name;
        let stops: BTreeSet<&String> = routed.path.iter().chain([origin]).collect();
        assert_eq!(stops.len(), routed.path.len() + 1, "a loop from {origin}: {:?}", routed.path);
        let Some(routed::Kind::Data(data)) = &routed.kind else { return };
        self.relayed += u64::from(*origin != format!("r{sender}"));
        let depositor =
            LaneRoot::parse(&data.root).unwrap().origin.map(|origin| origin.router.to_string());
        self.held += u64::from(depositor.is_some());
        let origin = depositor.as_ref().unwrap_or(origin);
        for run in data.runs.iter().filter(|_| !LaneRoot::is_of_cluster(&data.root)) {
            let each = BatchBuilder::default().extend(&run.records, |message| {
                let id = message_id(message.expect("none is kept").body);
                assert_eq!(
                    *origin,
                    format!("r{}", self.published[id].origin),
                    "message {id} was forwarded as another's own"
                );
                Ok(false)
            });
            each.unwrap();
        }
    }

    /// Checks that a watcher which is still connected has every message that was published while
    /// its interest was known. Only a restart of the origin, or the use of hubs, excuses a
    /// non-persistent message.
    /// Returns how many messages were owed.
    pub fn check_watcher(
        &self,
        plan: &Plan,
        runs: &[u64],
        router: usize,
        queue: QueueId,
        pattern: &str,
    ) -> u64 {
        let received = self.received.get(&(router, queue));
        let owed = self.published.iter().enumerate().filter(|(_, message)| {
            message.acknowledged
                && message.watchers.get(&router) == Some(&runs[router])
                && (message.class.persistent
                    || (message.origin_run == runs[message.origin]
                        && plan.shape == Shape::Filtered))
                && matches(pattern, &message.topic)
        });
        let checked = owed.inspect(|(id, message)| {
            assert!(
                received.is_some_and(|received| received.seqs.contains_key(id)),
                "message {id} from r{} never reached the non-durable {pattern} on r{router}",
                message.origin
            );
        });
        checked.count() as u64
    }

    /// Checks that a permanent durable has every acknowledged, persistent message that it is owed.
    pub fn check_nothing_is_lost(&self, plan: &Plan, router: usize, queue: QueueId, pattern: &str) {
        let received = self.received.get(&(router, queue));
        for (id, message) in self.published.iter().enumerate() {
            let is_owed = message.acknowledged
                && message.class.persistent
                && matches(pattern, &message.topic)
                && plan.flows(message.origin, router, message.root());
            assert!(
                !is_owed || received.is_some_and(|received| received.seqs.contains_key(&id)),
                "message {id} from r{} never reached {pattern} on r{router}",
                message.origin
            );
        }
    }
}
