//! Keeps the shard's [`Ledger`](crate::traffic::Ledger).

use std::time::Instant;

use shardlog_wire::TopicId;

use super::{Link, Shard};
use crate::traffic::{Api, Flow, SlowRequest, Timed};

impl Shard {
    /// Counts the requests whose replies a connection has just sent. With `acks=0` there were none to send.
    #[inline]
    pub fn note_sent(&self, link: &Link, bytes: usize) {
        if !link.meter.has_answered() {
            return;
        }
        let (mut ledger, view) = (self.ledger.borrow_mut(), self.view.borrow());
        let refusals = link.meter.finish(bytes, |timed: &Timed| {
            let is_slow = view.config.monitoring.slow_request_us.is_some_and(|limit| timed.total_us >= limit);
            ledger.requests.record(timed, is_slow);
            if is_slow && let Some(client) = link.meter.client() {
                let route = timed.partition.and_then(|id| view.route_by_id(id.topic));
                let topic = route.map(|route| route.topic.name.clone());
                ledger.log_slow(SlowRequest::new(timed, client, self.id().index(), topic));
            }
        });
        refusals.into_iter().for_each(|code| ledger.requests.record_error(Api::PRODUCE, code));
    }

    #[inline]
    pub fn note_flow(&self, topic: TopicId, flow: Flow) {
        let mut ledger = self.ledger.borrow_mut();
        ledger.requests.flow.add(&flow);
        ledger.topics.entry(topic).or_default().add(&flow);
    }

    /// Books what a connection has used since this was last called to its client.
    pub(super) fn book_usage(&self, link: &Link) {
        if let Some((client, usage)) = link.meter.take_usage() {
            self.ledger.borrow_mut().clients.add(client, usage);
        }
    }

    /// Due every second.
    pub fn book_all_usage(&self) {
        self.links.borrow().iter().for_each(|(_, link)| self.book_usage(link));
        self.ledger.borrow_mut().clients.age(Instant::now());
    }

    pub(super) fn forget_deleted_topics(&self) {
        let view = self.view.borrow();
        self.ledger.borrow_mut().topics.retain(|&id, _| view.route_by_id(id).is_some());
    }
}
