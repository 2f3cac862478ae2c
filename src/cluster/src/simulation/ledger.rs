//! What was acknowledged, and the promise about it.
//!
//! A partition's *holders* are its ISR and its eligible replicas, as the store has them. A holder is *harmed* if a
//! power cut or a wiped disk has taken records from its log since it became one. At every moment:
//!
//! - Every holder that is not harmed has every acknowledged record.
//! - The holders never become fewer than the minimum ISR.
//! - Below its high watermark a replica has the acknowledged records and no others.
//!
//! There are two excuses, and no more. If all holders are harmed at once, the records that none of them has any
//! longer are lost. And an unclean election loses those that its winner lacks.

use std::collections::{BTreeMap, BTreeSet};

use shardlog_wire::{BrokerId, LeaderEpoch, Offset};

use super::broker::Broker;
use super::world::{Env, Sight, Violation};
use crate::{Holder, Partition, PartitionId};

/// What the checks cannot tell by looking.
pub enum Deed {
    Began(LeaderEpoch),
    Acknowledged {
        by: BrokerId,
        epoch: LeaderEpoch,
        below: Offset,
    },
    /// The partition's last change was an unclean election.
    ElectedUncleanly,
}

#[derive(Default)]
pub struct Account {
    /// The digests of the acknowledged records.
    pub acknowledged: Vec<u64>,
    /// Those whose loss is excused.
    lost: BTreeSet<u64>,
    /// The last epoch that ended in an excuse. Its leader, or an earlier one, may still acknowledge what is gone.
    excused_until: Option<LeaderEpoch>,
    /// That of an unclean election, until its winner's log stops changing because it leads.
    unclean_epoch: Option<LeaderEpoch>,
    recorded: Option<Partition>,
}

#[derive(Default)]
pub struct Ledger(pub BTreeMap<PartitionId, Account>);

fn common_length(one: &[u64], other: &[u64]) -> usize {
    (1..=one.len().min(other.len())).rfind(|&length| one[length - 1] == other[length - 1]).unwrap_or(0)
}

impl Ledger {
    pub fn check(&mut self, env: &mut Env, brokers: &[Broker]) -> Result<(), Violation> {
        let deeds = std::mem::take(&mut env.deeds);
        for id in std::mem::take(&mut env.touched) {
            let image = &env.store.view.image;
            let Some(topic) = image.topic_by_id(id.topic) else { continue };
            let Some(partition) = topic.partition(id.index) else { continue };
            let account = self.0.entry(id).or_default();
            let mut audit = Audit { account, id, partition, brokers, seen: &mut env.seen };
            let own = deeds.iter().filter(|(about, _)| *about == id).map(|(_, deed)| deed);
            audit
                .run(own, env.setup.min_isr)
                .map_err(|what| format!("{}-{}: {what}", topic.name, id.index))?;
        }
        Ok(())
    }
}

struct Audit<'a> {
    account: &'a mut Account,
    id: PartitionId,
    partition: &'a Partition,
    brokers: &'a [Broker],
    seen: &'a mut BTreeSet<Sight>,
}

impl<'a> Audit<'a> {
    fn run<'d>(&mut self, deeds: impl Iterator<Item = &'d Deed>, min_isr: usize) -> Result<(), Violation> {
        for deed in deeds {
            match *deed {
                Deed::Began(epoch) if self.account.unclean_epoch.is_some_and(|unclean| unclean <= epoch) => {
                    self.excuse();
                    self.account.unclean_epoch = None;
                }
                Deed::Began(_) => {}
                Deed::Acknowledged { by, epoch, below } => self.acknowledge(by, epoch, below)?,
                Deed::ElectedUncleanly => {
                    let epoch = self.partition.leader_epoch;
                    self.account.excused_until = Some(LeaderEpoch(epoch.0 - 1));
                    (self.account.unclean_epoch, self.account.recorded) = (Some(epoch), None);
                    self.seen.insert(Sight::UncleanElection);
                }
            }
        }
        self.excuse();
        self.check_holders()?;
        self.check_high_watermarks()?;
        self.check_record(min_isr)
    }

    fn digests(&self, broker: BrokerId) -> &'a [u64] {
        self.brokers[broker.0 as usize].disk.logs.get(&self.id).map_or(&[], |log| &log.digests)
    }

    fn is_harmed(&self, holder: &Holder) -> bool {
        self.brokers[holder.broker.0 as usize].harmed.contains(&(self.id, holder.generation.0))
    }

    /// How many of the acknowledged records it has.
    fn held_by(&self, holder: &Holder) -> usize {
        common_length(&self.account.acknowledged, self.digests(holder.broker))
    }

    fn acknowledge(&mut self, by: BrokerId, epoch: LeaderEpoch, below: Offset) -> Result<(), Violation> {
        let digests = &self.digests(by)[..below.0 as usize];
        let Account { acknowledged, lost, excused_until, .. } = self.account;
        let common = common_length(acknowledged, digests);
        if Some(epoch) <= *excused_until {
            lost.extend(&digests[common..]);
        } else if common < acknowledged.len().min(digests.len()) {
            return Err(format!("broker {by} acknowledged a second record at offset {common}"));
        } else {
            acknowledged.extend(&digests[common..]);
        }
        Ok(())
    }

    fn excuse(&mut self) {
        let all_harmed = self.partition.holders().all(|holder| self.is_harmed(holder));
        if all_harmed {
            self.account.excused_until = Some(self.partition.leader_epoch);
        }
        if all_harmed || self.account.unclean_epoch.is_some() {
            let left = self.partition.holders().map(|holder| self.held_by(holder)).max().unwrap_or(0);
            if left < self.account.acknowledged.len() {
                self.account.lost.extend(self.account.acknowledged.drain(left..));
                self.seen.insert(Sight::ExcusedLoss);
            }
        }
    }

    fn check_holders(&self) -> Result<(), Violation> {
        let all = self.account.acknowledged.len();
        match self.partition.holders().find(|holder| self.held_by(holder) < all && !self.is_harmed(holder)) {
            Some(holder) => Err(format!(
                "broker {} could be elected, but has only {} of the {all} acknowledged records",
                holder.broker,
                self.held_by(holder)
            )),
            None => Ok(()),
        }
    }

    fn check_high_watermarks(&self) -> Result<(), Violation> {
        for broker in self.brokers {
            if let Some(log) = broker.disk.logs.get(&self.id)
                && let Some(last) = (log.high_watermark.0 as usize).checked_sub(1)
                && self.account.acknowledged.get(last) != Some(&log.digests[last])
                && !self.account.lost.contains(&log.digests[last])
            {
                return Err(format!("broker {} differs below its high watermark, {}", broker.id, last + 1));
            }
        }
        Ok(())
    }

    /// The rules of the partition's record, and of each change to it.
    fn check_record(&mut self, min_isr: usize) -> Result<(), Violation> {
        let new = self.partition;
        if self.account.recorded.as_ref().is_some_and(|old| old.partition_epoch == new.partition_epoch) {
            return Ok(());
        }
        let old = self.account.recorded.replace(new.clone()).unwrap_or_else(|| new.clone());
        let holders = BTreeSet::from_iter(new.holders().map(|holder| holder.broker));
        let is_new_term =
            old.leader != new.leader || old.replicas.iter().any(|it| !new.replicas.contains(it));
        if old.reassignment.is_some() && new.reassignment.is_none() {
            self.seen.insert(Sight::Reassignment);
        }
        if let Some(leader) = new.leader.filter(|_| old.leader.is_none()) {
            let entry = new.isr.iter().find(|holder| holder.broker == leader);
            self.seen.insert(match old.holders().find(|holder| holder.broker == leader) {
                None => Sight::ElectedOutsider,
                same if same == entry => Sight::ElectedEligible,
                Some(_) => Sight::ElectedStale,
            });
        }
        let broken = if holders.len() < old.holders().count().min(new.min_isr(min_isr)) {
            "the holders fell below the minimum ISR"
        } else if holders.len() != new.holders().count()
            || holders.iter().any(|it| !new.replicas.contains(it))
        {
            "the holders are not distinct replicas"
        } else if new.leader.is_some_and(|leader| new.isr_brokers().all(|&member| member != leader)) {
            "the leader is not in the ISR"
        } else if new.leader_epoch.0 < old.leader_epoch.0 + i32::from(is_new_term) {
            "the leader epoch did not rise"
        } else if new.former.iter().any(|it| new.replicas.contains(it)) {
            "a replica is told to delete its log"
        } else {
            return Ok(());
        };
        Err(format!("{broken}: {old:?} became {new:?}"))
    }
}
