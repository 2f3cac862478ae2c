//! A consumer's history against the logs. It has read every partition from its start to its end.

use std::collections::HashMap;

use super::{Anomaly, Checker};
use crate::history::{Event, Kind};

impl Checker<'_> {
    pub(super) fn check_reader(&mut self, client: &str, kind: Kind, events: &[Event]) {
        // Where each partition stands in this assignment, and the furthest that any got.
        let (mut positions, mut furthest) = (HashMap::new(), HashMap::new());
        for event in events {
            match *event {
                // A member goes back to its last commit.
                Event::Assigned => positions.clear(),
                Event::Read { partition, offset, key } => {
                    self.report.count("reads");
                    let read = || format!("{client} read {key} at {offset} of {partition}");
                    match self.logs.get(partition).and_then(|log| log.get(&offset)) {
                        Some(stored) if stored.key == key => {
                            if !stored.visible && kind == Kind::ReadCommitted {
                                self.report.add(Anomaly::Aborted, read());
                            }
                        }
                        other => {
                            let held = other.map_or("no record", |stored| stored.key);
                            self.report.add(Anomaly::Inconsistent, format!("{}, which holds {held}", read()));
                        }
                    }
                    match positions.insert(partition, offset) {
                        Some(last) if last == offset => {
                            self.report.add(Anomaly::Duplicated, read() + " twice")
                        }
                        Some(last) if last > offset => {
                            self.report.add(Anomaly::Reordered, format!("{}, after {last}", read()));
                        }
                        _ => {}
                    }
                    let next = furthest.entry(partition).or_insert(0);
                    if offset >= *next {
                        self.check_passed_over(client, kind, partition, *next..offset);
                        *next = offset + 1;
                    }
                }
                _ => {}
            }
        }
        for partition in self.logs.keys().copied().collect::<Vec<_>>() {
            self.check_passed_over(client, kind, partition, *furthest.get(partition).unwrap_or(&0)..i64::MAX);
        }
    }

    fn check_passed_over(
        &mut self,
        client: &str,
        kind: Kind,
        partition: &str,
        offsets: std::ops::Range<i64>,
    ) {
        let passed = self.logs.get(partition).into_iter().flat_map(|log| log.range(offsets.clone()));
        if let Some((offset, due)) =
            passed.into_iter().find(|(_, it)| it.visible || kind == Kind::ReadUncommitted)
        {
            self.report
                .add(Anomaly::Lost, format!("{client} never got {} at {offset} of {partition}", due.key));
        }
    }
}
