//! Times one connection's requests, from the read that completes one until its reply has been sent.
//!
//! Produce requests that came in one read and leave in one write took equally long, so they are counted together,
//! with the stages of the append that ended last.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::sync::Arc;

use shardlog_cluster::PartitionId;
use shardlog_shards::clock::{self, Tick};
use shardlog_wire::{ApiKey, ErrorCode};
use smallvec::SmallVec;

use super::{Api, Client, Handling, Laps, Stage, Usage};

/// One append's part in its request's time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trace {
    pub received: Tick,
    pub laps: Laps,
    pub partition: Option<PartitionId>,
}

/// Requests whose replies are ready.
struct Answered {
    api: Api,
    count: u64,
    trace: Trace,
    /// When a handler took it up. Produce has none.
    began: Option<Tick>,
    waited_us: u64,
}

/// Requests that are over.
pub(crate) struct Timed {
    pub api: Api,
    pub count: u64,
    pub partition: Option<PartitionId>,
    /// The sum of the stages.
    pub total_us: u64,
    /// By [`Stage`].
    pub stages_us: [u64; 6],
    /// On purpose, and so in no stage.
    pub waited_us: u64,
}

#[derive(Default)]
pub(crate) struct Meter {
    received: Cell<Tick>,
    /// A client keeps its name, so only the first request of each read is looked at.
    is_identified: Cell<bool>,
    client: RefCell<Option<Arc<Client>>>,
    /// Since it was last taken.
    usage: Cell<Usage>,
    answered: RefCell<SmallVec<[Answered; 1]>>,
    refusals: RefCell<Vec<ErrorCode>>,
}

impl Meter {
    #[inline]
    pub fn note_read(&self, bytes: usize) {
        self.received.set(clock::now());
        self.is_identified.set(false);
        self.add_usage(Usage { received_bytes: bytes as u64, ..Usage::default() });
    }

    /// A quota's pause has ended. It is no part of the latency of the requests that were read before it.
    pub fn note_pause(&self) {
        self.received.set(clock::recent());
    }

    #[inline]
    pub fn identify(&self, client_id: &[u8], principal: &str, peer: &SocketAddr) {
        if !self.is_identified.replace(true) {
            let mut client = self.client.borrow_mut();
            if !client.as_ref().is_some_and(|known| known.is(client_id, principal)) {
                *client = Some(Arc::new(Client::new(client_id, principal, peer.ip())));
            }
        }
    }

    /// `None` before the first request.
    pub fn client(&self) -> Option<Arc<Client>> {
        self.client.borrow().clone()
    }

    /// For an append that begins.
    #[inline]
    pub fn trace(&self, partition: Option<PartitionId>) -> Trace {
        Trace { received: self.received.get(), laps: Laps::start(), partition }
    }

    /// An append's outcome goes into a reply.
    #[inline(always)]
    pub fn note_outcome(&self, trace: &Trace, refusal: Option<ErrorCode>) {
        let mut answered = self.answered.borrow_mut();
        match answered.last_mut() {
            Some(last) if last.trace.received == trace.received => {
                if trace.laps.until > last.trace.laps.until {
                    last.trace = *trace;
                }
            }
            _ => answered.push(Answered::produce(*trace)),
        }
        if let Some(code) = refusal {
            self.refusals.borrow_mut().push(code);
        }
    }

    /// All the outcomes of one Produce request have been noted. It may have had none.
    #[inline(always)]
    pub fn note_produced(&self) {
        let mut answered = self.answered.borrow_mut();
        match answered.last_mut() {
            Some(last) => last.count += 1,
            None => answered.push(Answered { count: 1, ..Answered::produce(self.trace(None)) }),
        }
    }

    /// The handler that took up a request at `began` has made its reply.
    pub fn note_handled(&self, key: ApiKey, began: Tick, handling: &Handling) {
        let laps = Laps { until: clock::now(), ..handling.laps.take() };
        let waited_us = match key {
            // These wait for the group's other members.
            ApiKey::JoinGroup | ApiKey::SyncGroup => laps.until.micros_since(began),
            _ => handling.waited_us.take(),
        };
        // What follows a wait that the client asked for has not been kept waiting by the broker.
        let received = if waited_us > 0 { self.received.replace(laps.until) } else { self.received.get() };
        self.answered.borrow_mut().push(Answered {
            api: Api::new(key, handling.is_for_follower.take()),
            count: 1,
            trace: Trace { received, laps, partition: handling.partition.take() },
            began: Some(began),
            waited_us,
        });
    }

    #[inline]
    pub fn has_answered(&self) -> bool {
        !self.answered.borrow().is_empty()
    }

    /// The replies that were ready have been sent, or never will be. Gives the codes of the refused appends.
    #[inline]
    pub fn finish(&self, sent_bytes: usize, mut each: impl FnMut(&Timed)) -> Vec<ErrorCode> {
        let (now, mut usage) = (clock::now(), Usage { sent_bytes: sent_bytes as u64, ..Usage::default() });
        for answered in self.answered.borrow_mut().drain(..) {
            let timed = answered.timed(now);
            usage.requests += timed.count;
            usage.request_us += timed.total_us * timed.count;
            each(&timed);
        }
        self.add_usage(usage);
        self.refusals.take()
    }

    /// `None` if there was none.
    pub fn take_usage(&self) -> Option<(Arc<Client>, Usage)> {
        if self.usage.get() == Usage::default() { None } else { Some((self.client()?, self.usage.take())) }
    }

    #[inline]
    fn add_usage(&self, more: Usage) {
        self.usage.update(|usage| usage.plus(more));
    }
}

impl Answered {
    #[inline]
    fn produce(trace: Trace) -> Answered {
        Answered { api: Api::PRODUCE, count: 0, trace, began: None, waited_us: 0 }
    }

    #[inline]
    fn timed(&self, now: Tick) -> Timed {
        let Trace { received, laps, partition } = self.trace;
        let mut stages_us = [0; 6];
        stages_us[..3].copy_from_slice(&laps.micros.map(u64::from));
        stages_us[Stage::Send as usize] = now.micros_since(laps.until);
        let mut rest = Stage::Queue;
        if let Some(began) = self.began {
            (stages_us[Stage::Queue as usize], rest) = (began.micros_since(received), Stage::Handler);
        }
        let total_us = now.micros_since(received).saturating_sub(self.waited_us);
        stages_us[rest as usize] = total_us.saturating_sub(stages_us.iter().sum());
        Timed { api: self.api, count: self.count, partition, total_us, stages_us, waited_us: self.waited_us }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(micros: u64) -> Tick {
        Tick::default().plus_micros(micros)
    }

    fn trace(received: u64, until: u64, micros: [u32; 3]) -> Trace {
        Trace { received: at(received), laps: Laps { until: at(until), micros }, partition: None }
    }

    fn in_order(timed: &Timed) -> [u64; 6] {
        Stage::ALL.map(|stage| timed.stages_us[stage as usize])
    }

    #[test]
    fn requests_of_one_read_share_the_stages_of_the_append_that_ended_last() {
        let meter = Meter::default();
        for trace in [trace(100, 900, [10, 90, 600]), trace(100, 200, [0, 50, 0]), trace(500, 600, [0; 3])] {
            meter.note_outcome(&trace, None);
            meter.note_produced();
        }
        let timed = Vec::from_iter(meter.answered.borrow().iter().map(|it| it.timed(at(1000))));
        assert_eq!(
            Vec::from_iter(timed.iter().map(|it| (it.count, it.total_us, in_order(it)))),
            [(2, 900, [100, 0, 10, 90, 600, 100]), (1, 500, [100, 0, 0, 0, 0, 400])]
        );
    }

    #[test]
    fn an_intended_wait_is_in_no_stage() {
        let (trace, began) = (trace(100, 5900, [30, 70, 0]), Some(at(150)));
        let timed = Answered { api: Api::FETCH, count: 1, trace, began, waited_us: 5000 }.timed(at(6000));
        assert_eq!((timed.total_us, in_order(&timed)), (900, [50, 650, 30, 70, 0, 100]));
    }
}
