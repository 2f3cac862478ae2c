use super::*;

fn checkpointed(records: usize) -> Rig {
    let mut rig = Rig::new(small_segments());
    rig.fill(records);
    rig.checkpoint().unwrap();
    rig
}

#[test]
fn only_what_follows_the_checkpoint_is_scanned() {
    let mut rig = checkpointed(50);
    rig.reopen().unwrap();
    assert_eq!(rig.recovery, Recovery::default());
    assert!(!rig.log.is_dirty());

    rig.fill(30);
    let since = rig.log.unsaved_bytes();
    rig.reopen().unwrap();
    assert_eq!(rig.recovery, Recovery { scanned_bytes: since, ..Recovery::default() });
    rig.assert_every_seek_works();
}

#[test]
fn producers_are_known_from_the_checkpoint_and_from_the_scan() {
    let mut rig = Rig::new(small_segments());
    let send = |rig: &mut Rig, sequence| rig.queue(&[("k", None)], producer(7, 0, sequence));
    send(&mut rig, 0).unwrap();
    rig.write().unwrap();
    send(&mut rig, 1).unwrap();
    rig.checkpoint().unwrap();
    rig.write().unwrap();
    send(&mut rig, 2).unwrap();
    rig.reopen().unwrap();
    assert_eq!(rig.log.assigned(), Offset(2), "the last was never written");
    assert_eq!([0, 1, 3, 2].map(|sequence| send(&mut rig, sequence).ok()), [Some(0), Some(1), None, Some(2)]);
}

#[test]
fn a_segment_that_lost_its_tail_takes_the_later_ones_with_it() {
    let mut rig = Rig::new(small_segments());
    rig.fill(5);
    let boundary = rig.log.written().position as usize;
    rig.fill(60);
    rig.disk.tamper(&rig.disk.paths(".log")[0], |bytes| bytes.truncate(boundary));
    rig.reopen().unwrap();
    assert_eq!((rig.offsets(), rig.disk.paths(".log").len()), (vec![0, 1, 2, 3, 4], 1));
}

#[test]
fn indexes_that_are_missing_short_or_wrong_are_rebuilt() {
    let mut rig = checkpointed(100);
    let (offsets, times) = (rig.disk.paths(".index"), rig.disk.paths(".timeindex"));
    rig.disk.remove(&offsets[0]).unwrap();
    rig.disk.tamper(&times[1], |bytes| bytes.truncate(5));
    rig.disk.tamper(&offsets[2], |bytes| bytes.fill(1));
    rig.disk.tamper(&times[4], |bytes| bytes.fill(0));
    for _ in 0..2 {
        rig.reopen().unwrap();
        rig.assert_every_seek_works();
        rig.fill(5);
        rig.checkpoint().unwrap();
    }
    rig.reopen().unwrap();
    assert_eq!(rig.disk.paths(".index").len(), rig.disk.paths(".log").len());
}

#[test]
fn damage_below_the_checkpoint_is_reported_and_nothing_is_cut() {
    let mut rig = checkpointed(70);
    let logs = rig.disk.paths(".log");
    rig.disk.tamper(&logs[1], |bytes| bytes.truncate(100));
    assert!(matches!(rig.reopen(), Err(Error::Damaged { path, position: 100, .. }) if path == logs[1]));
    assert_eq!(rig.disk.paths(".log"), logs);

    rig.disk.remove(&logs[1]).unwrap();
    assert!(rig.reopen().unwrap_err().to_string().contains("missing"));
}

#[test]
fn the_oldest_segments_may_be_removed_by_hand() {
    let mut rig = checkpointed(70);
    let second = rig.log.segments[1].summary.base;
    rig.disk.remove(&rig.disk.paths(".log")[0]).unwrap();
    rig.reopen().unwrap();
    assert_eq!(rig.log.start(), second);
    rig.assert_every_seek_works();
}

#[test]
fn recovery_removes_nothing_on_the_word_of_a_checkpoint_that_a_power_cut_can_undo() {
    for (calls, seed) in (0..10).flat_map(|calls| (0..20).map(move |seed| (calls, seed))) {
        let mut rig = checkpointed(70);
        rig.disk.fail_after(Some(calls));
        _ = rig.trim(Offset(66));
        rig.disk.fail_after(None);
        rig.reopen().unwrap();
        rig.disk.cut_power(&mut fastrand::Rng::with_seed(seed));
        rig.reopen().unwrap();
        assert_eq!(rig.offsets().last(), Some(&69));
    }
}

#[test]
fn a_damaged_checkpoint_is_refused_and_without_it_all_is_scanned() {
    let mut rig = checkpointed(70);
    let path = rig.disk.paths("shardlog.checkpoint").remove(0);
    rig.disk.tamper(&path, |bytes| bytes[9] ^= 1);
    assert!(rig.reopen().unwrap_err().to_string().contains("does not match its CRC"));
    rig.disk.remove(&path).unwrap();
    rig.reopen().unwrap();
    assert_eq!((rig.recovery.scanned_bytes, rig.offsets().len()), (rig.log.size(), 70));
}

#[test]
fn many_logs_checkpointed_together_survive_a_power_cut() {
    let disk = FakeDisk::default();
    let rig = |index| {
        let (log, recovery) = open(&disk, index, small_segments().into()).unwrap();
        Rig { disk: disk.clone(), log, recovery, now_ms: 0, tails: BlockCache::new(0) }
    };
    let mut rigs: Vec<_> = (0..40).map(rig).collect();
    rigs.iter_mut().for_each(|rig| rig.fill(30));
    let saved = Checkpoint::run_all(rigs.iter_mut().map(|rig| rig.log.checkpoint(true)).collect());
    assert!(rigs.iter_mut().zip(saved).all(|(rig, saved)| rig.log.saved(saved).0.is_ok()));
    disk.cut_power(&mut fastrand::Rng::with_seed(1));
    assert!((0..40).all(|index| rig(index).offsets().len() == 30));
}

/// Bytes that a release wrote. They must open in every later one.
#[test]
fn a_version_1_checkpoint_is_read_and_written_unchanged() {
    let mut rig = Rig::new(small_segments());
    rig.fill(25);
    rig.queue(&[("k", None)], producer(7, 1, 9)).unwrap();
    rig.write().unwrap();
    rig.trim(Offset(2)).unwrap();
    let path = rig.disk.paths("shardlog.checkpoint").remove(0);
    let released = "534c435001040400b20102002cb20f012a2a0100002a0038aebd8b940254f4a9b6c20d010000\
                    001500000758d80e012a2c34d302013232012c2c320008aeca84de070cc78691d30401000000\
                    030000010e8e020132010004010e02143232013232001202000000cbdcd8d9";
    rig.disk.tamper(&path, |bytes| {
        assert_eq!(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>(), released)
    });
    rig.reopen().unwrap();
    assert_eq!((rig.log.start(), rig.recovery.scanned_bytes), (Offset(2), 0));
}
