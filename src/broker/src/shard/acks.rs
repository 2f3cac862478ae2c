//! Batches that have their offsets, and await their acknowledgements.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use shardlog_cluster::PartitionId;
use shardlog_shards::{Signal, task};
use shardlog_wire::produce::{Refusal, Stored};
use shardlog_wire::{ErrorCode, Offset};

use super::{Acks, Replica, Shard, Ticket};
use crate::traffic::Stage;

/// Timeouts are counted in these. One sweep for each costs less than a timer for each batch.
const TICK_MS: u32 = 100;

pub(super) struct Waiter {
    pub end: Offset,
    ticket: Ticket,
    stored: Stored,
    /// The tick at which the producer is told that it is not known how this ends. A coordinator waits on.
    gives_up_at: Option<u64>,
}

impl Waiter {
    /// For its outcome. Its cost is released just when only followers are left to wait for.
    #[inline]
    fn last_ticket(&self) -> Ticket {
        let mut ticket = self.ticket;
        ticket.laps.end(if ticket.cost == 0 { Stage::Replication } else { Stage::Disk });
        ticket
    }
}

/// Each queue is in the order of appending.
#[derive(Default)]
pub(super) struct Waiters {
    for_leader: VecDeque<Waiter>,
    for_isr: VecDeque<Waiter>,
    is_timed: bool,
}

impl Waiters {
    fn deadlines(&mut self) -> impl Iterator<Item = &mut u64> {
        self.for_isr.iter_mut().filter_map(|waiter| waiter.gives_up_at.as_mut())
    }

    /// Those beyond `written` have been in a queue until now, and go to the disk.
    #[inline]
    pub fn begin_write(&mut self, written: Offset) {
        for queue in [&mut self.for_leader, &mut self.for_isr] {
            let unwritten = queue.iter_mut().rev().take_while(|waiter| waiter.end > written);
            unwritten.for_each(|waiter| waiter.ticket.laps.skip());
        }
    }

    pub fn shrink_to_fit(&mut self) {
        self.for_leader.shrink_to_fit();
        self.for_isr.shrink_to_fit();
    }
}

#[derive(Default)]
pub(super) struct State {
    /// Advances only while something is timed.
    tick: Cell<u64>,
    timed: RefCell<Vec<PartitionId>>,
    any_timed: Signal,
}

impl Shard {
    #[inline(always)]
    pub(super) fn await_ack(
        &self,
        replica: &mut Replica,
        ticket: Ticket,
        acks: Acks,
        end: Offset,
        stored: Stored,
    ) {
        let waiter = |gives_up_at| Waiter { end, ticket, stored, gives_up_at };
        match acks {
            Acks::Leader => replica.waiters.for_leader.push_back(waiter(None)),
            Acks::Isr { timeout_ms } => {
                // The present tick may be about to end.
                let tick = |ms: u32| self.acks.tick.get() + u64::from(ms.div_ceil(TICK_MS)) + 1;
                replica.waiters.for_isr.push_back(waiter(timeout_ms.map(tick)));
            }
        }
    }

    /// Acknowledges all that is due.
    #[inline]
    pub(super) fn acknowledge(&self, replica: &mut Replica) {
        let (durable, committed) = (replica.durable, replica.high_watermark());
        let Waiters { for_leader, for_isr, .. } = &mut replica.waiters;
        for (queue, upto) in [(for_leader, durable), (for_isr, committed)] {
            while let Some(waiter) = queue.pop_front_if(|waiter| waiter.end <= upto) {
                self.complete(waiter.last_ticket(), Ok(waiter.stored));
            }
        }
    }

    /// What has been written and now waits for followers holds no memory any more, and may time out.
    #[inline]
    pub(super) fn await_followers(&self, replica: &mut Replica) {
        let (waiters, written) = (&mut replica.waiters, replica.log.written().offset);
        if waiters.for_isr.is_empty() {
            return;
        }
        let newest_first = waiters.for_isr.iter_mut().rev().skip_while(|waiter| waiter.end > written);
        for waiter in newest_first.take_while(|waiter| waiter.ticket.cost > 0) {
            waiter.ticket.laps.end(Stage::Disk);
            self.release(&mut waiter.ticket);
        }
        self.keep_time_of(replica);
    }

    #[inline]
    fn keep_time_of(&self, replica: &mut Replica) {
        if !std::mem::replace(&mut replica.waiters.is_timed, true) {
            self.acks.timed.borrow_mut().push(replica.id);
            self.acks.any_timed.raise();
        }
    }

    /// For a replica that leaves. Each shard counts its own ticks, so only those that are left go along.
    pub(super) fn untime_waiters(&self, replica: &mut Replica) {
        replica.waiters.deadlines().for_each(|tick| *tick = tick.saturating_sub(self.acks.tick.get()));
        if std::mem::take(&mut replica.waiters.is_timed) {
            self.acks.timed.borrow_mut().retain(|&id| id != replica.id);
        }
    }

    /// For a replica that arrives.
    pub(super) fn time_waiters(&self, replica: &mut Replica) {
        replica.waiters.deadlines().for_each(|tick| *tick += self.acks.tick.get());
        if !replica.waiters.for_isr.is_empty() {
            self.keep_time_of(replica);
        }
    }

    /// Fails the waiters that `fails` picks.
    pub(super) fn fail_waiters(
        &self,
        replica: &mut Replica,
        code: ErrorCode,
        fails: impl Fn(&Waiter) -> bool,
    ) {
        for queue in [&mut replica.waiters.for_leader, &mut replica.waiters.for_isr] {
            queue.retain(|waiter| {
                let fails = fails(waiter);
                if fails {
                    self.complete(waiter.last_ticket(), Err(Refusal::Code(code)));
                }
                !fails
            });
        }
    }

    /// Tells the producers that wait for the ISR that it has become too small.
    pub(super) fn fail_for_want_of_replicas(&self, replica: &mut Replica) {
        self.fail_waiters(replica, ErrorCode::NotEnoughReplicasAfterAppend, |it| it.gives_up_at.is_some());
    }

    pub(super) async fn time_acks(self: Rc<Self>) {
        let state = &self.acks;
        loop {
            while state.timed.borrow().is_empty() {
                state.any_timed.wait().await;
            }
            task::sleep(Duration::from_millis(TICK_MS.into())).await;
            state.tick.update(|tick| tick + 1);
            let sweep = |replica: &mut Replica| {
                // One that is not yet written holds memory, which only its ticket accounts for.
                let written = replica.log.written().offset;
                let is_late = |waiter: &Waiter| {
                    waiter.end <= written && waiter.gives_up_at.is_some_and(|tick| tick <= state.tick.get())
                };
                self.fail_waiters(replica, ErrorCode::RequestTimedOut, is_late);
                self.acknowledge(replica);
                replica.waiters.is_timed = !replica.waiters.for_isr.is_empty();
                replica.waiters.is_timed
            };
            state.timed.borrow_mut().retain(|&id| self.with_replica(id, sweep) == Ok(true));
        }
    }
}
