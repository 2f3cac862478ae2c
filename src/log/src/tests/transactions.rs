//! Transactions against a model, through crashes, cuts, retention and compaction.

use std::collections::{BTreeMap, BTreeSet};

use shardlog_wire::batch::Marker;

use super::*;

#[derive(Clone, Debug)]
enum Written {
    Record { producer: Option<i64>, key: String },
    Marker { producer: i64, commits: bool },
}

fn marker(id: i64, epoch: i16, commits: bool, coordinator_epoch: i32) -> Marker {
    Marker { producer: ProducerId(id), epoch, commits, coordinator_epoch: LeaderEpoch(coordinator_epoch) }
}

fn in_transaction(key: &str, from: Option<Producer>) -> shardlog_wire::batch::Accepted {
    let mut builder = BatchBuilder::default();
    builder.push(0, Some(key.as_bytes()), Some(b"value"), &[]);
    builder.set_transactional(false);
    validate(&builder.finish(Compression::None, from).into(), &Rules::default(), 0, &mut Vec::new(), 0)
        .unwrap()
}

impl Rig {
    fn end(&mut self, marker: Marker, has_new_epoch: bool) -> Result<Offset, ErrorCode> {
        let end = self.log.append_marker(marker, has_new_epoch, LeaderEpoch(0), 0)?.end;
        self.write().unwrap();
        self.log.commit(end);
        Ok(end)
    }

    /// As a `read_committed` consumer goes about it, in fetches of a few batches.
    fn visible(&self, mut offset: Offset) -> BTreeMap<i64, String> {
        let mut visible = BTreeMap::new();
        while let Some(read) = self.log.read_stable(offset) {
            let found = read.run(Limits { max_bytes: 250, ..ANY }, Wait::Yes).unwrap();
            let Records::Bytes(bytes) = found.records else { panic!("a range") };
            let (mut listed, mut aborting) = (found.aborted.into_iter().peekable(), BTreeSet::new());
            for batch in batches(&bytes).map(Result::unwrap) {
                offset = batch.header.end_offset();
                aborting.extend(std::iter::from_fn(|| listed.next_if(|it| it.1 < offset)).map(|it| it.0));
                let producer = batch.header.producer().map(|it| it.id);
                if let Some(marker) = batch.marker() {
                    aborting.remove(&marker.producer);
                } else if producer.is_none_or(|id| !aborting.contains(&id)) {
                    for record in batch.records(&mut Vec::new()).unwrap().map(Result::unwrap) {
                        visible.insert(record.offset.0, String::from_utf8_lossy(record.key.unwrap()).into());
                    }
                }
            }
        }
        visible
    }
}

/// The last stable offset, and the records below it that were not aborted.
fn expected(model: &[Written], committed: i64) -> (i64, BTreeMap<i64, String>) {
    let (mut open, mut visible) = (BTreeMap::<i64, Vec<(i64, String)>>::new(), BTreeMap::new());
    for (offset, written) in (0..committed).zip(model) {
        match written.clone() {
            Written::Record { producer: None, key } => _ = visible.insert(offset, key),
            Written::Record { producer: Some(id), key } => open.entry(id).or_default().push((offset, key)),
            Written::Marker { producer, commits } => {
                visible.extend(open.remove(&producer).filter(|_| commits).unwrap_or_default())
            }
        }
    }
    let stable = open.values().map(|records| records[0].0).min().unwrap_or(committed);
    visible.split_off(&stable);
    (stable, visible)
}

fn run(seed: u64) {
    let (mut rng, compacts) = (fastrand::Rng::with_seed(seed), seed.is_multiple_of(3));
    let config = LogConfig { segment_bytes: 700, ..if compacts { compacted() } else { small_segments() } };
    let (mut rig, mut model) = (Rig::new(config.clone()), Vec::new());
    for _ in 0..400 {
        let (id, key, end) = (rng.i64(0..4), rng.u8(..12).to_string(), rig.log.written().offset);
        let (start, committed) = (rig.log.start().0, rig.log.committed().offset.0);
        match rng.u8(..100) {
            0..35 => {
                rig.log
                    .append_unchecked(in_transaction(&key, producer(id, 0, 0)), LeaderEpoch(0), 0)
                    .unwrap();
                model.push(Written::Record { producer: Some(id), key });
            }
            35..43 => {
                rig.put(&key, Some("plain"));
                model.push(Written::Record { producer: None, key });
            }
            43..68 => {
                let commits = rng.bool();
                rig.log.append_marker(marker(id, 0, commits, 0), false, LeaderEpoch(0), 0).unwrap();
                model.push(Written::Marker { producer: id, commits });
            }
            68..82 => rig.log.commit(Offset(rng.i64(committed..=end.0))),
            82..87 => rig.checkpoint().unwrap(),
            87..90 => {
                rig.disk.fail_after(rng.bool().then(|| rng.usize(..12)));
                _ = rig.checkpoint();
                rig.crash(&mut rng);
            }
            90..93 => rig.truncate(rng.i64(committed..=end.0)).unwrap(),
            93..98 if compacts => {
                rig.now_ms += 600;
                rig.compact_below(Offset(committed), rng.usize(300..2000)).unwrap();
            }
            93..95 => rig.truncate(rng.i64((start + 1).max(end.0 - 30).min(end.0)..=end.0)).unwrap(),
            95 if committed > start + 40 => rig.trim(Offset(expected(&model, start + 10).0)).unwrap(),
            _ => {}
        }
        rig.write().unwrap();
        model.truncate(rig.log.written().offset.0 as usize);

        let (start, (stable, wanted)) = (rig.log.start().0, expected(&model, rig.log.committed().offset.0));
        assert_eq!(rig.log.stable().offset.0, stable.max(start));
        let from = if compacts { start } else { rng.i64(start..=stable.max(start)) };
        let (visible, wanted) = (rig.visible(Offset(from)), BTreeMap::from_iter(wanted.range(from..)));
        if compacts {
            assert!(visible.iter().all(|(offset, key)| wanted.get(offset) == Some(&key)), "an aborted read");
            let latest: BTreeMap<_, _> = wanted.iter().map(|(offset, key)| (*key, *offset)).collect();
            assert!(latest.values().all(|offset| visible.contains_key(offset)), "a lost record");
        } else {
            assert_eq!(BTreeMap::from_iter(&visible), wanted);
        }
    }

    rig.check_all().unwrap();

    // A replica that copies what is left comes to the same view.
    let mut copy = Rig::new(config);
    rig.log.commit(rig.log.written().offset);
    let restart = copy.log.restart_at(rig.log.start(), 0);
    copy.finish(restart).unwrap();
    copy.log.replicate(rig.batches(rig.log.written()).concat().into(), 0).unwrap();
    copy.write().unwrap();
    copy.log.commit(copy.log.written().offset);
    assert_eq!(copy.log.stable().offset, rig.log.stable().offset);
    assert_eq!(copy.visible(copy.log.start()), rig.visible(rig.log.start()));
}

#[test]
fn readers_see_exactly_the_committed_transactions() {
    for_each_seed(45, run);
}

#[test]
fn a_batch_is_a_repeat_only_while_its_transaction_is_open() {
    let send = |rig: &mut Rig, sequence| {
        let batch = in_transaction("key", producer(1, 0, sequence));
        rig.log.append(batch, LeaderEpoch(0), 0).map(|appended| appended.base_offset.0)
    };
    for commits in [false, true] {
        let mut rig = Rig::new(small_segments());
        assert_eq!([0, 0].map(|sequence| send(&mut rig, sequence)), [Ok(0), Ok(0)]);
        rig.write().unwrap();
        assert_eq!(send(&mut rig, 0), Ok(0));
        rig.end(marker(1, 0, commits, 0), false).unwrap();
        for _ in 0..2 {
            let outcomes = [0, 1, 0, 1].map(|sequence| send(&mut rig, sequence));
            let refused = Err(ErrorCode::OutOfOrderSequenceNumber);
            assert_eq!(outcomes, [refused, Ok(2), refused, Ok(2)]);
            rig.write().unwrap();
            rig.reopen().unwrap();
        }
    }
}

#[test]
fn a_stale_or_repeated_marker_ends_nothing_even_after_a_restart() {
    let mut rig = Rig::new(small_segments());
    rig.log.append(in_transaction("a", producer(1, 0, 0)), LeaderEpoch(0), 0).unwrap();
    assert_eq!(rig.queue(&[("plain", None)], producer(1, 5, 0)), Err(ErrorCode::InvalidTxnState));
    assert_eq!(rig.end(marker(1, 1, true, 7), true), Ok(Offset(2)));
    let late = rig.log.append(in_transaction("late", producer(1, 0, 1)), LeaderEpoch(0), 0);
    assert_eq!(late, Err(ErrorCode::InvalidProducerEpoch));
    rig.log.append(in_transaction("b", producer(1, 1, 0)), LeaderEpoch(0), 0).unwrap();
    rig.write().unwrap();
    rig.checkpoint().unwrap();
    rig.reopen().unwrap();
    rig.log.expire_producers(i64::MAX);

    assert_eq!(rig.end(marker(1, 1, true, 7), true), Ok(Offset(3)));
    assert_eq!(rig.end(marker(1, 0, true, 7), false), Err(ErrorCode::InvalidProducerEpoch));
    assert_eq!(rig.end(marker(1, 2, true, 6), true), Err(ErrorCode::TransactionCoordinatorFenced));
    assert_eq!(rig.log.stable().offset, Offset(2));
}

#[test]
fn compaction_removes_aborted_records_at_once_and_their_markers_later() {
    let mut rig = Rig::new(compacted());
    for (key, commits) in [("kept", true), ("gone", false), ("gone", false)] {
        rig.log.append_unchecked(in_transaction(key, producer(1, 0, 0)), LeaderEpoch(0), 0).unwrap();
        rig.end(marker(1, 0, commits, 0), false).unwrap();
    }
    rig.roll().unwrap();
    rig.compact(1 << 20).unwrap();
    assert_eq!(rig.offsets(), [0, 1, 3, 5]);
    rig.now_ms += 1000;
    rig.compact(1 << 20).unwrap();
    assert_eq!(rig.offsets(), [0, 1, 5], "the producer's last batch stays, empty, and so does its marker");
}

#[test]
fn a_segment_that_was_cut_lists_the_aborts_written_after_a_restart() {
    let mut rig = Rig::new(LogConfig::default());
    rig.fill(20);
    rig.log.append(in_transaction("cut", producer(1, 0, 0)), LeaderEpoch(0), 0).unwrap();
    rig.write().unwrap();
    rig.truncate(2).unwrap();
    rig.checkpoint().unwrap();
    rig.reopen().unwrap();
    rig.log.append(in_transaction("aborted", producer(2, 0, 0)), LeaderEpoch(0), 0).unwrap();
    assert_eq!(rig.end(marker(2, 0, false, 0), false), Ok(Offset(4)));
    assert_eq!(Vec::from_iter(rig.visible(Offset(0)).into_keys()), [0, 1]);
}
