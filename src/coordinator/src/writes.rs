//! The queue of records on their way to the log.
//!
//! One batch is outstanding at a time, and whatever queues up behind it goes out together as the next. So when a
//! batch is put together, the state is exactly what the log holds, and deletions can be worked out from it.

use std::collections::VecDeque;

use crate::budget::Charge;
use crate::classic::Saving;
use crate::record::Record;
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
    bytes: usize,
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
    /// Tell the group's membership.
    Saved(Name, Saving),
    /// They end with the group's tombstone.
    Deleted(Name, Option<RequestId>),
}

impl Write {
    pub(crate) fn new(records: Vec<Record>, then: Then) -> Self {
        let answered = match &then {
            Then::Reply { answer: Answer::Each(items), .. } | Then::ReplyAnyway(_, Answer::Each(items)) => {
                size_of_val(items.as_slice())
            }
            _ => 0,
        };
        Self { bytes: JOB_BYTES + answered + records.iter().map(Record::bytes).sum::<usize>(), records, then }
    }
}

#[derive(Debug)]
enum Job {
    Write(Write),
    /// Becomes records only at the head of the queue, when the commits before it have been applied.
    DeleteGroup(Name, RequestId),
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
        let write = Write::new(records, then);
        self.queued_bytes += write.bytes;
        self.queue.push_back(Job::Write(write));
    }

    pub(crate) fn push_deletion(&mut self, group: Name, request: RequestId) {
        self.queue.push_back(Job::DeleteGroup(group, request));
    }

    /// Puts back what [`Self::take_deletion`] gave, when it needs a further batch.
    pub(crate) fn resume_deletion(&mut self, group: Name, request: RequestId) {
        self.queue.push_front(Job::DeleteGroup(group, request));
    }

    /// The deletion at the head of the queue, if that is one.
    pub(crate) fn take_deletion(&mut self) -> Option<(Name, RequestId)> {
        match self.queue.pop_front_if(|job| matches!(job, Job::DeleteGroup(..)))? {
            Job::DeleteGroup(group, request) => Some((group, request)),
            Job::Write(_) => None,
        }
    }

    /// Moves writes into `batch` until it is full or a deletion comes next.
    pub(crate) fn fill(&mut self, batch: &mut Vec<Write>) {
        let mut bytes = 0;
        while let Some(Job::Write(write)) = self.queue.pop_front_if(
            |job| matches!(job, Job::Write(write) if bytes == 0 || bytes + write.bytes <= BATCH_BYTES),
        ) {
            bytes += write.bytes;
            self.queued_bytes -= write.bytes;
            batch.push(write);
        }
    }

    /// Empties the queue without writing it.
    pub(crate) fn abandon(&mut self) -> Vec<Then> {
        let then = |job| match job {
            Job::Write(write) => write.then,
            Job::DeleteGroup(group, request) => Then::Deleted(group, Some(request)),
        };
        std::mem::take(self).queue.into_iter().map(then).collect()
    }
}
