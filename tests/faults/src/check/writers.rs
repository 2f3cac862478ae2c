//! A producer's history against the logs.

use std::collections::HashMap;

use super::{Anomaly, Checker, Stored};
use crate::history::{Event, Kind};

/// How far a transaction got.
#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Open,
    /// A commit was asked for, and may have happened whatever the answer.
    Committing,
    Committed,
}

#[derive(Default)]
struct Transaction<'e> {
    stage: Stage,
    visible: Vec<&'e str>,
    hidden: Vec<&'e str>,
}

impl Checker<'_> {
    pub(super) fn check_writer(&mut self, kind: Kind, events: &[Event]) {
        let (mut sent, mut ends) = (HashMap::new(), HashMap::new());
        let mut transactions = Vec::<Transaction>::new();
        for event in events {
            match *event {
                Event::Send { partition, key } => {
                    let copies = self.unclaimed.remove(key).unwrap_or_default();
                    if let Some(stray) = copies.iter().find(|copy| copy.partition != partition) {
                        let detail = format!("{key} was sent to {partition}, and is in {}", stray.partition);
                        self.report.add(Anomaly::Phantom, detail);
                    }
                    let mut visible: Vec<_> =
                        copies.iter().filter(|it| it.visible).map(|it| it.offset).collect();
                    // librdkafka numbers all that is unanswered afresh when it takes a new epoch. No broker can tell.
                    let epoch_rises =
                        |earlier: &Stored, later: &Stored| earlier.producer_epoch < later.producer_epoch;
                    if kind == Kind::Idempotent && copies.len() > 1 && copies.is_sorted_by(epoch_rises) {
                        self.report.count("records sent again under a new epoch");
                        visible.truncate(1);
                    }
                    if matches!(kind, Kind::Idempotent | Kind::Transactional) {
                        self.check_once_and_in_order(
                            partition,
                            key,
                            &visible,
                            ends.entry(partition).or_insert(-1),
                        );
                    }
                    if let Some(open) = transactions.last_mut() {
                        if visible.is_empty() { &mut open.hidden } else { &mut open.visible }.push(key);
                    }
                    sent.insert(key, copies);
                }
                Event::Ack { key, offset } if kind != Kind::Hasty => {
                    self.check_ack(key, offset, sent.get(key).map_or(&[], Vec::as_slice));
                }
                Event::Begin => transactions.push(Transaction::default()),
                Event::Commit | Event::Committed => {
                    let stage =
                        if matches!(event, Event::Commit) { Stage::Committing } else { Stage::Committed };
                    transactions.last_mut().expect("a transaction has begun").stage = stage;
                }
                _ => {}
            }
        }
        transactions.iter().for_each(|transaction| self.check_transaction(transaction));
    }

    fn check_once_and_in_order(&mut self, partition: &str, key: &str, offsets: &[i64], end: &mut i64) {
        if offsets.len() > 1 {
            self.report.add(Anomaly::Duplicated, format!("{key} is at {offsets:?} of {partition}"));
        }
        if let Some(&offset) = offsets.first() {
            if offset < *end {
                let detail = format!("{key} is at {offset} of {partition}, and one sent before it at {end}");
                self.report.add(Anomaly::Reordered, detail);
            }
            *end = offset;
        }
    }

    fn check_ack(&mut self, key: &str, offset: Option<i64>, copies: &[Stored]) {
        self.report.count("acknowledged records");
        match (copies.first(), offset) {
            (None, _) => self.report.add(Anomaly::Lost, format!("{key} was acknowledged at {offset:?}")),
            (Some(copy), Some(offset)) if copies.iter().all(|it| it.offset != offset) => {
                let detail = format!(
                    "{key} was acknowledged at {offset}, and is at {} of {}",
                    copy.offset, copy.partition
                );
                self.report.add(Anomaly::Inconsistent, detail);
            }
            _ => {}
        }
    }

    fn check_transaction(&mut self, Transaction { stage, visible, hidden }: &Transaction) {
        self.report.count(match stage {
            Stage::Open => "aborted transactions",
            Stage::Committing => "transactions in doubt",
            Stage::Committed => "committed transactions",
        });
        match stage {
            Stage::Open if !visible.is_empty() => {
                self.report.add(Anomaly::Aborted, format!("{visible:?} are visible without a commit"));
            }
            Stage::Committing if !visible.is_empty() && !hidden.is_empty() => {
                self.report.add(Anomaly::Torn, format!("{visible:?} are visible, and {hidden:?} are not"));
            }
            Stage::Committed if !hidden.is_empty() => {
                self.report.add(Anomaly::Lost, format!("{hidden:?} were committed, and are not visible"));
            }
            _ => {}
        }
    }
}
