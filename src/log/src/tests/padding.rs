//! The padding of buffered writes. The seeded tests of crashes and of replicas cover it too.

use super::*;
use crate::padding::STEP;

const STEP_BYTES: usize = STEP as usize;

fn padded(config: LogConfig) -> Rig {
    let mut rig = Rig::new(config);
    rig.log.start_padding();
    rig
}

fn sizes(rig: &Rig) -> Vec<usize> {
    rig.files().iter().map(Vec::len).collect()
}

#[test]
fn after_any_write_the_rest_of_the_step_reads_as_one_unfinished_batch() {
    let (mut rig, mut plain) = (padded(LogConfig::default()), Rig::new(LogConfig::default()));
    // So that the batches end at every distance from a step's end that is shorter than a header.
    for short_by in (0..70).chain([4090, 4096, 4100]) {
        for len in [100, 5000, 10_000] {
            [&mut rig, &mut plain].into_iter().for_each(|rig| rig.put("key", Some(&"x".repeat(len))));
        }
        let overhead = batch(0, 0, &[(0, "key", &"x".repeat(20_000))], None).len() - 20_000;
        let filling = STEP_BYTES - rig.log.size() as usize % STEP_BYTES - short_by - overhead;
        for len in [filling, 10] {
            [&mut rig, &mut plain].into_iter().for_each(|rig| rig.put("key", Some(&"x".repeat(len))));
            let (file, batches) = (rig.files().remove(0), plain.files().remove(0));
            let rest = file.strip_prefix(&batches[..]).unwrap();
            assert_eq!(file.len(), batches.len().next_multiple_of(STEP_BYTES));
            assert!(len == 10 || rest.len() == short_by);
            let mut unfinished = vec![0; STEP_BYTES];
            unfinished[8] = 0x7f;
            assert!(rest == &unfinished[..rest.len()], "{short_by} bytes short");
        }
    }
}

#[test]
fn its_end_a_roll_a_stop_and_a_recovery_each_cut_it_off() {
    let ways: [fn(&mut Rig); 4] = [
        |rig| {
            rig.log.end_padding();
            rig.write().unwrap();
        },
        |rig| rig.roll().unwrap(),
        |rig| {
            let last = rig.log.checkpoint(true);
            rig.save(last).unwrap();
        },
        |rig| rig.reopen().unwrap(),
    ];
    for cut_off in ways {
        let mut rig = padded(LogConfig::default());
        rig.fill(10);
        rig.checkpoint().unwrap();
        assert_eq!(sizes(&rig), [STEP_BYTES]);
        cut_off(&mut rig);
        assert_eq!((sizes(&rig)[0] as u64, rig.recovery.cut_bytes), (rig.log.size(), 0));
        rig.assert_every_seek_works();
    }
}

#[test]
fn once_it_has_ended_no_write_adds_more_and_an_end_that_failed_is_given_up() {
    let mut rig = padded(LogConfig::default());
    rig.fill(1);
    rig.log.end_padding();
    rig.disk.fail_after(Some(0));
    rig.write().unwrap_err();
    assert!(rig.log.pads() && !rig.log.has_unwritten());

    rig.disk.fail_after(None);
    rig.log.end_padding();
    rig.fill(2);
    assert_eq!((rig.log.pads(), sizes(&rig)), (false, vec![rig.log.size() as usize]));
}

#[test]
fn a_write_that_failed_is_tried_again_without() {
    let mut rig = padded(LogConfig::default());
    rig.queue(&[("lost", None)], None).unwrap();
    rig.disk.fail_after(Some(0));
    rig.write().unwrap_err();
    rig.disk.fail_after(None);
    rig.fill(1);
    assert_eq!(sizes(&rig), [rig.log.size() as usize]);
}

#[test]
fn none_is_left_when_a_segment_reaches_its_size_or_its_age() {
    for (segment_bytes, segment_ms) in [(1 << 20, i64::MAX), (1 << 30, 100)] {
        let (mut rig, mut spare_bytes) =
            (padded(LogConfig { segment_bytes, segment_ms, ..LogConfig::default() }), Vec::new());
        while sizes(&rig).len() == 1 {
            spare_bytes.push(sizes(&rig)[0] - rig.log.size() as usize);
            rig.put("key", Some(&"x".repeat(9000)));
            rig.now_ms += 1;
        }
        assert!(spare_bytes[50] > 0 && spare_bytes.ends_with(&[0]), "{spare_bytes:?}");
    }
}

#[test]
fn recovery_takes_what_a_crash_leaves_of_it_for_no_fault_and_anything_else_for_damage() {
    let reopen_with = |change: fn(&mut Vec<u8>, usize)| {
        let mut rig = padded(LogConfig::default());
        rig.fill(10);
        let sound = rig.log.size() as usize;
        rig.roll().and_then(|()| rig.checkpoint()).unwrap();
        rig.fill(10);
        rig.disk.tamper(&rig.disk.paths(".log")[0], |bytes| {
            bytes.resize(STEP_BYTES, 0);
            change(bytes, sound);
        });
        rig.reopen().map(|()| (rig.recovery.cut_bytes, rig.offsets().len())).map_err(|it| it.is_damage())
    };
    assert_eq!(reopen_with(|bytes, sound| bytes[sound + 8] = 0x7f), Ok((0, 20)));
    assert_eq!(reopen_with(|bytes, _| bytes.truncate(8192)), Ok((0, 20)));
    assert_eq!(reopen_with(|bytes, sound| bytes[sound + 9] = 0x7f), Err(true));
    assert_eq!(reopen_with(|bytes, _| bytes.resize(STEP_BYTES + 4096, 0)), Err(true));
}
