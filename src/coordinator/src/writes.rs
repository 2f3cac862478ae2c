//! The queue of records on their way to the log.
//!
//! One batch is outstanding at a time, and whatever queues up behind it goes out together as the next. So when a
//! batch is put together, the state is exactly what the log holds, and deletions can be worked out from it.

use std::collections::VecDeque;

use shardlog_wire::ErrorCode;
use shardlog_wire::batch::Marker;

use crate::budget::Charge;
use crate::classic::Saving;
use crate::consumer::Key;
use crate::record::Record;
use crate::transactions::Identity;
use crate::{Answer, Name, RequestId};

/// Where gathering stops. A single write that is larger gets a batch to itself.
pub(crate) const BATCH_BYTES: usize = 512 << 10;
/// Beyond this, requests that would write are turned away until the log has caught up.
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// What a queued job costs beyond its records.
const JOB_BYTES: usize = 256;

/// Records that commit together, and what follows.
#[derive(Debug)]
pub(crate) struct Write {
    pub records: Vec<Record>,
    pub then: Then,
    pub framing: Framing,
    bytes: usize,
}

/// Only plain writes share a batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Framing {
    Plain,
    Within(Identity),
    Marker(Marker),
}

#[derive(Debug)]
pub(crate) enum Then {
    Nothing,
    /// The answer if they commit, and otherwise the error. `_room` holds the memory that they will take.
    Reply {
        request: RequestId,
        answer: Answer,
        _room: Option<Charge>,
    },
    ReplyAnyway(RequestId, Answer),
    Refuse(RequestId, ErrorCode),
    /// Tell the classic group.
    Saved(Name, Saving),
    /// Tell the KIP-848 group the write's serial number, and what it held.
    Stored(Name, u64, Vec<Key>),
    /// They end with the group's tombstone.
    Deleted(Name, Option<RequestId>),
}

impl Write {
    pub(crate) fn new(records: Vec<Record>, then: Then) -> Self {
        let answered = match &then {
            Then::Reply { answer: Answer::Each(items), .. } | Then::ReplyAnyway(_, Answer::Each(items)) => {
                size_of_val(items.as_slice())
            }
            Then::Reply { answer: Answer::Beaten(beaten), .. } => {
                size_of_val(beaten.assignment.as_deref().unwrap_or_default())
            }
            _ => 0,
        };
        let bytes = JOB_BYTES + answered + records.iter().map(Record::bytes).sum::<usize>();
        Self { bytes, records, then, framing: Framing::Plain }
    }

    pub(crate) fn framed(self, framing: Framing) -> Self {
        Self { framing, ..self }
    }
}

#[derive(Debug)]
enum Job {
    Write(Write),
    Deferred(Deferred),
}

/// Becomes a write only at the head of the queue, when the commits before it have been applied.
#[derive(Debug)]
pub(crate) enum Deferred {
    DeleteGroup(Name, RequestId),
    Mark { marker: Marker, has_new_epoch: bool, request: RequestId },
}

#[derive(Debug, Default)]
pub(crate) struct Writes {
    queue: VecDeque<Job>,
    queued_bytes: usize,
}

impl Writes {
    pub(crate) fn is_full(&self) -> bool {
        self.queued_bytes > MAX_QUEUED_BYTES
    }

    pub(crate) fn push(&mut self, records: Vec<Record>, then: Then) {
        self.push_write(Write::new(records, then));
    }

    pub(crate) fn push_write(&mut self, write: Write) {
        self.queued_bytes += write.bytes;
        self.queue.push_back(Job::Write(write));
    }

    pub(crate) fn push_marker(&mut self, marker: Marker, has_new_epoch: bool, request: RequestId) {
        self.queued_bytes += JOB_BYTES;
        self.queue.push_back(Job::Deferred(Deferred::Mark { marker, has_new_epoch, request }));
    }

    pub(crate) fn push_deletion(&mut self, group: Name, request: RequestId) {
        self.queued_bytes += JOB_BYTES;
        self.queue.push_back(Job::Deferred(Deferred::DeleteGroup(group, request)));
    }

    /// Puts back a deletion that needs a further batch.
    pub(crate) fn resume_deletion(&mut self, group: Name, request: RequestId) {
        self.push_deletion(group, request);
        self.queue.rotate_right(1);
    }

    /// The job at the head of the queue, if that is such a one.
    pub(crate) fn take_deferred(&mut self) -> Option<Deferred> {
        let Job::Deferred(job) = self.queue.pop_front_if(|job| matches!(job, Job::Deferred(_)))? else {
            return None;
        };
        self.queued_bytes -= JOB_BYTES;
        Some(job)
    }

    /// Moves writes into `batch` until it is full, or the next cannot share it.
    pub(crate) fn fill(&mut self, batch: &mut Vec<Write>) {
        let mut bytes = 0;
        while let Some(Job::Write(write)) = self.queue.pop_front_if(|job| {
            let Job::Write(write) = job else { return false };
            batch.first().is_none_or(|first| [first.framing, write.framing] == [Framing::Plain; 2])
                && (bytes == 0 || bytes + write.bytes <= BATCH_BYTES)
        }) {
            bytes += write.bytes;
            self.queued_bytes -= write.bytes;
            batch.push(write);
        }
    }

    /// Empties the queue without writing it.
    pub(crate) fn abandon(&mut self) -> Vec<Then> {
        let then = |job| match job {
            Job::Write(write) => write.then,
            Job::Deferred(Deferred::DeleteGroup(group, request)) => Then::Deleted(group, Some(request)),
            Job::Deferred(Deferred::Mark { request, .. }) => {
                Then::Reply { request, answer: Answer::Done, _room: None }
            }
        };
        std::mem::take(self).queue.into_iter().map(then).collect()
    }
}
