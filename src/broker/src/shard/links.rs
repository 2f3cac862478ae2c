//! How a shard reaches its connections: with the outcomes of their appends, and at their deadlines.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use shardlog_cluster::PartitionId;
use shardlog_shards::{Buffer, Leaning, ShardId, Signal, task};
use shardlog_wire::produce::{Refusal, Stored};

use super::Shard;
use super::usage::ConnectionUsage;
use crate::traffic::{Laps, Meter, Trace};

pub(crate) type Outcome = Result<Stored, Refusal>;

/// Where an append's outcome goes. Every ticket gets exactly one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub(super) shard: ShardId,
    link: usize,
    place: usize,
    /// What the append counts for against its shard's budget.
    pub(super) cost: usize,
    pub(super) laps: Laps,
}

/// The outcomes that one connection awaits, in the order that it will report them.
#[derive(Default)]
pub(crate) struct Link {
    key: usize,
    outcomes: RefCell<VecDeque<(Option<Outcome>, Trace)>>,
    /// How many outcomes have been taken.
    taken: Cell<usize>,
    /// How many at the front have arrived.
    ready: Cell<usize>,
    /// Raised when `ready` grows.
    pub progress: Signal,
    pub deadline: Cell<Option<Instant>>,
    /// Raised within a second of the deadline.
    pub expired: Signal,
    pub meter: Meter,

    /// Its name to the balancer, and where its work goes.
    pub connection: Cell<Option<(u64, Leaning<PartitionId>)>>,
    /// Since the last sample.
    weight: Cell<u64>,
    /// By the balancer. The connection goes after its next request.
    pub ordered_to: Cell<Option<ShardId>>,
}

impl Link {
    #[inline]
    pub fn charge(&self, weight: u64) {
        self.weight.update(|sum| sum + weight);
    }

    pub(super) fn take_usage(&self) -> Option<ConnectionUsage> {
        let ((id, leaning), weight) = (self.connection.get()?, self.weight.take());
        (weight > 0).then_some(ConnectionUsage { id, weight, leaning })
    }

    /// Adds an outcome that is known already.
    pub fn push(&self, outcome: Outcome) {
        self.outcomes.borrow_mut().push_back((None, self.meter.trace(None)));
        self.fill(self.taken.get() + self.len() - 1, outcome, Laps::start());
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.outcomes.borrow().len()
    }

    #[inline]
    pub fn ready(&self) -> usize {
        self.ready.get()
    }

    /// The oldest outcome, which must be ready.
    #[inline(always)]
    pub fn take(&self) -> Outcome {
        self.taken.set(self.taken.get() + 1);
        self.ready.set(self.ready.get() - 1);
        let Some((Some(outcome), trace)) = self.outcomes.borrow_mut().pop_front() else {
            unreachable!("it was ready")
        };
        self.meter.note_outcome(&trace, outcome.as_ref().err().map(Refusal::code));
        outcome
    }

    #[inline(always)]
    fn fill(&self, place: usize, outcome: Outcome, laps: Laps) {
        let (mut outcomes, index) = (self.outcomes.borrow_mut(), place - self.taken.get());
        let (slot, trace) = &mut outcomes[index];
        (*slot, trace.laps) = (Some(outcome), laps);
        if index == self.ready.get() {
            self.ready
                .set(index + outcomes.range(index..).take_while(|(outcome, _)| outcome.is_some()).count());
            self.progress.raise();
        }
    }
}

impl Shard {
    pub fn open_link(&self) -> Rc<Link> {
        let mut links = self.links.borrow_mut();
        let entry = links.vacant_entry();
        let link = Rc::new(Link { key: entry.key(), ..Link::default() });
        entry.insert(link).clone()
    }

    /// Waits for the outcomes that are still to come, as their tickets name the link.
    pub async fn close_link(&self, link: &Link) {
        while link.ready() < link.len() {
            link.progress.wait().await;
        }
        // A reply that could not be sent may be the slowest of all.
        self.note_sent(link, 0);
        self.book_usage(link);
        self.links.borrow_mut().remove(link.key);
    }

    /// Does nothing if the connection has ended, or left.
    pub fn send_connection(&self, id: u64, to: ShardId) {
        for (_, link) in self.links.borrow().iter() {
            if link.connection.get().is_some_and(|(found, _)| found == id) {
                link.ordered_to.set(Some(to));
            }
        }
    }

    /// Keeps the link's next place for an outcome.
    #[inline(always)]
    pub(super) fn ticket(&self, link: &Link, partition: PartitionId, cost: usize) -> Ticket {
        let (trace, place) = (link.meter.trace(Some(partition)), link.taken.get() + link.len());
        link.outcomes.borrow_mut().push_back((None, trace));
        Ticket { shard: self.id(), link: link.key, place, cost, laps: trace.laps }
    }

    #[inline(always)]
    pub(super) fn redeem(&self, ticket: Ticket, outcome: Outcome) {
        self.links.borrow()[ticket.link].fill(ticket.place, outcome, ticket.laps);
    }

    /// Ends the connections whose time is up, among other chores. One sweep a second costs less than a timer for each read.
    pub(super) async fn sweep_links(self: Rc<Self>) {
        loop {
            task::sleep(Duration::from_secs(1)).await;
            self.book_all_usage();
            Buffer::trim_spares();
            let now = Instant::now();
            for (_, link) in self.links.borrow().iter() {
                if link.deadline.get().is_some_and(|deadline| deadline <= now) {
                    link.expired.raise();
                }
            }
        }
    }
}
