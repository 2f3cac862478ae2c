//! A record to send, and the receipt for it.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use tokio::sync::Notify;

use crate::{Header, Offset, Result};

/// A record to send. It only borrows: a send copies it straight into its batch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Record<'a> {
    pub topic: &'a str,
    /// `None` leaves the choice to the partitioner.
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
    /// `None` makes a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
    /// Milliseconds since 1970; `None` is the time of the send.
    pub timestamp: Option<i64>,
}

impl<'a> Record<'a> {
    /// A record with no key, value or headers.
    #[inline]
    pub fn to(topic: &'a str) -> Self {
        Self { topic, partition: None, key: None, value: None, headers: &[], timestamp: None }
    }

    #[inline]
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    #[inline]
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { key: Some(key.as_ref()), ..self }
    }

    #[inline]
    pub fn value(self, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { value: Some(value.as_ref()), ..self }
    }

    #[inline]
    pub fn headers(self, headers: &'a [Header<'a>]) -> Self {
        Self { headers, ..self }
    }

    #[inline]
    pub fn timestamp(self, millis: i64) -> Self {
        Self { timestamp: Some(millis), ..self }
    }
}

/// Where a record was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivered {
    pub partition: i32,
    /// `None` if the broker did not say, as with [`Acks::None`](crate::Acks::None).
    pub offset: Option<Offset>,
}

/// What became of a batch, shared by the receipts of all its records.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    first_record: OnceLock<Result<Delivered>>,
    known: Notify,
}

impl Outcome {
    pub fn set(&self, first_record: Result<Delivered>) {
        _ = self.first_record.set(first_record);
        self.known.notify_waiters();
    }
}

/// The receipt for a record. Await it to learn where the record went, or drop it: the record is sent
/// all the same, and a failure still reaches the next flush.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub(super) batch: Arc<Outcome>,
    pub(super) index: usize,
}

impl Delivery {
    /// The outcome, if there is one yet.
    pub fn outcome(&self) -> Option<Result<Delivered>> {
        self.batch.first_record.get().map(|first| self.relative_to(first))
    }

    /// Blocks this thread until there is an outcome. In async code, await the receipt instead.
    pub fn wait(&self) -> Result<Delivered> {
        self.relative_to(self.batch.first_record.wait())
    }

    fn relative_to(&self, first: &Result<Delivered>) -> Result<Delivered> {
        first
            .clone()
            .map(|first| Delivered { offset: first.offset.map(|base| base + self.index as i64), ..first })
    }
}

impl IntoFuture for Delivery {
    type Output = Result<Delivered>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            loop {
                let known = self.batch.known.notified();
                match self.outcome() {
                    Some(outcome) => return outcome,
                    None => known.await,
                }
            }
        })
    }
}
