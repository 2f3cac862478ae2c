//! What is particular to direct I/O. The seeded tests of crashes cover both modes.

use shardlog_shards::direct::BLOCK_BYTES;

use super::*;

fn direct(config: LogConfig) -> Rig {
    let mut rig = Rig::new(config);
    rig.disk.set_direct(true);
    rig.reopen().unwrap();
    rig
}

#[test]
fn only_the_active_segment_is_padded_and_a_stop_leaves_the_same_files_as_buffered() {
    let [mut direct, mut buffered] = [direct(small_segments()), Rig::new(small_segments())];
    direct.fill(100);
    buffered.fill(100);
    let (padded, plain) = (direct.files(), buffered.files());
    assert!(plain.len() > 3 && padded[..padded.len() - 1] == plain[..plain.len() - 1]);
    assert_eq!(padded[padded.len() - 1].len(), BLOCK_BYTES);
    direct.assert_every_seek_works();

    let last = direct.log.checkpoint(true);
    direct.save(last).unwrap();
    assert_eq!(direct.files(), plain);
}

#[test]
fn recovery_takes_padding_for_no_fault_in_any_segment() {
    let mut rig = direct(small_segments());
    rig.fill(50);
    rig.checkpoint().unwrap();
    rig.fill(50);
    // As if no trim had been durable.
    rig.disk
        .paths(".log")
        .iter()
        .for_each(|path| rig.disk.tamper(path, |bytes| bytes.resize(BLOCK_BYTES, 0)));
    rig.reopen().unwrap();
    assert_eq!(rig.recovery.cut_bytes, 0);
    rig.fill(1);
    assert_eq!(rig.offsets(), Vec::from_iter(0..101));
}

#[test]
fn more_than_padding_after_a_sealed_segment_is_damage() {
    let mut rig = direct(small_segments());
    rig.fill(50);
    rig.checkpoint().unwrap();
    rig.disk.tamper(&rig.disk.paths(".log")[0], |bytes| bytes.resize(BLOCK_BYTES, 1));
    assert!(matches!(rig.reopen(), Err(Error::Damaged { .. })));
}

#[test]
fn the_tail_is_read_from_memory_and_the_rest_from_the_disk_with_a_read_ahead() {
    let mut rig = direct(LogConfig::default());
    (0..100).for_each(|_| rig.put("key", Some(&"x".repeat(5000))));
    let limits = Limits { max_bytes: 80_000, at_least_one: true, copy_below: 0 };
    let read = |offset, wait| rig.log.read(Offset(offset), rig.log.written()).unwrap().run(limits, wait);
    let shared = |found: Found| match found.records {
        Records::Shared { bytes, ahead, .. } => (bytes.pieces.concat(), ahead),
        _ => panic!("not shared"),
    };
    let file = rig.files().remove(0);
    let batch_bytes = rig.log.size() as usize / 100;

    let (tail, ahead) = shared(read(98, Wait::No).unwrap());
    assert!(tail == file[98 * batch_bytes..100 * batch_bytes] && ahead.is_none());
    assert_eq!(rig.disk.usage().read_bytes / BLOCK_BYTES, 0);

    assert!(matches!(read(0, Wait::No), Err(Error::WouldBlock)));
    let (start, ahead) = shared(read(0, Wait::Yes).unwrap());
    assert!(start == file[..80_000]);
    assert!(matches!(read(15, Wait::No), Err(Error::WouldBlock)));
    ahead.unwrap().run();
    assert!(shared(read(15, Wait::No).unwrap()).0 == file[15 * batch_bytes..][..80_000]);
}

#[test]
fn a_failed_write_is_forgotten_and_what_shared_its_block_is_kept() {
    let mut rig = direct(LogConfig::default());
    rig.fill(3);
    rig.queue(&[("lost", Some("value"))], None).unwrap();
    rig.disk.fail_after(Some(0));
    rig.write().unwrap_err();
    rig.disk.fail_after(None);
    rig.fill(2);
    rig.reopen().unwrap();
    assert_eq!(Vec::from_iter(rig.entries().into_iter().map(|(_, key, _)| key)), ["0", "1", "2", "3", "4"]);
}

#[test]
fn the_empty_segment_of_a_failed_roll_costs_no_later_one() {
    let mut rig = direct(small_segments());
    rig.fill(100);
    rig.disk.create(&rig.log.directory().file(Offset(5), "log")).unwrap();
    rig.reopen().unwrap();
    assert_eq!(rig.offsets(), Vec::from_iter(0..100));
}
