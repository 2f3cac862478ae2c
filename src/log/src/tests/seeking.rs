//! Finding an offset among batches that are larger than the index's interval.

use shardlog_wire::batch::HEADER_BYTES;

use super::*;

const RANGE: Limits = Limits { max_bytes: 50_000, at_least_one: true, copy_below: 0 };
const LAST_BYTE_OF_OFFSET: usize = 7;
const MAGIC: usize = 16;

/// A batch of two records for each size. Returns their positions too.
fn log_of(sizes: impl IntoIterator<Item = usize>) -> (Rig, Vec<u64>) {
    let mut rig = Rig::new(LogConfig::default());
    let write = |size| {
        let position = rig.log.written().position;
        rig.queue(&[("a", Some(&"x".repeat(size))), ("b", None)], None).unwrap();
        rig.write().unwrap();
        position
    };
    let positions = sizes.into_iter().map(write).collect();
    (rig, positions)
}

fn seek(rig: &Rig, offset: usize) -> Result<u64, Error> {
    match rig.log.read(Offset(offset as i64), rig.log.written()).unwrap().run(RANGE, Wait::Yes)?.records {
        Records::Range { position, .. } => Ok(position),
        _ => panic!("no range"),
    }
}

#[test]
fn among_large_batches_one_header_is_all_that_is_read() {
    let (mut rig, positions) = log_of([16_000; 20]);
    for _in_memory_then_in_files in 0..2 {
        seek(&rig, 5).expect("the index is mapped");
        for (batch, &position) in positions.iter().enumerate().take(15).skip(2) {
            let before = rig.disk.usage().read_bytes;
            assert_eq!(seek(&rig, 2 * batch).unwrap(), position);
            assert_eq!(rig.disk.usage().read_bytes - before, HEADER_BYTES);
        }
        rig.checkpoint().unwrap();
    }
}

#[test]
fn every_offset_is_found_among_batches_of_any_size() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut rig, positions) = log_of((0..300).map(|_| rng.choice([10, 1500, 5000, 20_000]).unwrap()));
    for _in_memory_then_in_files in 0..2 {
        (0..600)
            .for_each(|offset| assert_eq!(seek(&rig, offset).unwrap(), positions[offset / 2], "{offset}"));
        rig.checkpoint().unwrap();
    }
}

#[test]
fn a_damaged_batch_does_not_hide_those_before_it() {
    // The second gives it the offsets of the batch before.
    for at in [MAGIC, LAST_BYTE_OF_OFFSET] {
        let (rig, positions) = log_of([16_000, 10, 10, 16_000, 16_000].into_iter().chain([10; 5]));
        rig.disk.tamper(&rig.disk.paths(".log")[0], |bytes| bytes[positions[4] as usize + at] = 6);
        (0..8).for_each(|offset| assert_eq!(seek(&rig, offset).unwrap(), positions[offset / 2], "{offset}"));
    }
}

#[test]
fn a_read_among_large_batches_keeps_to_the_high_watermark_and_never_waits_unless_it_may() {
    let (mut rig, positions) = log_of([16_000, 16_000, 10, 16_000]);
    let high_watermark = rig.log.written();
    (0..3).for_each(|_| rig.put("k", Some(&"x".repeat(16_000))));
    for (offset, batch) in [(4, 2), (6, 3)] {
        let read = rig.log.read(Offset(offset), high_watermark).unwrap();
        assert_eq!(
            read.run(RANGE, Wait::No).unwrap().available_bytes,
            high_watermark.position - positions[batch]
        );
        rig.disk.set_cold(true);
        assert!(matches!(read.run(RANGE, Wait::No), Err(Error::WouldBlock)));
        rig.disk.set_cold(false);
    }
}

#[test]
fn direct_reads_find_large_batches_too() {
    let (mut rig, _) = log_of([16_000, 10, 5000, 16_000, 16_000, 10, 20_000, 20_000]);
    let buffered: Vec<_> = (0..16).map(|offset| rig.fetch(Offset(offset))).collect();
    rig.disk.set_direct(true);
    rig.reopen().unwrap();
    assert!((0..16).map(|offset| rig.fetch(Offset(offset))).eq(buffered));
}
