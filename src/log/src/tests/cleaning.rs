use super::*;

const PLENTY: usize = 1 << 20;

fn bases(rig: &Rig) -> Vec<i64> {
    rig.log.segments.iter().map(|segment| segment.summary.base.0).collect()
}

fn apply_retention(rig: &mut Rig) {
    rig.trim(rig.log.retained_from(rig.log.written().offset, rig.now_ms)).unwrap();
    assert_eq!(rig.disk.paths(".log").len(), rig.log.segments.len());
}

#[test]
fn only_whole_segments_expire_and_at_last_the_active_one() {
    let mut rig = Rig::new(LogConfig { retention_ms: Some(25), ..small_segments() });
    rig.fill(70);
    assert_eq!(bases(&rig), [0, 22, 44, 66]);
    assert_eq!(rig.log.retained_from(Offset(30), rig.now_ms), Offset(22), "never past the high watermark");
    apply_retention(&mut rig);
    assert_eq!(bases(&rig), [44, 66]);
    rig.now_ms += 100;
    apply_retention(&mut rig);
    rig.reopen().unwrap();
    assert_eq!((bases(&rig), rig.log.start(), rig.log.assigned()), (vec![70], Offset(70), Offset(70)));
    assert!(!rig.log.has_expired_below(rig.log.retained_from(Offset(70), rig.now_ms)));
}

#[test]
fn a_segment_goes_only_if_the_retained_size_is_left() {
    let mut rig = Rig::new(LogConfig { retention_bytes: Some(2500), ..small_segments() });
    rig.fill(70);
    apply_retention(&mut rig);
    assert_eq!(bases(&rig), [22, 44, 66]);
}

#[test]
fn a_full_disk_does_not_stop_retention() {
    let mut rig = Rig::new(small_segments());
    rig.fill(70);
    rig.checkpoint().unwrap();
    rig.disk.set_full(true);
    assert!(rig.trim(Offset(44)).is_err());
    assert_eq!(rig.disk.paths(".log").len(), 2);
    rig.disk.set_full(false);
    rig.reopen().unwrap();
    assert_eq!(rig.log.start(), Offset(44));
}

#[test]
fn a_power_cut_after_retention_on_a_full_disk_leaves_no_hole() {
    for seed in 0..20 {
        let mut rig = Rig::new(small_segments());
        rig.fill(70);
        rig.checkpoint().unwrap();
        rig.disk.set_full(true);
        rig.log.advance_start(Offset(66));
        assert!(matches!(rig.log.checkpoint(false).run().outcome, Err(Error::Io { .. })));
        rig.disk.set_full(false);
        rig.disk.cut_power(&mut fastrand::Rng::with_seed(seed));
        rig.reopen().unwrap();
        rig.assert_every_seek_works();
    }
}

#[test]
fn the_last_value_of_each_key_stays_at_its_offset_however_little_memory_there_is() {
    // 400 bytes hold 14 keys.
    for (memory_bytes, passes) in [(PLENTY, 1), (400, 22)] {
        let mut rig = Rig::new(compacted());
        (0..300).for_each(|number| rig.put(&(number % 50).to_string(), Some("value")));
        rig.roll().unwrap();
        assert_eq!(rig.compact(memory_bytes).unwrap(), passes);
        rig.reopen().unwrap();
        assert_eq!((rig.offsets(), rig.log.start()), ((250..300).collect(), Offset(0)));
    }
}

#[test]
fn a_tombstone_outlives_what_it_deletes_by_the_retention() {
    let mut rig = Rig::new(compacted());
    rig.queue(&[("a", Some("old")), ("b", Some("kept")), ("a", None)], None).unwrap();
    rig.write().unwrap();
    rig.roll().unwrap();
    for (now_ms, offsets) in [(5000, vec![1, 2]), (5999, vec![1, 2]), (6000, vec![1])] {
        rig.now_ms = now_ms;
        rig.compact(PLENTY).unwrap();
        assert_eq!(rig.offsets(), offsets, "at {now_ms}");
        assert_eq!(
            rig.log.find_time(0).unwrap().run().unwrap().map(|found| (found.offset, found.timestamp)),
            Some((Offset(1), 0))
        );
    }
}

#[test]
fn a_producers_last_batch_stays_even_when_empty() {
    let mut rig = Rig::new(compacted());
    rig.queue(&[("a", Some("old"))], producer(7, 0, 0)).unwrap();
    rig.put("a", Some("new"));
    rig.roll().unwrap();
    rig.compact(PLENTY).unwrap();
    rig.disk.remove(&rig.disk.paths("shardlog.checkpoint")[0]).unwrap();
    rig.reopen().unwrap();
    assert_eq!(rig.offsets(), [1]);
    assert_eq!(rig.queue(&[("a", Some("old"))], producer(7, 0, 0)), Ok(0));
}

#[test]
fn a_lookup_by_time_passes_over_emptied_batches() {
    let mut rig = Rig::new(LogConfig { segment_bytes: 100, ..compacted() });
    for (id, now_ms) in [(1, 900), (2, 900), (3, 500)] {
        rig.now_ms = now_ms;
        rig.queue(&[("a", Some("value"))], producer(id, 0, 0)).unwrap();
    }
    rig.write().and_then(|()| rig.roll()).unwrap();
    rig.compact(PLENTY).unwrap();
    assert_eq!(rig.log.find_time(100).unwrap().run().unwrap().unwrap().offset, Offset(2));
    assert_eq!(rig.log.find_newest().unwrap().run().unwrap().unwrap().offset, Offset(2));
}

#[test]
fn the_lags_hold_compaction_back_and_force_it() {
    let lags = LogConfig { min_compaction_lag_ms: 100, max_compaction_lag_ms: 200, ..compacted() };
    let mut rig = Rig::new(LogConfig { min_cleanable_dirty_ratio: 0.9, ..lags });
    rig.fill(40);
    rig.roll().unwrap();
    assert_eq!(rig.compact(PLENTY).unwrap(), 0, "too young");
    rig.now_ms = 150;
    assert_eq!(rig.compact(PLENTY).unwrap(), 1);

    rig.put("0", Some("again"));
    rig.now_ms = 350;
    assert!(!rig.log.roll_for_compaction(rig.now_ms));
    rig.now_ms = 351;
    assert!(rig.log.roll_for_compaction(rig.now_ms));
    rig.write().unwrap();
    rig.compact(PLENTY).unwrap();
    assert_eq!(rig.offsets(), (1..=40).collect::<Vec<_>>(), "although little was dirty");
}

#[test]
fn a_read_planned_before_a_swap_never_sees_the_new_file() {
    let mut rig = Rig::new(compacted());
    (0..100).for_each(|_| rig.put("key", Some("value")));
    let read = rig.log.read(Offset(10), rig.log.written()).unwrap();
    rig.compact(PLENTY).unwrap();
    assert!(matches!(read.run(ANY, Wait::Yes), Err(Error::Retired)));
}

#[test]
fn a_result_is_dropped_if_retention_took_its_sources() {
    let mut rig = Rig::new(compacted());
    (0..100).for_each(|_| rig.put("key", Some("value")));
    let mut pass = rig.log.compaction(Offset(100), 0).unwrap();
    let mut cleaned = pass.next(PLENTY, &mut || true).unwrap();
    rig.trim(Offset(60)).unwrap();
    assert!(rig.log.swap(&mut cleaned).is_none());
    drop(cleaned);
    assert!(rig.disk.paths(".swap").is_empty());
}
