//! XA branches: crashes at every commit, administrators' decisions, timeouts and lost sessions.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::*;
use crate::access::Identity;
use crate::broker::client::{Delivery, FlowControl};
use crate::broker::testing::*;
use crate::message::Now;
use crate::store::Space;

const NOTHING: [u32; 0] = [];

fn xid(number: u8) -> Xid {
    Xid { format: -7, global: vec![number; 3], qualifier: Vec::new() }
}

fn who() -> Arc<Identity> {
    client("app").into()
}

/// `in` has the messages 0 to 5, and `out` has room for 4.
fn with_queues(more: &str) -> TestBroker {
    let bench = TestBroker::new(&format!(
        "<swiftlet name='sys$queuemanager'><queues><queue name='in'/>\
         <queue name='out' max-messages='4'/></queues></swiftlet>{more}"
    ));
    bench.publish("$queue:in", PERSISTENT, 0..6);
    bench
}

impl TestBroker {
    fn branches(&self) -> &Branches {
        self.broker.clients.branches()
    }

    /// Starts branch 1, which takes the first three messages of `in` and sends `sent` to `out`.
    fn start_branch(&self, session: &Arc<Participant>, sent: Range<u32>) -> Association {
        let started =
            self.branches().start(&who(), &xid(1), Joining::New, session, Now::at(self.now));
        let (association, consumer) = (started.unwrap(), self.consume("in", ""));
        let taken = self.take(&consumer, 3);
        assert!(association.acknowledge(consumer.hold(taken.iter().map(Delivery::tags))).is_ok());
        association.send(self.numbered("$queue:out", PERSISTENT, sent));
        association
    }

    fn ended_branch(&self) {
        self.start_branch(&Participant::new(), 10..13).end(false).unwrap();
    }

    /// Takes up to `steps` steps and commits each. `None` if that was not enough.
    fn complete(&self, mut completion: Completion, steps: usize) -> Option<Result<(), XaError>> {
        (0..steps).find_map(|_| {
            let step = completion.poll(Waker::noop(), FlowControl::Obey);
            self.commit();
            if let Poll::Ready(result) = step { Some(result.map(drop)) } else { None }
        })
    }

    fn prepare_branch(&self) -> Result<(), XaError> {
        self.complete(self.branches().prepare(&who(), &xid(1), self.now)?, 100).unwrap()
    }

    fn in_and_out(&self) -> [Vec<u32>; 2] {
        self.tidy_up();
        ["in", "out"].map(|queue| self.browse(queue))
    }

    fn assert_no_branch_records(&self) {
        let spaces = [Space::XaBranch, Space::Transaction, Space::TransactionPart];
        assert_eq!(spaces.map(|space| self.disk.count(space)), [0; 3]);
    }
}

fn untouched() -> [Vec<u32>; 2] {
    [Vec::from_iter(0..6), vec![]]
}

fn in_doubt() -> [Vec<u32>; 2] {
    [vec![3, 4, 5], vec![]]
}

fn committed() -> [Vec<u32>; 2] {
    [vec![3, 4, 5], vec![10, 11, 12]]
}

#[test]
fn a_crash_during_the_prepare_leaves_the_branch_prepared_or_undone() {
    for steps in 0.. {
        let mut bench = with_queues("");
        bench.ended_branch();
        let completion = bench.branches().prepare(&who(), &xid(1), bench.now).unwrap();
        let is_prepared = bench.complete(completion, steps).is_some();
        bench.crash();
        assert_eq!(
            bench.in_and_out(),
            if is_prepared { in_doubt() } else { untouched() },
            "{steps}"
        );
        assert_eq!(bench.branches().recover(&who()).0.len(), usize::from(is_prepared));
        if is_prepared {
            return;
        }
        bench.assert_no_branch_records();
    }
}

#[test]
fn a_commit_that_has_reached_the_disk_is_finished_after_a_crash_at_any_step() {
    for steps in 0..6 {
        let mut bench = with_queues("");
        bench.ended_branch();
        bench.prepare_branch().unwrap();
        bench.crash();
        bench.complete(bench.branches().commit(&who(), &xid(1)).unwrap(), steps);
        bench.crash();
        if steps == 0 {
            assert_eq!(bench.in_and_out(), in_doubt());
            bench
                .complete(bench.branches().commit(&who(), &xid(1)).unwrap(), 100)
                .unwrap()
                .unwrap();
        }
        assert_eq!(bench.in_and_out(), committed(), "{steps}");
        bench.assert_no_branch_records();
    }
}

#[test]
fn a_prepared_branch_keeps_its_room_and_its_rollback_marks_the_messages_also_after_a_crash() {
    let mut bench = with_queues("");
    bench.ended_branch();
    bench.prepare_branch().unwrap();
    bench.crash();
    assert_eq!(bench.publish("$queue:out", PERSISTENT, 20..22), [1]);
    bench.branches().roll_back(&who(), &xid(1)).unwrap();
    bench.tidy_up();
    let taken = bench.take(&bench.consume("in", ""), 3);
    assert_eq!((numbers(&taken), taken[0].redeliveries), (vec![0, 1, 2], 1));
    assert_eq!(bench.publish("$queue:out", PERSISTENT, 22..25), NOTHING);
    bench.assert_no_branch_records();
}

#[test]
fn a_branch_that_would_overfill_a_queue_is_rolled_back_at_its_prepare() {
    let (bench, session) = (with_queues(""), Participant::new());
    bench.start_branch(&session, 10..15).end(false).unwrap();
    assert!(
        matches!(bench.prepare_branch(), Err(XaError::RolledBack(why)) if why.contains("is full"))
    );
    assert_eq!(bench.in_and_out(), untouched());
    // A manager may roll back a branch whose prepare has failed.
    assert!(bench.branches().roll_back(&who(), &xid(1)).is_ok());
    assert_eq!(bench.branches().roll_back(&who(), &xid(1)), Err(XaError::UnknownXid));
    // Its client has not rolled back, and would hide the messages when they come again.
    let ended = bench.start_branch(&session, 10..11).end(false);
    assert!(matches!(ended, Err(XaError::RolledBack(why)) if why.contains("must roll back")));
}

#[test]
fn a_manager_learns_of_an_administrators_decision_until_it_forgets_the_branch() {
    for (decision, told, expected) in [
        (Decision::Commit, XaError::HeuristicCommit, committed()),
        (Decision::Rollback, XaError::HeuristicRollback, untouched()),
    ] {
        let mut bench = with_queues("");
        bench.ended_branch();
        assert_eq!(
            bench.branches().decide(&xid(1), decision),
            Err(XaError::WrongState("not prepared"))
        );
        bench.prepare_branch().unwrap();
        bench.branches().decide(&xid(1), decision).unwrap();
        bench.commit();
        bench.crash();
        assert_eq!(bench.in_and_out(), expected);
        assert_eq!(bench.branches().commit(&who(), &xid(1)).err(), Some(told.clone()));
        assert_eq!(bench.branches().roll_back(&who(), &xid(1)), Err(told));
        bench.branches().forget(&who(), &xid(1)).unwrap();
        bench.tidy_up();
        bench.assert_no_branch_records();
    }
}

#[test]
fn a_branch_with_no_work_is_prepared_through_a_crash_too() {
    let mut bench = with_queues("");
    let session = Participant::new();
    let started =
        bench.branches().start(&who(), &xid(1), Joining::New, &session, Now::at(bench.now));
    started.unwrap().end(false).unwrap();
    bench.prepare_branch().unwrap();
    bench.crash();
    bench.complete(bench.branches().commit(&who(), &xid(1)).unwrap(), 100).unwrap().unwrap();
    bench.assert_no_branch_records();
}

#[test]
fn a_timeout_ends_an_active_branch_and_never_a_prepared_one() {
    for is_prepared in [false, true] {
        let mut bench = with_queues("<swiftlet name='sys$xa' default-transaction-timeout='5000'/>");
        bench.ended_branch();
        is_prepared.then(|| bench.prepare_branch().unwrap());
        bench.wait(6000);
        assert_eq!(bench.in_and_out(), if is_prepared { in_doubt() } else { untouched() });
        assert_eq!(
            bench.branches().commit(&who(), &xid(1)).err(),
            (!is_prepared).then_some(XaError::TimedOut)
        );
    }
}

#[test]
fn a_lost_session_takes_its_branch_along_at_once_and_an_ended_one_after_a_while() {
    let mut bench = with_queues("");
    drop(bench.start_branch(&Participant::new(), 10..13));
    assert_eq!(bench.in_and_out(), untouched());
    bench.ended_branch();
    for (ms, expected) in [(1000, in_doubt()), (29_000, in_doubt()), (2000, untouched())] {
        bench.wait(ms);
        assert_eq!(bench.in_and_out(), expected);
    }
}

#[test]
fn only_its_user_and_administrators_reach_a_branch() {
    let bench = with_queues(
        "<swiftlet name='sys$authentication' authentication-enabled='true'><groups><group name='admin'/></groups><users>\
         <user name='a' password='a'/><user name='b' password='b'/><user name='root' password='r' group='admin'/></users></swiftlet>",
    );
    let user = |name: &str| {
        Arc::new(Identity { user: name.into(), authenticated: true, ..Identity::default() })
    };
    let (branches, session) = (bench.branches(), Participant::new());
    branches
        .start(&user("a"), &xid(1), Joining::New, &session, Now::at(bench.now))
        .unwrap()
        .end(false)
        .unwrap();
    bench
        .complete(branches.prepare(&user("a"), &xid(1), bench.now).unwrap(), 100)
        .unwrap()
        .unwrap();
    assert_eq!(["a", "b", "root"].map(|name| branches.recover(&user(name)).0.len()), [1, 0, 1]);
    assert_eq!(branches.roll_back(&user("b"), &xid(1)), Err(XaError::NotAuthorized));
    assert!(branches.roll_back(&user("root"), &xid(1)).is_ok());
}

#[test]
fn an_xid_is_read_back_from_its_text() {
    assert_eq!(xid(0xab).to_string().to_lowercase().parse::<Xid>().unwrap(), xid(0xab));
    assert!(
        ["", "1:00", "x:00:00", "1:0:00", "1:00:00:"]
            .iter()
            .all(|text| text.parse::<Xid>().is_err())
    );
}
