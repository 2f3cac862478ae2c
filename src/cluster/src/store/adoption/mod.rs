//! Brings an etcd that was emptied, or restored from an older snapshot, in line with the brokers' disks.
//!
//! Each broker, while stopped, leaves a [`Report`] of its logs in etcd. The first opens an [`Adoption`], and from then
//! on no broker starts. Whoever brings the last writes the metadata that they call for, and closes it. Any step can be
//! interrupted and repeated.

mod copies;
mod plan;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use copies::FoundLog;
pub use plan::{Adopted, AdoptedTopic, Origin};
use serde::{Deserialize, Serialize};
use shardlog_wire::BrokerId;

use super::{Entry, EtcdStore, Event, Guard, Lease, Op, Store, StoreError, Txn, pack};
use crate::record::{Key, Presence};
use crate::view::{View, decode};
use crate::{Image, Issued, Settings};

/// Exists while an adoption is open, and is put with each report.
pub(crate) const ADOPTION_KEY: &str = "adoption";
/// Under it each broker has `ID/`, its [`Report`], and `ID/N`, its logs.
const REPORTS: &str = "adoption/";
/// Under it, by topic, the values that a plan has replaced, in case it is interrupted.
const HELD: &str = "adoption/held/";

/// What the operator asks for. It must be the same in all reports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// All whose disks are to be heard.
    pub brokers: BTreeSet<BrokerId>,
    /// Those that etcd knows, and that are not to be waited for.
    pub without: BTreeSet<BrokerId>,
    /// No setting that lets records be deleted has changed since the snapshot.
    pub trusts_settings: bool,
}

/// What one broker's data directories say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub terms: Terms,
    /// `None` on a new disk.
    pub cluster_id: Option<String>,
    /// How many of the lost etcd's writes it had seen.
    pub seen: i64,
    pub issued: Issued,
    /// The settings in its file that topics inherit.
    pub defaults: Settings,
    /// By topic, those with which it would create the internal ones.
    pub internal_settings: BTreeMap<String, Settings>,
    #[serde(skip)]
    pub logs: Vec<FoundLog>,
}

#[derive(Debug)]
pub enum Progress {
    /// For these brokers' reports, under the same terms.
    Waiting(BTreeSet<BrokerId>),
    /// Another report came later, and whoever brought that one goes on.
    Overtaken,
    Finished(Adopted),
}

/// What etcd held at one moment.
pub struct Adoption {
    view: View,
    leases: Vec<Lease>,
    reports: BTreeMap<BrokerId, Report>,
    held: BTreeMap<String, Settings>,
    opening: Option<Entry>,
}

impl Adoption {
    pub async fn read(etcd: &EtcdStore) -> Result<Adoption, StoreError> {
        let all = etcd.watch().await?.0;
        let (mut reports, mut held, mut opening) = (BTreeMap::<_, Report>::new(), BTreeMap::new(), None);
        let mut leases = Vec::new();
        // In the order of their keys, so a report comes before its logs.
        for event in &all.events {
            let Event::Put(entry) = event else { continue };
            if let Some(Key::Broker(_)) = Key::parse(&entry.key) {
                leases.push(Lease(decode::<Presence>(entry)?.lease));
            }
            let parts = entry.key.strip_prefix(REPORTS).and_then(|rest| rest.split_once('/'));
            match parts.and_then(|(id, rest)| Some((BrokerId(id.parse().ok()?), rest))) {
                Some((id, "")) => _ = reports.insert(id, decode(entry)?),
                Some((id, _)) => {
                    if let Some(report) = reports.get_mut(&id) {
                        report.logs.push(decode(entry)?);
                    }
                }
                None if entry.key == ADOPTION_KEY => opening = Some(entry.clone()),
                None => {
                    if let Some(topic) = entry.key.strip_prefix(HELD) {
                        held.insert(topic.to_owned(), decode(entry)?);
                    }
                }
            }
        }
        let mut view = View::default();
        view.apply(all)?;
        Ok(Adoption { view, leases, reports, held, opening })
    }

    /// Reads again once the registrations have ended, or one is seen to be renewed. A snapshot holds those of its time.
    pub async fn outlast_registrations(self, etcd: &EtcdStore) -> Result<Adoption, StoreError> {
        if self.leases.is_empty() {
            return Ok(self);
        }
        for &lease in &self.leases {
            if etcd.leases().is_renewed(lease).await? {
                break;
            }
        }
        Adoption::read(etcd).await
    }

    pub fn image(&self) -> &Image {
        &self.view.image
    }

    pub fn is_open(&self) -> bool {
        self.opening.is_some()
    }

    /// What etcd or a report says. `None` if neither does.
    pub fn cluster_id(&self) -> Option<&str> {
        let stored = Some(&*self.view.image.cluster_id).filter(|id| !id.is_empty());
        stored.or_else(|| self.reports.values().find_map(|report| report.cluster_id.as_deref()))
    }

    /// Stores a broker's report, in place of any earlier one, and finishes if that was the last.
    pub async fn report(
        &self,
        etcd: &EtcdStore,
        broker: BrokerId,
        mut report: Report,
    ) -> Result<Progress, StoreError> {
        // Reporting sets the broker's own count back.
        report.seen = self.reports.get(&broker).map_or(0, |earlier| earlier.seen).max(report.seen);
        let own = format!("{REPORTS}{broker}/");
        let together = |op| Txn { guards: Vec::new(), ops: vec![op, Op::put(ADOPTION_KEY, &broker, None)] };
        let logs =
            report.logs.iter().enumerate().map(|(number, log)| Op::put(format!("{own}{number}"), log, None));
        let mut txns = vec![together(Op::DeletePrefix(own.clone()))];
        txns.extend(pack(&[], logs));
        txns.push(together(Op::put(&own, &report, None)));
        let revision = etcd.commit(txns).await?;

        let Adoption { view, mut reports, held, opening, .. } = Adoption::read(etcd).await?;
        reports.retain(|_, other| other.terms == report.terms);
        let awaited =
            BTreeSet::from_iter(report.terms.brokers.iter().copied().filter(|id| !reports.contains_key(id)));
        if opening.is_none_or(|opening| opening.modified != revision) {
            return Ok(Progress::Overtaken);
        } else if !awaited.is_empty() {
            return Ok(Progress::Waiting(awaited));
        }
        let (ops, adopted) = plan::plan(&view.image, &reports, &held);
        let guards = vec![Guard::Modified(ADOPTION_KEY.into(), revision)];
        let mut txns = pack(&guards, ops);
        txns.push(Txn { guards, ops: vec![Op::DeletePrefix(ADOPTION_KEY.into())] });
        match etcd.commit(txns).await {
            Err(StoreError::Conflict(_)) => Ok(Progress::Overtaken),
            outcome => outcome.map(|_| Progress::Finished(adopted)),
        }
    }
}
