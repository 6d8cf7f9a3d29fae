//! The lower parts of the broker, each with only what it is built from.

use std::sync::Arc;

use crate::access::Identity;
use crate::broker::access::{Authorizer, ClientIdUse, Logins};
use crate::broker::queue::{Closed, QueueContext, Recovered};
use crate::broker::settings::CurrentConfig;
use crate::broker::subscriptions::{KnownRouters, Target};
use crate::broker::testing::{client, config};
use crate::broker::*;
use crate::config::QueueAttributes;
use crate::message::Millis;
use crate::names::RouterName;
use crate::store::{Incarnation, MemoryEngine, Store};
use crate::topic::{Pattern, TopicBuf};

struct Base {
    store: Arc<Store>,
    config: Arc<CurrentConfig>,
    authorizer: Arc<Authorizer>,
    queues: Arc<Queues>,
}

impl Base {
    fn on(disk: &Arc<MemoryEngine>, swiftlets: &str) -> Self {
        let store = Arc::new(Store::open(disk.clone(), "r", Incarnation(1), Millis(0)).unwrap());
        let authorizer = Arc::new(Authorizer::new(config(swiftlets)));
        let config = Arc::new(CurrentConfig::new(config(swiftlets)));
        let context = QueueContext::new(store.clone(), authorizer.clone());
        Self { queues: Arc::new(Queues::new(context, config.clone())), store, config, authorizer }
    }
}

fn targets(tree: &TopicTree, topic: &str) -> Vec<Target> {
    let (topic, mut found) = (TopicBuf::dotted(topic).unwrap(), Vec::new());
    tree.visit_matches(topic.as_topic(), |target| found.push(target.clone()));
    found
}

#[test]
fn the_registry_recovers_the_queues_that_are_stored_and_not_deleted() {
    let disk = Arc::default();
    let base = Base::on(&disk, "");
    let session = |id, stored| QueueKind::Session { client: client(id), stored };
    let [_, _, deleted] = [session("kept", true), session("brief", false), session("gone", true)]
        .map(|kind| base.queues.create(kind, None));
    base.queues.delete(&deleted, Closed::Deleted);
    base.store.commit_staged();

    let queues = Base::on(&disk, "").queues;
    queues.recover(|_, _| Ok(())).unwrap();
    assert_eq!(Vec::from_iter(queues.all().iter().map(|queue| queue.name())), ["kept$mqtt"]);
}

#[test]
fn a_named_queue_is_replaced_only_on_request_and_its_attributes_are_stored() {
    let disk = Arc::default();
    let base = Base::on(&disk, "");
    let named = NamedQueues::new(base.queues.clone(), base.config.clone());
    let limited = QueueAttributes { max_messages: Some(5), ..QueueAttributes::default() };
    named.define("q", QueueAttributes::default(), IfExists::Fail).unwrap();
    let id = named.get("q").unwrap().0.id();
    assert!(matches!(
        named.define("q", limited.clone(), IfExists::Fail),
        Err(BrokerError::Exists(_))
    ));
    named.define("q", limited.clone(), IfExists::Replace).unwrap();
    assert_eq!(named.get("q").unwrap().0.stats().max_messages, Some(5));
    base.store.commit_staged();

    let mut recovered = Vec::new();
    let note = |queue: Arc<Queue>, definition| {
        let Recovered::Attributes(attributes) = definition else { panic!("it is not named") };
        recovered.push((queue.id(), attributes));
        Ok(())
    };
    Base::on(&disk, "").queues.recover(note).unwrap();
    assert_eq!(recovered, [(id, limited)]);
}

#[test]
fn only_the_interest_of_durables_outlasts_a_route_and_a_restart() {
    let (disk, far) = (Arc::default(), RouterName::new("far").unwrap());
    let open = || {
        let (base, tree) = (Base::on(&disk, ""), Arc::new(TopicTree::default()));
        let clocks = crate::broker::clocks::Clocks::new(
            &base.config.get(),
            base.store.clone(),
            Arc::default(),
        );
        let remote = RemoteRouters::new(tree.clone(), base.queues, base.config, clocks.into());
        remote.recover().unwrap();
        (remote, tree, base.store)
    };
    let wanted = |tree: &TopicTree| ["durable", "brief"].map(|topic| targets(tree, topic).len());
    let (remote, tree, store) = open();
    let interest = [("durable", true), ("brief", false)]
        .map(|(topic, is_durable)| (Pattern::dotted(topic).unwrap(), Some(is_durable)));
    let full = Some(Default::default());
    remote.apply_announcement(
        &far,
        RemoteUpdate { full, interest: interest.into(), ..Default::default() },
    );
    store.commit_staged();
    assert_eq!(wanted(&tree), [1, 1]);
    remote.lapse(&far, "the test says so");
    assert_eq!(wanted(&tree), [1, 0]);

    let (remote, tree, _) = open();
    assert_eq!((wanted(&tree), remote.is_router("far")), ([1, 0], true));
    remote.forget(&far).unwrap();
    assert_eq!((wanted(&tree), remote.is_router("far")), ([0, 0], false));
}

#[test]
fn a_defined_topic_is_in_the_tree_and_announced_until_it_is_deleted() {
    let (base, tree, events) =
        (Base::on(&Arc::default(), ""), Arc::default(), Arc::<NetworkEvents>::default());
    let topics = DefinedTopics::new(base.store, base.config, Arc::clone(&tree), events.clone());
    let topic = TopicBuf::dotted("a.b").unwrap();
    let announced = || events.take(std::task::Waker::noop()).topics.remove(&topic);
    topics.create(topic.clone()).unwrap();
    assert_eq!((targets(&tree, "a.b").len(), announced()), (1, Some(true)));
    topics.delete(&topic).unwrap();
    assert_eq!((targets(&tree, "a.b").len(), announced()), (0, Some(false)));
    assert!(matches!(topics.delete(&topic), Err(BrokerError::NotFound(_))));
}

#[test]
fn a_client_id_is_shared_unless_either_connection_wants_it_to_itself() {
    use ClientIdUse::{Exclusive, Shared};
    let base = Base::on(&Arc::default(), "");
    let logins = Logins::new(base.config, base.authorizer);
    for (first, second) in [(Shared, Shared), (Shared, Exclusive), (Exclusive, Shared)] {
        let _claim = logins.claim_client_id(&client("c"), first).unwrap();
        assert_eq!(logins.claim_client_id(&client("c"), second).is_some(), first == second);
    }
    assert_eq!(logins.take_slot(&Identity::default()), Ok(None));
}
