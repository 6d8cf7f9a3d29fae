use std::fs;
use std::path::{Path, PathBuf};

use super::*;
use crate::message::{Batch, BatchBuilder, MessageDraft, Tally};
use crate::topic::TopicBuf;

const PERSISTENT: u32 = 1;

fn class() -> Class {
    Class::from_code(PERSISTENT).unwrap()
}

fn commit(store: &Store, mutations: impl IntoIterator<Item = Mutation>) {
    let ticket = store.journal().submit(mutations, Urgency::Immediate);
    store.commit_staged();
    assert!(store.journal().is_committed(ticket), "{:?}", store.journal().failure());
}

fn define(queues: Range<u64>) -> impl Iterator<Item = Mutation> {
    queues.map(|id| Mutation::DefineQueue(QueueId(id), Default::default()))
}

/// A block of 100 messages of 200 bytes, with the positions that each list of queues gets.
fn append(shares: &[(Range<u32>, &[u64])]) -> Mutation {
    let topic = TopicBuf::dotted("t").unwrap();
    let mut builder = BatchBuilder::default();
    (0..100).for_each(|n| builder.push(&MessageDraft::new(topic.as_topic(), class(), &[n; 184])));
    let batch = builder.finish();
    let shares = shares.iter().map(|(range, queues)| Share {
        positions: range.clone().into(),
        bytes: batch.size_of(range.clone()),
        earliest_expiry: Millis::NEVER,
        queues: queues.iter().copied().map(QueueId).collect(),
    });
    let (block, shares) = (batch.encoded(0..100), shares.collect());
    Mutation::Append(Append { seq: Seq(0), count: 100, root: 7, class: class(), block, shares })
}

/// A queue's share of one stored block, with the messages.
#[derive(Debug)]
struct Entry {
    seq: Seq,
    batch: Batch,
    unsettled: Ranges,
}

fn entries(store: &Store, queue: u64) -> Vec<Entry> {
    let heads = store.entry_heads(QueueId(queue), class(), Seq(0)..Seq(u64::MAX), usize::MAX);
    let read = |head: EntryHead| {
        let batch = Batch::decode(&store.block(&head).unwrap(), &head.positions).unwrap();
        Entry { seq: head.seq, batch, unsettled: head.unsettled }
    };
    heads.unwrap().into_iter().map(read).collect()
}

fn settle(store: &Store, queue: u64, range: Range<u32>) {
    let entry = &entries(store, queue)[0];
    let settle = Settle {
        entry_id: EntryId { queue: QueueId(queue), class: class(), seq: entry.seq },
        bytes: entry.batch.size_of(range.clone()),
        positions: range.into(),
        floor: entry.seq,
        next_expiry: None,
    };
    commit(store, [Mutation::Settle(settle)]);
}

fn in_memory() -> (Arc<MemoryEngine>, Store) {
    let engine = Arc::new(MemoryEngine::default());
    (engine.clone(), Store::open(engine, "r", Incarnation(1), Millis(0)).unwrap())
}

#[test]
fn a_body_is_stored_once_and_goes_with_its_last_reader() {
    let (engine, store) = in_memory();
    commit(&store, define(0..3).chain([append(&[(0..100, &[0, 1, 2])])]));
    settle(&store, 0, 0..100);
    settle(&store, 1, 0..100);
    settle(&store, 2, 0..40);
    assert_eq!(store.stored_bytes(), Ok(20_000));
    assert_eq!(entries(&store, 2)[0].unsettled, (40..100).into());
    assert_eq!(
        store.queues::<()>().collect::<Result<Vec<_>, _>>().unwrap()[2].backlogs[0].tally,
        Tally { count: 60, bytes: 12_000 }
    );
    settle(&store, 2, 40..100);
    assert_eq!(store.stored_bytes(), Ok(0));
    assert_eq!(
        [Space::Block, Space::BlockRefs, Space::Entry].map(|space| engine.count(space)),
        [0; 3]
    );
}

#[test]
fn an_idle_queue_pins_only_what_it_refers_to() {
    let (_, store) = in_memory();
    commit(&store, define(0..2).chain([append(&[(0..100, &[0]), (50..52, &[1])])]));
    settle(&store, 0, 0..100);
    assert_eq!(store.stored_bytes(), Ok(2 * 200 + 98 * 4));
    let kept = &entries(&store, 1)[0].batch;
    assert_eq!([kept.get(0).body[0], kept.get(1).body[0]], [50, 51]);
}

#[test]
fn a_deleted_queue_is_collected_in_parts_and_takes_nothing_more() {
    let (engine, store) = in_memory();
    commit(&store, define(0..2).chain((0..1500).map(|_| append(&[(0..100, &[0])]))));
    commit(&store, [Mutation::DeleteQueue(QueueId(0)), append(&[(0..100, &[0, 1])])]);
    commit(&store, [Mutation::Collect]);
    assert_eq!(store.has_garbage(), Ok(true));
    commit(&store, [Mutation::Collect]);
    assert_eq!(store.has_garbage(), Ok(false));
    assert_eq!((engine.count(Space::Entry), store.stored_bytes()), (1, Ok(20_000)));
}

#[test]
fn different_names_never_make_the_same_key_or_a_prefix_of_it() {
    let key = |client, name| Key::new(Space::Producer).text(client).text(name);
    assert_ne!(key("a", "bc"), key("ab", "c"));
    assert!(!Key::new(Space::Producer).text("a").prefix_range().contains(&key("ab", "")));
}

#[test]
fn a_store_keeps_its_incarnation_and_refuses_another_router_and_a_newer_format() {
    let (engine, first) = in_memory();
    let again = Store::open(engine.clone(), "r", Incarnation(2), Millis(0)).unwrap();
    assert_eq!(again.incarnation(), Incarnation(1));
    assert!(again.journal().take_seqs(0) > first.journal().take_seqs(0));
    let open = |name| Store::open(engine.clone(), name, Incarnation(3), Millis(0)).err();
    assert_eq!(open("other"), Some(StoreError::OtherRouter("r".into())));
    let newer = Identity { format: FORMAT + 1, incarnation: 1, router: "r".into() };
    engine.write(vec![Write::record(Key::new(Space::Identity), &newer)]).unwrap();
    assert_eq!(open("r"), Some(StoreError::NewerFormat(FORMAT + 1)));
}

fn on_disk(folder: &Path) -> Result<Store, StoreError> {
    let engine = RocksEngine::open(
        folder,
        RocksOptions { sync: true, min_free_bytes: 0, may_accept_loss: true },
    )?;
    Store::open(Arc::new(engine), "r", Incarnation(1), Millis(0))
}

fn files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder.join("rocksdb")).unwrap().map(|file| file.unwrap().path())
}

fn log_of(folder: &Path) -> PathBuf {
    folder.join("rocksdb/commit-log-0")
}

#[test]
fn a_store_in_use_is_locked() {
    let folder = tempfile::tempdir().unwrap();
    let _first = on_disk(folder.path()).unwrap();
    assert_eq!(on_disk(folder.path()).err(), Some(StoreError::Locked));
}

#[test]
fn damage_is_reported_every_time_and_never_taken_for_an_empty_store() {
    let damages: [fn(&Path); 5] = [
        |folder| {
            let mut log = fs::read(log_of(folder)).unwrap();
            log[30_000] ^= 1;
            fs::write(log_of(folder), log).unwrap();
        },
        |folder| {
            fs::File::options().write(true).open(log_of(folder)).unwrap().set_len(50_000).unwrap()
        },
        |folder| fs::remove_file(log_of(folder)).unwrap(),
        |folder| fs::remove_file(folder.join("rocksdb/CURRENT")).unwrap(),
        |folder| fs::remove_dir_all(folder.join("rocksdb")).unwrap(),
    ];
    for (index, damage) in damages.into_iter().enumerate() {
        let folder = tempfile::tempdir().unwrap();
        let store = on_disk(folder.path()).unwrap();
        commit(&store, define(0..1));
        (0..5).for_each(|_| commit(&store, [append(&[(0..100, &[0])])]));
        drop(store);
        damage(folder.path());
        for _ in 0..3 {
            let error = on_disk(folder.path()).err();
            assert!(
                matches!(error, Some(StoreError::Damaged(_) | StoreError::LostWrites(_))),
                "{index}: {error:?}"
            );
        }
    }
}

#[test]
fn disk_space_comes_back_once_a_backlog_is_gone() {
    let folder = tempfile::tempdir().unwrap();
    let store = on_disk(folder.path()).unwrap();
    let used_bytes =
        || files(folder.path()).filter_map(|path| Some(path.metadata().ok()?.len())).sum::<u64>();
    commit(&store, define(0..1).chain((0..1000).map(|_| append(&[(0..100, &[0])]))));
    assert!(used_bytes() > 20_000_000);
    commit(&store, [Mutation::Discard(QueueId(0), class())]);
    commit(&store, [Mutation::Collect]);
    (0..6).for_each(|_| store.engine.reclaim().unwrap());
    assert!(used_bytes() < 2_000_000, "{}", used_bytes());
}

fn session(queue: u64) -> Key {
    Key::new(Space::Session).number(queue)
}

#[test]
fn puts_and_deletions_of_ranges_keep_their_order_within_a_group() {
    let (_, store) = in_memory();
    let put = |queue, part| Mutation::Put(session(queue).number(part), Default::default());
    commit(&store, [put(1, 0), put(1, 1), put(2, 0)]);
    let clear = Mutation::DeletePrefix(session(1));
    commit(&store, [put(1, 2), put(0, 0), put(2, 1), clear, put(1, 1), put(1, 3)]);
    let left = store.records::<()>(Key::new(Space::Session).prefix_range(), 9).unwrap();
    assert_eq!(
        Vec::from_iter(left.into_iter().map(|(key, ())| key)),
        [(0, 0), (1, 1), (1, 3), (2, 0), (2, 1)].map(|(queue, part)| session(queue).number(part))
    );
}

#[test]
fn collecting_deleted_queues_steps_over_each_deleted_record_a_few_times_only() {
    use rocksdb::perf::{PerfContext, PerfMetric, PerfStatsLevel, set_perf_stats};

    const QUEUES: u64 = 16_384;
    let folder = tempfile::tempdir().unwrap();
    let store = on_disk(folder.path()).unwrap();
    let all = Vec::from_iter(0..QUEUES);
    commit(&store, define(0..QUEUES).chain([append(&[(0..100, &all)])]));
    set_perf_stats(PerfStatsLevel::EnableCount);
    let mut counters = PerfContext::default();
    counters.reset();
    // The lower ids go last, so their garbage lies before what has been collected.
    for queues in all.chunks(all.len() / 2).rev() {
        let delete =
            |id: &u64| [Mutation::DeleteQueue(QueueId(*id)), Mutation::DeletePrefix(session(*id))];
        commit(&store, queues.iter().flat_map(delete));
        while store.has_garbage().unwrap() {
            commit(&store, [Mutation::Collect]);
            // An export first gives RocksDB all the writes.
            store.engine.export(&mut |_, _| false).unwrap();
        }
    }
    assert_eq!(store.stored_bytes(), Ok(0));
    let skipped = counters.metric(PerfMetric::InternalDeleteSkippedCount);
    assert!((QUEUES..3 * QUEUES).contains(&skipped), "{skipped}");
}

#[test]
fn a_full_group_takes_no_more_changes() {
    let (_, store) = in_memory();
    let value = Bytes::from(vec![0; 20 << 20]);
    let put = |queue| [Mutation::Put(session(queue), value.clone())];
    let tickets = [0, 1, 2].map(|queue| store.journal().submit(put(queue), Urgency::Immediate));
    for committed in [[true, true, false], [true; 3]] {
        assert!(store.journal().poll_room(std::task::Waker::noop()).is_pending());
        store.commit_staged();
        assert_eq!(tickets.map(|ticket| store.journal().is_committed(ticket)), committed);
    }
}

const HOUR_MS: u64 = 3_600_000;

fn first_seq(engine: &Arc<MemoryEngine>, now_ms: u64) -> Seq {
    Store::open(engine.clone(), "r", Incarnation(1), Millis(now_ms)).unwrap().journal().take_seqs(0)
}

#[test]
fn numbers_rise_in_a_copy_that_is_put_back_after_the_clock_was_stepped_back() {
    let (engine, copy) = (Arc::new(MemoryEngine::default()), Arc::new(MemoryEngine::default()));
    let mut seqs = vec![first_seq(&engine, 900 * HOUR_MS), first_seq(&engine, HOUR_MS)];
    engine
        .export(&mut |key, value| copy.write(vec![Write::new(key, Some(value))]).is_ok())
        .unwrap();
    seqs.extend([2, 3].map(|hours| first_seq(&engine, hours * HOUR_MS)));
    seqs.push(first_seq(&copy, 4 * HOUR_MS));
    assert!(seqs.is_sorted_by(|earlier, later| earlier < later), "{seqs:?}");
}

#[test]
fn numbers_that_were_never_synced_are_not_used_again_when_the_clock_repeats_itself() {
    let engine = Arc::new(MemoryEngine::default());
    let unsynced_end = first_seq(&engine, HOUR_MS) + 10_000_000;
    assert!(first_seq(&engine, HOUR_MS + 1) > unsynced_end);
}
