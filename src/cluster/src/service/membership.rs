//! The two keys that a broker writes itself, both under its lease: its registration, and the controller's key.

use std::sync::atomic::Ordering;
use std::time::Instant;

use serde::Serialize;

use super::office::Office;
use super::shared::{Enrolment, Intent, Renewal};
use super::{ControllerService, ServiceError};
use crate::record::{Key, Presence};
use crate::store::{Guard, Lease, Op, Store, StoreError, Txn};
use crate::{Registration, Revision, Standing};

/// Only one process can have the embedded store open, so there one lease is as good as another.
const LIFELONG: Lease = Lease(1);

#[derive(Default)]
pub(super) struct Membership {
    pub registration: Registration,
    lease: Option<Lease>,
    /// Whether the store has shown a registration under that lease.
    is_recorded: bool,
    only_expires: bool,
    /// When this process last came back from losing its lease. Others may be on their way back too.
    pub returned: Option<Instant>,
}

#[derive(Serialize)]
struct Stored {
    #[serde(flatten)]
    registration: Registration,
    #[serde(flatten)]
    presence: Presence,
}

fn created(key: Key, at: Revision) -> Guard {
    Guard::Created(key.to_string(), at)
}

pub(super) fn absent(key: Key) -> Guard {
    created(key, Revision(0))
}

impl<S: Store> ControllerService<S> {
    /// This process's registration, if the view has it and its lease is not known to have ended.
    pub(super) fn enrolment(&self) -> Option<Enrolment> {
        let (id, lease) = (self.shared.id, self.membership.lease?);
        self.mirror.roll.get(&id).filter(|presence| presence.lease == lease.0)?;
        let broker = self.mirror.view.image.brokers.get(&id)?;
        Some(Enrolment {
            standing: Standing { broker: id, epoch: broker.epoch, generation: broker.generation },
            lease,
        })
    }

    pub(super) async fn stay_registered(&mut self) -> Result<(), ServiceError> {
        self.notice_loss().await;
        let (id, is_stopping) = (self.shared.id, *self.shared.intent.borrow() >= Intent::HandOver);
        match (self.enrolment(), self.mirror.roll.get(&id)) {
            (Some(me), _) if is_stopping && !self.mirror.view.image.brokers[&id].stopping => {
                self.membership.registration.stopping = true;
                let guards = vec![created(Key::Broker(id), me.standing.epoch)];
                self.mirror.race(Txn { guards, ops: vec![self.registration(me.lease)] }).await?;
            }
            (None, Some(other)) if other.token != self.shared.token => return Err(self.duplicate()),
            (None, None) if !is_stopping && !self.shared.is_stuck() => self.register().await?,
            // Registered, or waiting for the watch to show that the last registration is gone.
            _ => {}
        }
        self.notice_registration();
        Ok(())
    }

    fn notice_registration(&mut self) {
        let Some(me) = self.enrolment() else { return };
        if !std::mem::replace(&mut self.membership.is_recorded, true)
            && self.shared.leases_lost.load(Ordering::Relaxed) > 0
        {
            tracing::info!("registered again, with broker epoch {}", me.standing.epoch.0);
            self.membership.returned = Some(Instant::now());
        }
    }

    async fn notice_loss(&mut self) {
        let renewal = *self.shared.renewal.borrow();
        let (Some(etcd), Some(renewal)) = (&self.shared.etcd, renewal) else { return };
        let has_vanished = self.membership.is_recorded && self.enrolment().is_none();
        if self.membership.lease.is_none() || !(renewal.has_ended || has_vanished) {
            return;
        }
        let was_evicted = renewal.sent.elapsed() < self.shared.options.lease_ttl;
        if !renewal.has_ended {
            self.shared.renewal.send_replace(Some(Renewal { has_ended: true, ..renewal }));
            // The key alone may have been deleted. If this fails, the lease runs out.
            _ = etcd.leases().revoke(renewal.lease).await;
        }
        if *self.shared.intent.borrow() == Intent::Serve {
            tracing::warn!(
                "this broker is no longer registered: {}",
                match was_evicted {
                    true => "its lease was revoked; check that the other brokers can connect to it",
                    false => "its lease ran out",
                }
            );
        }
        self.shared.leases_lost.fetch_add(1, Ordering::Relaxed);
        let membership = &mut self.membership;
        (membership.lease, membership.is_recorded, membership.only_expires) = (None, false, was_evicted);
    }

    async fn register(&mut self) -> Result<(), StoreError> {
        let lease = match (self.membership.lease, &self.shared.etcd) {
            (Some(lease), _) => lease,
            (None, None) => LIFELONG,
            (None, Some(etcd)) => {
                let sent = Instant::now();
                let lease = etcd.leases().grant(self.shared.options.lease_ttl).await?;
                self.shared.renewal.send_replace(Some(Renewal { lease, sent, has_ended: false }));
                lease
            }
        };
        self.membership.lease = Some(lease);
        let (id, view) = (self.shared.id, &self.mirror.view);
        let same_cluster = Guard::Modified(Key::Cluster.to_string(), view.modified(Key::Cluster));
        let mut txn =
            Txn { guards: vec![absent(Key::Broker(id)), same_cluster], ops: vec![self.registration(lease)] };
        if view.image.controller.is_none() {
            txn.guards.push(absent(Key::Controller));
            txn.ops.push(Op::put(Key::Controller, &id, Some(lease)));
        }
        self.mirror.race(txn).await
    }

    fn registration(&self, lease: Lease) -> Op {
        let options = &self.shared.options;
        let presence = Presence {
            lease: lease.0,
            lease_ms: options.lease_ttl.as_millis() as u64,
            token: self.shared.token.clone(),
            lock: options.lock.clone(),
            only_expires: self.membership.only_expires,
        };
        let stored = Stored { registration: self.membership.registration.clone(), presence };
        Op::put(Key::Broker(self.shared.id), &stored, Some(lease))
    }

    /// This broker's term of office, if it is the controller.
    fn term(&self) -> Option<Revision> {
        let view = &self.mirror.view;
        self.enrolment()
            .filter(|_| view.image.controller == Some(self.shared.id))
            .map(|_| view.controller_term)
    }

    /// Resigns if that is due, and stands for election if nobody is the controller.
    pub(super) async fn fill_office(&mut self) -> Result<(), StoreError> {
        let (id, intent) = (self.shared.id, *self.shared.intent.borrow());
        if let Some(term) = self.term()
            && intent == Intent::Resign
        {
            self.office = None;
            let ops = vec![Op::Delete(Key::Controller.to_string())];
            self.mirror.race(Txn { guards: vec![created(Key::Controller, term)], ops }).await?;
        }
        let image = &self.mirror.view.image;
        let is_candidate = match intent {
            Intent::Serve => true,
            Intent::HandOver => image.brokers.values().all(|broker| broker.stopping),
            Intent::Resign => false,
        };
        if let Some(me) = self.enrolment().filter(|_| is_candidate && image.controller.is_none()) {
            let guards = vec![absent(Key::Controller), created(Key::Broker(id), me.standing.epoch)];
            self.mirror
                .race(Txn { guards, ops: vec![Op::put(Key::Controller, &id, Some(me.lease))] })
                .await?;
        }
        let term = self.term().filter(|_| intent != Intent::Resign);
        if term != self.office.as_ref().map(|office| office.term) {
            self.office = term.map(|term| Office::new(term, &self.shared.options));
            if term.is_some() && self.shared.etcd.is_some() {
                tracing::info!("this broker is now the controller");
            }
        }
        Ok(())
    }

    /// Ends the registration, once the broker has stopped. If etcd is away it runs out by itself.
    pub async fn leave(self) {
        if let (Some(etcd), Some(lease)) = (&self.shared.etcd, self.membership.lease) {
            _ = etcd.leases().revoke(lease).await;
        }
    }
}
