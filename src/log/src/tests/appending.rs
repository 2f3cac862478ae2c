use super::*;

const ONE: &[(&str, Option<&str>)] = &[("k", Some("v"))];

#[test]
fn seeks_work_from_memory_from_the_index_files_and_from_both() {
    let mut rig = Rig::new(small_segments());
    rig.fill(70);
    rig.assert_every_seek_works();
    rig.checkpoint().unwrap();
    assert!(rig.log.segments.iter().all(|segment| segment.recent.is_empty()), "the entries have left memory");
    rig.assert_every_seek_works();
    rig.fill(30);
    rig.assert_every_seek_works();
    assert_eq!(rig.log.find_newest().unwrap().run().unwrap().unwrap().offset, Offset(99));
    assert!(rig.log.find_time(100).is_none());
}

#[test]
fn a_read_stops_at_the_high_watermark_and_never_waits_unless_it_may() {
    let mut rig = Rig::new(LogConfig::default());
    rig.fill(3);
    let high_watermark = rig.log.written();
    rig.fill(3);
    assert!(rig.log.read(Offset(3), high_watermark).is_none());
    let read = rig.log.read(Offset(0), high_watermark).unwrap();
    assert_eq!(read.run(ANY, Wait::No).unwrap().available_bytes, high_watermark.position);

    rig.disk.set_cold(true);
    assert!(matches!(read.run(ANY, Wait::No), Err(Error::WouldBlock)));
    assert!(read.run(ANY, Wait::Yes).is_ok());
}

#[test]
fn only_a_quiet_log_whose_end_has_left_memory_needs_a_job_before_its_write() {
    let mut rig = Rig::new(LogConfig::default());
    rig.fill(1);
    for (quiet_ms, is_cold, jobs) in [(5000, false, 0), (10, true, 0), (5000, true, 1), (-5000, true, 1)] {
        rig.now_ms += quiet_ms;
        rig.disk.set_cold(is_cold);
        rig.queue(ONE, None).unwrap();
        for _ in 0..jobs {
            let job = rig.log.write(rig.now_ms, &mut Vec::new()).unwrap().expect("a job");
            rig.log.resume(job.run(), rig.now_ms).unwrap();
        }
        assert!(rig.log.write(rig.now_ms, &mut Vec::new()).unwrap().is_none(), "after {quiet_ms} ms");
        assert_eq!(rig.log.written().offset, rig.log.assigned());
    }
}

#[test]
fn a_segment_rolls_by_the_records_time() {
    let mut rig = Rig::new(LogConfig { segment_ms: 10, ..LogConfig::default() });
    rig.fill(25);
    assert_eq!(
        rig.log.segments.iter().map(|segment| segment.summary.base.0).collect::<Vec<_>>(),
        [0, 11, 22]
    );
}

#[test]
fn a_retry_is_recognised_while_its_original_is_still_queued() {
    let mut rig = Rig::new(small_segments());
    assert_eq!(rig.queue(ONE, producer(7, 0, 1)), Err(ErrorCode::OutOfOrderSequenceNumber), "on a new log");
    let sent = [0, 1, 0, 3].map(|sequence| rig.queue(ONE, producer(7, 0, sequence)));
    assert_eq!(sent, [Ok(0), Ok(1), Ok(0), Err(ErrorCode::OutOfOrderSequenceNumber)]);
}

#[test]
fn sequences_wrap_and_old_epochs_are_fenced() {
    let mut rig = Rig::new(small_segments());
    rig.fill(1);
    assert_eq!(rig.queue(&[ONE[0]; 2], producer(7, 3, i32::MAX)), Ok(1));
    assert_eq!(rig.queue(ONE, producer(7, 3, 1)), Ok(3));
    assert_eq!(rig.queue(ONE, producer(7, 4, 2)), Err(ErrorCode::OutOfOrderSequenceNumber));
    assert_eq!(rig.queue(ONE, producer(7, 2, 2)), Err(ErrorCode::InvalidProducerEpoch));
}

#[test]
fn a_failed_write_is_forgotten_and_its_producer_must_send_it_again() {
    let mut rig = Rig::new(small_segments());
    rig.fill(1);
    (0..4).for_each(|sequence| assert!(rig.queue(ONE, producer(7, 0, sequence)).is_ok()));
    rig.disk.fail_after(Some(0));
    assert!(matches!(rig.write(), Err(Error::Io { .. })));
    assert_eq!(rig.log.assigned(), Offset(1));

    rig.disk.fail_after(None);
    assert_eq!(rig.queue(ONE, producer(7, 0, 4)), Err(ErrorCode::OutOfOrderSequenceNumber));
    assert_eq!(rig.queue(ONE, producer(7, 0, 0)), Ok(1));
    rig.write().unwrap();
    rig.reopen().unwrap();
    assert_eq!(rig.offsets(), [0, 1], "what the failed write left behind is gone");
}

#[test]
fn invented_producer_ids_push_out_the_longest_silent() {
    let mut rig = Rig::new(LogConfig::default());
    for id in 0..3000 {
        rig.queue(ONE, producer(id, 0, 0)).unwrap();
        rig.write().unwrap();
    }
    assert!(rig.log.producers.last_batches().count() <= 1501);
    assert_eq!(rig.queue(ONE, producer(2000, 0, 0)), Ok(2000));
}

#[test]
fn a_silent_producer_expires() {
    let mut rig = Rig::new(LogConfig::default());
    rig.queue(ONE, producer(7, 0, 0)).unwrap();
    rig.write().unwrap();
    rig.log.expire_producers(0);
    assert_eq!(rig.queue(ONE, producer(7, 0, 0)), Ok(0));
    rig.log.expire_producers(1);
    assert_eq!(rig.queue(ONE, producer(7, 0, 0)), Ok(1));
}
