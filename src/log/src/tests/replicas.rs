//! Seeded runs of a replica that follows, leads, commits and is cut, against a list of batches. The
//! disk fails at any call, and then the process or the machine crashes.

use fastrand::Rng;
use shardlog_wire::batch::{Batch, BatchHeader};

use super::*;

fn header(bytes: &[u8]) -> BatchHeader {
    Batch::parse(bytes).unwrap().unwrap().header
}

#[derive(Default)]
struct Model {
    /// Every batch that was queued, and that reaches the start.
    batches: Vec<Vec<u8>>,
    /// The log starts at the first for sure, and at the second at most.
    start: (i64, i64),
    /// Below here batches survive the process, and below there the machine.
    written: i64,
    synced: i64,
    /// The high watermark is no higher, and compaction has changed nothing beyond it.
    committed: i64,
    /// A cut that is under way may leave the log empty, here.
    emptying: Option<i64>,
    epoch: i32,
    /// Rises with every batch, so that no producer has an epoch twice.
    producer_epoch: i16,
}

impl Model {
    fn end(&self) -> i64 {
        self.batches.last().map_or(self.start.0, |last| header(last).end_offset().0.max(self.start.0))
    }

    fn headers(&self) -> impl DoubleEndedIterator<Item = BatchHeader> {
        self.batches.iter().map(|bytes| header(bytes))
    }

    /// What a leader could send next.
    fn invent(&mut self, rig: &Rig, rng: &mut Rng) -> Vec<u8> {
        let count = if rng.u8(..30) == 0 { 90 } else { rng.usize(1..4) };
        let texts: Vec<_> = (0..count).map(|_| (rng.u8(..30).to_string(), rng.u64(..).to_string())).collect();
        let records: Vec<_> =
            texts.iter().map(|(key, value)| (rng.i64(0..500) + rig.now_ms, &**key, &**value)).collect();
        let gap = match rng.u8(..60) {
            0 => 1 << rng.u8(31..34),
            1..6 => rng.i64(1..20),
            _ if rig.log.size() == 0 && self.batches.is_empty() => -rng.i64(0..count as i64).min(self.end()),
            _ => 0,
        };
        self.epoch += i32::from(rng.u8(..10) == 0);
        self.producer_epoch += 1;
        let id = rng.i64(0..4);
        let from = match self.headers().rfind(|header| header.producer().is_some_and(|from| from.id.0 == id))
        {
            _ if id == 0 => None,
            Some(_) if rng.u8(..20) == 0 => producer(id, self.producer_epoch, 0),
            Some(last) => last.producer().map(|from| after(from, &last)),
            None => producer(id, self.producer_epoch, rng.i32(0..100)),
        };
        let bytes = batch(self.end() + gap, self.epoch, &records, from);
        if rng.u8(..15) > 0 {
            return bytes;
        }
        let mut emptied = header(&bytes);
        emptied.record_count = 0;
        shardlog_wire::batch::assemble(emptied, Compression::None, &[])
    }

    /// Mostly near the end, as after a failover.
    fn any_offset(&self, rng: &mut Rng) -> i64 {
        let back = if rng.bool() { rng.usize(..6) } else { rng.usize(..=self.batches.len()) };
        let near = self.headers().nth_back(back).map_or(self.start.0, |header| header.end_offset().0);
        (near + if rng.bool() { 0 } else { rng.i64(-3..3) }).max(0)
    }

    fn cut(&mut self, rig: &mut Rig, rng: &mut Rng) -> Result<(), Error> {
        let (end, start) = (self.any_offset(rng), rig.log.start().0);
        let mut kept = self.headers().take_while(|header| header.end_offset().0 <= end).count();
        let cut = if rng.u8(..6) == 0 {
            let start = end + rng.i64(0..2) * 40;
            (kept, self.emptying) = (0, Some(start));
            rig.log.restart_at(Offset(start), rig.now_ms)
        } else {
            self.emptying = (kept == 0).then_some(end.min(start));
            rig.log.truncate(Offset(end), rig.now_ms)
        };
        if let Some(last) = self.batches[..kept].last() {
            let end = header(last).end_offset().0;
            (self.written, self.synced) = (self.written.min(end), self.synced.min(end));
        }
        let before = rig.log.written().bytes;
        match rig.finish(cut) {
            Err(Error::Io { .. }) if rng.bool() => {
                self.emptying = None;
                self.check(rig, self.end());
                rig.disk.fail_after(Some(rng.usize(..100)));
                return Ok(());
            }
            outcome => outcome?,
        }
        assert_eq!(rig.log.written().bytes, before);
        self.batches.truncate(kept);
        if let Some(start) = self.emptying.take() {
            (self.start, self.committed) = ((start, start), start);
        }
        self.committed = self.committed.min(self.end());
        self.check(rig, self.end());
        Ok(())
    }

    fn step(&mut self, rig: &mut Rig, rng: &mut Rng) -> Result<(), Error> {
        rig.now_ms += rng.i64(0..200);
        rig.vary_padding(rng)?;
        match rng.u8(..30) {
            0 => rig.log.flushed(rig.log.flush().run()?),
            1 | 2 => rig.checkpoint()?,
            3 if rng.bool() => {
                let start = self.any_offset(rng).clamp(self.start.1, self.end());
                (self.start.1, self.committed) = (start, self.committed.max(start));
                rig.trim(Offset(start))?;
                self.start.0 = start;
                self.check(rig, self.end());
            }
            4 | 5 => {
                rig.compact_below(rig.log.committed().offset, rng.usize(300..1500))?;
                self.check(rig, self.end());
            }
            6..9 => self.cut(rig, rng)?,
            9..14 => {
                let offset = Offset(self.any_offset(rng));
                let (before, known) = (rig.log.committed(), rig.log.mark_at_or_below(offset));
                rig.log.commit(offset);
                assert_eq!(rig.log.committed().offset, known.offset);
                assert!(known.offset <= offset.max(before.offset) && known.bytes >= before.bytes);
                self.committed = self.committed.max(known.offset.0);
            }
            // It is elected, and replaced before it writes.
            14 => rig.log.begin_epoch(LeaderEpoch(self.epoch + 1)),
            _ => {
                let first = self.batches.len();
                for _ in 0..rng.usize(1..8) {
                    let batch = self.invent(rig, rng);
                    self.batches.push(batch);
                }
                rig.log.replicate(self.batches[first..].concat().into(), rig.now_ms).unwrap();
                rig.write()?;
            }
        }
        (self.written, self.synced) = (rig.log.written().offset.0, rig.log.synced().0);
        Ok(())
    }

    /// The log is the model up to some end, less what compaction may take. Takes that for the model.
    fn check(&mut self, rig: &Rig, at_least: i64) {
        rig.check_all().unwrap();
        let log = &rig.log;
        let (start, end, got) = (log.start().0, log.written().offset.0, rig.batches(log.written()));
        if self.emptying.take() == Some(start) && end == start {
            (self.batches, self.start, self.committed) = (Vec::new(), (start, start), start);
        } else {
            assert!((at_least..=self.end()).contains(&end), "the log ends at {end}, and {at_least} was safe");
            assert!((self.start.0..=self.start.1).contains(&start), "{start} is not in {:?}", self.start);
        }
        self.batches.retain(|bytes| (start + 1..=end).contains(&header(bytes).end_offset().0));
        let is_whole =
            |bytes: &&Vec<u8>| !log.config.compact || header(bytes).end_offset().0 > self.committed;
        assert!(got.iter().filter(is_whole).eq(self.batches.iter().filter(is_whole)), "the batches differ");
        let identity = |header: BatchHeader| (header.base_offset, header.end_offset(), header.leader_epoch());
        assert!(
            got.iter().all(|bytes| self.headers().any(|known| identity(known) == identity(header(bytes))))
        );
        self.batches = got;
        (self.written, self.synced, self.start) = (end, log.synced().0, (start, start));
        self.committed = self.committed.min(end);

        let committed = log.committed();
        assert!(
            (start..=self.committed).contains(&committed.offset.0) && committed.bytes <= log.written().bytes
        );
        let below = self.batches.iter().filter(|bytes| header(bytes).end_offset() <= committed.offset);
        assert!(rig.batches(committed).iter().eq(below), "a read ends at the high watermark");
        self.check_lookups(rig);
        if !log.config.compact {
            self.check_epochs_and_producers(log);
        }
    }

    fn check_lookups(&self, rig: &Rig) {
        let (log, mut times, mut scratch) = (&rig.log, Vec::new(), Vec::new());
        for bytes in &self.batches {
            let batch = Batch::parse(bytes).unwrap().unwrap();
            let found =
                log.read(batch.header.last_offset(), log.written()).unwrap().run(ANY, Wait::Yes).unwrap();
            assert!(matches!(found.records, Records::Bytes(found) if found.starts_with(bytes)));
            let records = batch.records(&mut scratch).unwrap().map(Result::unwrap);
            times.extend(records.map(|record| (record.offset, record.timestamp)));
        }
        times.retain(|&(offset, _)| offset >= log.start());
        for &(_, wanted) in times.iter().step_by(times.len() / 8 + 1) {
            let found =
                log.find_time(wanted).unwrap().run().unwrap().map(|found| (found.offset, found.timestamp));
            assert_eq!(found, times.iter().copied().find(|&(_, timestamp)| timestamp >= wanted));
        }
        for segment in &log.segments {
            let scanned = segment::Segment::reindex(&segment.files, segment.summary.size, 0).unwrap().summary;
            assert_eq!((segment.summary.newest, segment.summary.end), (scanned.newest, scanned.end));
        }
    }

    fn check_epochs_and_producers(&self, log: &Log) {
        assert_eq!(log.last_epoch(), self.headers().next_back().and_then(|last| last.leader_epoch()));
        for epoch in self.headers().filter_map(|header| header.leader_epoch()) {
            let next = self.headers().find(|header| header.leader_epoch() > Some(epoch));
            assert_eq!(
                log.end_of_epoch(epoch),
                Some((epoch, next.map_or(log.assigned(), |next| next.base_offset)))
            );
        }
        for id in 1..4 {
            let sent = self.headers().rev().filter_map(|header| Some((header.producer()?, header)));
            let sent: Vec<_> = sent.filter(|(from, _)| from.id.0 == id).take(4).collect();
            let Some((latest, last)) = sent.first() else { continue };
            let check = |from, header| {
                log.producers
                    .check(from, header, log.assigned())
                    .map(|found| found.map(|found| found.base_offset))
            };
            assert_eq!(check(after(*latest, last), last), Ok(None));
            for (from, header) in sent.iter().filter(|(from, _)| from.epoch == latest.epoch) {
                assert_eq!(check(*from, header), Ok(Some(header.base_offset)));
            }
        }
    }
}

fn after(from: Producer, header: &BatchHeader) -> Producer {
    Producer { base_sequence: from.base_sequence + header.last_offset_delta + 1, ..from }
}

fn run(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut rig =
        Rig::new(at_times_roomy(if seed.is_multiple_of(3) { compacted() } else { small_segments() }, seed));
    let mut model = Model::default();
    for _ in 0..10 {
        rig.disk.fail_after(Some(rng.usize(..200)));
        while model.step(&mut rig, &mut rng).is_ok() {}
        let power_cut = rig.crash(&mut rng);
        model.check(&rig, if power_cut { model.synced } else { model.written });
    }
}

#[test]
fn a_replica_keeps_what_is_safe_and_nothing_cut_returns_whichever_call_is_the_last() {
    for_each_seed(60, run);
}
