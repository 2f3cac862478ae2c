use super::*;
use crate::marks::MOST_MARKS;

const ONE: &[(&str, Option<&str>)] = &[("k", Some("v"))];

impl Rig {
    /// Copies one-record batches at these offsets.
    fn follow(&mut self, epoch: i32, offsets: impl IntoIterator<Item = i64>) {
        let batches: Vec<_> =
            offsets.into_iter().map(|base| batch(base, epoch, &[(0, "k", "v")], None)).collect();
        self.log.replicate(batches.concat().into(), self.now_ms).unwrap();
        self.write().unwrap();
    }

    fn end_of(&self, epoch: i32) -> Option<(i32, i64)> {
        self.log.end_of_epoch(LeaderEpoch(epoch)).map(|(epoch, end)| (epoch.0, end.0))
    }
}

#[test]
fn a_power_cut_at_every_call_of_a_truncation_keeps_all_before_it() {
    // In a sealed segment, at a segment's start or not, and in the tail that no checkpoint covers.
    for end in [7, 22, 23, 50, 65] {
        at_every_call(|calls| {
            let mut rig = Rig::new(small_segments());
            rig.fill(60);
            rig.checkpoint().unwrap();
            rig.fill(10);
            rig.log.flushed(rig.log.flush().run().unwrap());
            let before = rig.entries();
            rig.disk.fail_after(Some(calls));
            let outcome = rig.truncate(end);
            rig.lose_power(calls);
            let after = rig.entries();
            assert!(before.starts_with(&after) && after.len() as i64 >= end);
            assert!(outcome.is_err() || after.len() as i64 == end, "what was cut is back");
            outcome
        });
    }
}

#[test]
fn the_high_watermark_stops_where_writes_ended_and_a_stop_keeps_it() {
    let mut rig = Rig::new(small_segments());
    [0..10, 10..40, 40..70].into_iter().for_each(|offsets| rig.follow(0, offsets));
    rig.checkpoint().unwrap();
    for (offset, committed) in [(9, 0), (21, 10), (5, 10), (45, 40)] {
        rig.log.commit(Offset(offset));
        assert_eq!(rig.log.committed().offset, Offset(committed));
    }
    let behind = |log: &Log| log.written().bytes - log.committed().bytes;
    let before = behind(&rig.log);
    assert!(rig.log.needs_last_checkpoint());
    rig.checkpoint().unwrap();
    rig.reopen().unwrap();
    assert_eq!((rig.log.committed().offset, behind(&rig.log)), (Offset(40), before));
    assert_eq!(rig.batches(rig.log.committed()).len(), 40);

    rig.trim(Offset(65)).unwrap();
    assert_eq!(rig.log.committed().offset, Offset(65), "never below the start");
}

#[test]
fn a_stalled_high_watermark_costs_bounded_memory_and_moves_on_in_steps() {
    let mut rig = Rig::new(LogConfig::default());
    rig.fill(5000);
    let mut places: Vec<_> =
        (0..5000).map(|offset| rig.log.mark_at_or_below(Offset(offset)).offset).collect();
    places.dedup();
    assert!((MOST_MARKS / 2..=MOST_MARKS + 1).contains(&places.len()), "{}", places.len());
    assert_eq!(places.last(), Some(&Offset(4999)));
}

#[test]
fn a_faulty_batch_is_refused_and_those_before_it_are_kept() {
    let one = |base| batch(base, 0, &[(0, "k", "v")], None);
    let changed = |at: usize, byte| {
        let mut bytes = one(1);
        bytes[at] = byte;
        bytes
    };
    for faulty in
        [changed(65, 0xff), changed(16, 1), changed(8, 0xff), one(-4), one(i64::MAX), one(0), one(5)]
    {
        let mut rig = Rig::new(small_segments());
        let mismatch = rig.log.replicate([one(0), faulty.clone(), one(2)].concat().into(), 0).unwrap_err();
        assert_eq!(mismatch == Mismatch::Overlaps { base: Offset(0) }, faulty == one(0), "{mismatch}");
        rig.log.replicate([&one(1)[..], &one(2)[..65]].concat().into(), 0).unwrap();
        rig.write().unwrap();
        assert_eq!(rig.offsets(), [0, 1]);
    }
}

#[test]
fn recovery_keeps_gaps_and_still_tells_a_lost_tail() {
    let mut rig = Rig::new(small_segments());
    rig.follow(0, [3, 4]);
    let boundary = rig.log.written().position as usize;
    rig.follow(0, [9, 1 << 33, (1 << 33) + 5]);
    rig.reopen().unwrap();
    assert_eq!(rig.offsets(), [3, 4, 9, 1 << 33, (1 << 33) + 5]);

    rig.disk.tamper(&rig.disk.paths(".log")[0], |bytes| bytes.truncate(boundary));
    rig.reopen().unwrap();
    assert_eq!(rig.offsets(), [3, 4]);
}

#[test]
fn an_epoch_that_wrote_nothing_leaves_no_trace_on_a_follower() {
    let mut rig = Rig::new(small_segments());
    rig.follow(1, 0..5);
    rig.follow(3, 5..10);
    rig.log.begin_epoch(LeaderEpoch(4));
    assert_eq!((rig.log.last_epoch(), rig.end_of(4)), (Some(LeaderEpoch(3)), Some((4, 10))));
    rig.checkpoint().unwrap();
    rig.follow(3, 10..12);
    rig.follow(6, 12..15);
    for _ in 0..2 {
        let ends = [0, 1, 2, 3, 4, 6, 7].map(|epoch| rig.end_of(epoch));
        assert_eq!(ends[..6], [(0, 0), (1, 5), (1, 5), (3, 12), (3, 12), (6, 15)].map(Some));
        assert_eq!(ends[6], None);
        rig.reopen().unwrap();
    }
    rig.trim(Offset(7)).unwrap();
    assert_eq!([1, 3].map(|epoch| rig.end_of(epoch)), [Some((1, 7)), Some((3, 12))]);
}

#[test]
fn a_copy_of_a_compacted_log_knows_where_each_epoch_ended() {
    let mut leader = Rig::new(compacted());
    for (epoch, offsets) in [(1, 0..10), (2, 10..20), (4, 20..30)] {
        leader.follow(epoch, offsets);
    }
    leader.roll().unwrap();
    leader.compact(1 << 20).unwrap();
    assert_eq!(leader.offsets(), [29]);

    // Were it elected, a replica with more of an epoch than that must be told to cut it.
    let mut copy = Rig::new(compacted());
    copy.log.replicate(leader.batches(leader.log.written()).concat().into(), 0).unwrap();
    copy.write().unwrap();
    assert_eq!([0, 1, 2, 4].map(|epoch| copy.end_of(epoch)), [(0, 0), (1, 10), (2, 20), (4, 30)].map(Some));
}

#[test]
fn an_election_during_a_cut_is_kept() {
    let mut rig = Rig::new(small_segments());
    rig.follow(1, 0..5);
    let cut = rig.log.truncate(Offset(3), 0);
    rig.log.begin_epoch(LeaderEpoch(2));
    rig.finish(cut).unwrap();
    assert_eq!([1, 2].map(|epoch| rig.end_of(epoch)), [Some((1, 3)), Some((2, 3))]);
}

#[test]
fn dropping_an_uncommitted_tail_takes_one_sync_and_reads_little() {
    let mut rig = Rig::new(LogConfig::default());
    for sequence in 0..5000 {
        rig.queue(ONE, producer(7, 0, sequence)).unwrap();
        rig.write().unwrap();
        rig.log.commit(Offset(i64::from(sequence) - 4));
        if sequence == 4000 {
            rig.checkpoint().unwrap();
        }
    }
    let before = rig.disk.usage();
    rig.truncate(4995).unwrap();
    let after = rig.disk.usage();
    assert_eq!(after.syncs - before.syncs, 1);
    assert!(after.read_bytes - before.read_bytes < 10_000);
    let sent = [4991, 4994, 4996, 4995].map(|sequence| rig.queue(ONE, producer(7, 0, sequence)).ok());
    assert_eq!(sent, [Some(4991), Some(4994), None, Some(4995)]);
}

#[test]
fn a_producers_first_batch_that_was_cut_is_not_overtaken() {
    let mut rig = Rig::new(small_segments());
    rig.fill(1);
    rig.queue(ONE, producer(7, 0, 0)).unwrap();
    rig.write().unwrap();
    rig.truncate(1).unwrap();
    let sent = [1, 0, 1].map(|sequence| rig.queue(ONE, producer(7, 0, sequence)));
    assert_eq!(sent, [Err(ErrorCode::OutOfOrderSequenceNumber), Ok(1), Ok(2)]);
}

#[test]
fn a_cut_below_the_high_watermark_finds_producers_in_the_log() {
    let mut rig = Rig::new(small_segments());
    for (epoch, sequence) in
        (0..30).map(|sequence| (0, sequence)).chain((0..30).map(|sequence| (1, sequence)))
    {
        rig.queue(ONE, producer(7, epoch, sequence)).unwrap();
        rig.fill(1);
        rig.log.commit(rig.log.written().offset);
    }
    rig.checkpoint().unwrap();
    rig.truncate(40).unwrap();
    for _ in 0..2 {
        assert_eq!(rig.log.committed().offset, Offset(40));
        let sent = [15, 19, 21, 20].map(|sequence| rig.queue(ONE, producer(7, 0, sequence)).ok());
        assert_eq!(sent, [Some(30), Some(38), None, Some(40)]);
        rig.reopen().unwrap();
    }
}

#[test]
fn what_follows_a_cut_never_takes_the_positions_of_what_was_cut() {
    let mut rig = Rig::new(small_segments());
    rig.fill(10);
    let read = rig.log.read(Offset(8), rig.log.written()).unwrap();
    let Records::Range { file, position, .. } =
        read.run(Limits { copy_below: 0, ..ANY }, Wait::Yes).unwrap().records
    else {
        panic!("no range")
    };
    let lookup = rig.log.find_time(9).unwrap();
    rig.truncate(8).unwrap();
    rig.fill(5);
    assert_eq!(file.size().unwrap(), position);
    assert!(matches!(read.run(ANY, Wait::Yes), Err(Error::Retired)));
    assert!(matches!(lookup.run(), Err(Error::Retired)));
}

#[test]
fn a_cut_ends_a_compaction_pass() {
    let mut rig = Rig::new(compacted());
    (0..100).for_each(|_| rig.put("key", Some("value")));
    let mut pass = rig.log.compaction(Offset(100), 0).unwrap();
    let mut cleaned = pass.next(1 << 20, &mut || true).unwrap();
    rig.truncate(40).unwrap();
    assert!(cleaned.is_some() && rig.log.swap(&mut cleaned).is_none());
    assert!(matches!(pass.next(1 << 20, &mut || true), Err(Error::Retired)));
    assert_eq!(rig.offsets(), (0..40).collect::<Vec<_>>());
}

#[test]
fn a_log_restarts_above_or_below_and_may_start_within_a_batch() {
    let mut rig = Rig::new(small_segments());
    rig.follow(1, 0..50);
    for start in [1000, 21] {
        let cut = rig.log.restart_at(Offset(start), 0);
        rig.finish(cut).unwrap();
        assert_eq!((rig.log.last_epoch(), rig.log.committed().offset), (None, Offset(start)));
        rig.log.replicate(batch(start - 1, 2, &[(0, "k", "v"); 3], None).into(), 0).unwrap();
        rig.write().unwrap();
        rig.reopen().unwrap();
        assert_eq!((rig.offsets(), rig.log.last_epoch()), (vec![start, start + 1], Some(LeaderEpoch(2))));
        assert_eq!(rig.disk.paths(".log").len(), 1);
    }
    for (end, start) in [(22, 21), (7, 7)] {
        rig.truncate(end).unwrap();
        assert_eq!((rig.log.start(), rig.log.assigned()), (Offset(start), Offset(start)));
    }
}

#[test]
fn a_full_disk_leaves_a_log_that_it_cannot_cut_as_it_was() {
    let mut rig = Rig::new(small_segments());
    rig.fill(50);
    rig.checkpoint().unwrap();
    rig.disk.set_full(true);
    for end in [0, 30] {
        assert!(matches!(rig.truncate(end), Err(Error::Io { .. })));
        rig.assert_every_seek_works();
    }
    rig.disk.set_full(false);
    rig.truncate(30).unwrap();
    assert_eq!(rig.offsets().len(), 30);
}
