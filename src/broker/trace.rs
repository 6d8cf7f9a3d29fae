//! What would become of a message, worked out by the code that decides it, with nothing published.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Broker;
use super::drops::DropReason;
use super::publication::Publication;
use super::queue::{Queue, QueueKind, RootPolicy, Rule};
use super::route::Origin;
use super::subscription::Subscription;
use crate::message::Class;
use crate::names::{ClientId, RouterName};
use crate::store::QueueId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Queued,
    /// Queued, after flow control has made the publisher wait.
    HeldBack,
    NotSelected,
    NoLocal,
    Dropped(DropReason),
    /// The queue is full, so nobody gets the message.
    Refuses,
}

#[derive(Default)]
pub struct Trace {
    /// Why nobody gets it, if that is so.
    pub refusal: Option<String>,
    /// The subscriptions whose patterns match.
    pub local: Vec<(Arc<Subscription>, Fate)>,
    /// The routers whose interest or static subscription matches.
    pub remote: BTreeMap<RouterName, Fate>,
}

impl Broker {
    /// Traces the first message of a publication.
    pub fn trace(&self, publication: &Publication, publisher: &ClientId) -> Trace {
        let mut trace = Trace {
            refusal: publication.refusals.first().map(|refusal| refusal.reason.clone()),
            ..Trace::default()
        };
        let Some(message) = publication.segments.first().map(|segment| segment.parcel.get(0))
        else {
            return trace;
        };
        let (class, root) = (message.class, message.topic().root());
        let policy = self.policy(root);
        if class.persistent && !self.store().has_room() {
            trace.refusal = Some(super::admission::DISK_FULL.into());
        }
        let mut fate_in = |queue: &Queue| {
            let fate = self.fate(queue, class, &policy);
            if fate == Fate::Refuses {
                trace.refusal.get_or_insert(super::admission::queue_full(queue));
            }
            fate
        };
        let matches = self.matches(
            message.topic(),
            message.predicate(),
            &Origin::Client(ClientId::default()),
        );
        for subscription in matches.subscriptions.into_values().flatten() {
            let fate = match (subscription.leaves_out(publisher), subscription.selects(&message)) {
                (true, _) => Fate::NoLocal,
                (_, false) => Fate::NotSelected,
                _ if !subscription.queue.has_consumers()
                    && subscription.terms.is_some_and(|terms| terms.is_at_most_once(class)) =>
                {
                    Fate::Dropped(DropReason::Offline)
                }
                _ => fate_in(&subscription.queue),
            };
            trace.local.push((subscription, fate));
        }
        for router in matches.routers {
            let lane =
                self.tree.root(root).and_then(|root| root.existing_lane(&router)).unwrap_or_else(
                    || {
                        let kind = QueueKind::Lane { router: router.clone(), root: root.into() };
                        Arc::new(self.unregistered_queue(QueueId(0), kind, &self.config()))
                    },
                );
            trace.remote.insert(router, fate_in(&lane));
        }
        trace
    }

    fn fate(&self, queue: &Queue, class: Class, policy: &RootPolicy) -> Fate {
        let (rule, is_behind) = queue.rule(class, policy);
        match (rule, queue.room(rule)) {
            _ if is_behind => Fate::HeldBack,
            (Rule::Paced | Rule::Spool, _) | (_, (1.., _)) => Fate::Queued,
            (_, (_, true)) => Fate::Dropped(DropReason::Overflow),
            (Rule::Condition(_), _) => Fate::Dropped(DropReason::SlowSubscriber),
            _ if class.persistent && queue.is_stored() => Fate::Refuses,
            _ => Fate::Dropped(DropReason::QueueFull),
        }
    }
}
