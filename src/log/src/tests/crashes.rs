//! Seeded runs of every operation against a simple model, with the disk failing at any call, and
//! then a crash of the process or of the machine.

use std::collections::BTreeMap;

use super::*;

/// Steps that are taken only when asked for.
const TRIM: u8 = 20;
const ROLL: u8 = 21;

#[derive(Default)]
struct Model {
    /// Every record that was appended, by offset.
    entries: Vec<Entry>,
    /// Below here they survive the process, and below there the machine.
    written: i64,
    synced: i64,
    /// The log starts at the first for sure, and at the second at most.
    start: (i64, i64),
}

impl Model {
    fn step(&mut self, rig: &mut Rig, rng: &mut fastrand::Rng) -> Result<(), Error> {
        rig.vary_padding(rng)?;
        self.act(rng.u8(..20), rig, rng)
    }

    fn act(&mut self, choice: u8, rig: &mut Rig, rng: &mut fastrand::Rng) -> Result<(), Error> {
        rig.now_ms += rng.i64(0..200);
        match choice {
            0 => rig.log.flushed(rig.log.flush().run()?),
            1 => rig.checkpoint()?,
            2 | TRIM if choice == TRIM || rng.u8(..3) == 0 => {
                let start = rng.i64(rig.log.start().0..=self.written);
                self.start.1 = start;
                rig.trim(Offset(start))?;
                self.start.0 = start;
            }
            ROLL => rig.roll()?,
            3 | 4 => _ = rig.compact(rng.usize(300..1500))?,
            _ => {
                for _ in 0..rng.usize(1..4) {
                    let texts: Vec<_> = (0..rng.usize(1..6))
                        .map(|_| (rng.u8(..30).to_string(), rng.u64(..).to_string()))
                        .collect();
                    let records: Vec<_> = texts
                        .iter()
                        .map(|(key, value)| (&**key, (rng.u8(..8) > 0).then_some(&**value)))
                        .collect();
                    let base = rig.queue(&records, None).unwrap();
                    assert_eq!(base, self.entries.len() as i64);
                    self.entries.extend(
                        (base..)
                            .zip(records)
                            .map(|(offset, (key, value))| (offset, key.into(), value.map(Into::into))),
                    );
                }
                rig.write()?;
            }
        }
        (self.written, self.synced) = (rig.log.written().offset.0, rig.log.synced().0);
        Ok(())
    }

    /// The log is the model up to some end, less what compaction may take.
    fn check(&mut self, rig: &Rig, at_least: i64) {
        let (start, end) = (rig.log.start().0, rig.log.written().offset.0);
        assert!(
            (at_least..=self.entries.len() as i64).contains(&end),
            "the log ends at {end}, and {at_least} was safe"
        );
        assert!(
            (self.start.0..=self.start.1).contains(&start),
            "the log starts at {start}, not in {:?}",
            self.start
        );
        self.entries.truncate(end as usize);
        (self.written, self.synced, self.start) = (end, rig.log.synced().0, (self.start.0, start));

        rig.check_all().unwrap();
        let (got, want) = (rig.entries(), &self.entries[start as usize..]);
        if !rig.log.config.compact {
            return assert_eq!(got, want);
        }
        assert!(got.iter().all(|entry| *entry == self.entries[entry.0 as usize]), "a record has changed");
        let table = |entries: &[Entry]| {
            let latest: BTreeMap<_, _> =
                entries.iter().map(|(_, key, value)| (key.clone(), value.clone())).collect();
            latest.into_iter().filter(|(_, value)| value.is_some()).collect::<Vec<_>>()
        };
        assert_eq!(table(&got), table(want));
    }
}

fn run(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut rig =
        Rig::new(at_times_roomy(if seed.is_multiple_of(3) { small_segments() } else { compacted() }, seed));
    let mut model = Model::default();
    for _ in 0..8 {
        rig.disk.fail_after(Some(rng.usize(..250)));
        while model.step(&mut rig, &mut rng).is_ok() {}
        let power_cut = rig.crash(&mut rng);
        model.check(&rig, if power_cut { model.synced } else { model.written });
    }
}

#[test]
fn a_power_cut_at_every_call_of_appending_rolling_saving_deleting_and_compacting_loses_nothing_safe() {
    for_each_seed(5, |seed| {
        for choice in [0, 1, 3, 5, TRIM, ROLL] {
            at_every_call(|calls| {
                let (mut rng, mut model) = (fastrand::Rng::with_seed(seed), Model::default());
                let mut rig = Rig::new(at_times_roomy(compacted(), seed));
                rig.log.start_padding();
                for before in [5; 12].into_iter().chain([1, 5, 5, 0, 5, 5]) {
                    model.act(before, &mut rig, &mut rng).unwrap();
                }
                rig.disk.fail_after(Some(calls));
                let outcome = model.act(choice, &mut rig, &mut rng);
                rig.lose_power(calls);
                model.check(&rig, model.synced);
                outcome
            });
        }
    });
}

#[test]
fn nothing_safe_is_lost_and_nothing_deleted_returns_whichever_call_is_the_last() {
    for_each_seed(300, run);
}
