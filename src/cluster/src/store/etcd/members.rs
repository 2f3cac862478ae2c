//! The connections to etcd's members, of which any may be dead, hung or cut off from the rest.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use etcd_client::{Client, ConnectOptions};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use super::access::{EtcdAccess, explain, hint};
use crate::store::StoreError;

/// How long a request that may be repeated waits for one member before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(250);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Members {
    endpoints: Vec<String>,
    access: EtcdAccess,
    /// Each is made on first use, on that thread's runtime, and dropped when it fails.
    clients: Mutex<Vec<Option<Client>>>,
    /// The member that answered last.
    current: AtomicUsize,
}

impl Members {
    /// `endpoints` must not be empty.
    pub fn new(endpoints: Vec<String>, access: EtcdAccess) -> Members {
        Members {
            clients: vec![None; endpoints.len()].into(),
            endpoints,
            access,
            current: AtomicUsize::new(0),
        }
    }

    /// The same members, over other connections.
    pub fn apart(&self) -> Members {
        Members::new(self.endpoints.clone(), self.access.clone())
    }

    /// Asks the current member only: for a request that is costly, or not to be repeated.
    pub async fn ask_one<T, F: Future<Output = Result<T, etcd_client::Error>>>(
        &self,
        patience: Duration,
        request: impl FnOnce(Client) -> F,
    ) -> Result<T, StoreError> {
        let member = self.current.load(Ordering::Relaxed);
        self.ask(member, patience, request).await.map_err(|why| {
            self.current.store((member + 1) % self.endpoints.len(), Ordering::Relaxed);
            StoreError::Unavailable(why)
        })
    }

    /// Asks one member after another, without waiting long for each, and takes the first answer.
    pub async fn ask_any<T, F: Future<Output = Result<T, etcd_client::Error>>>(
        &self,
        request: impl Fn(Client) -> F,
    ) -> Result<T, StoreError> {
        let (first, count, request) = (self.current.load(Ordering::Relaxed), self.endpoints.len(), &request);
        let attempt = |member| async move { (member, self.ask(member, ANSWER_TIMEOUT, request).await) };
        let (mut asked, mut failures) = (FuturesUnordered::new(), Vec::new());
        while failures.len() < count {
            let tried = failures.len() + asked.len();
            if tried < count {
                asked.push(attempt((first + tried) % count));
            }
            tokio::select! {
                biased;
                Some((member, outcome)) = asked.next() => match outcome {
                    Ok(answer) => {
                        self.current.store(member, Ordering::Relaxed);
                        return Ok(answer);
                    }
                    Err(why) => failures.push(why),
                },
                () = sleep(HEAD_START) => {}
            }
        }
        Err(StoreError::Unavailable(failures.join(", ")))
    }

    async fn ask<T, F: Future<Output = Result<T, etcd_client::Error>>>(
        &self,
        member: usize,
        patience: Duration,
        request: impl FnOnce(Client) -> F,
    ) -> Result<T, String> {
        let is_new = self.clients()[member].is_none();
        let why = match timeout(patience, async { request(self.client(member).await?).await }).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) if is_new => root_cause(&error) + hint(&error, &self.endpoints[member]),
            Ok(Err(error)) => root_cause(&error),
            Err(_) => format!("no answer in {patience:?}"),
        };
        self.clients()[member] = None;
        Err(format!("{} ({why})", self.endpoints[member]))
    }

    async fn client(&self, member: usize) -> Result<Client, etcd_client::Error> {
        if let Some(client) = self.clients()[member].clone() {
            return Ok(client);
        }
        // A member that is cut off from its leader then says so, where it would fall silent.
        let options = ConnectOptions::new().with_require_leader(true).with_connect_timeout(ANSWER_TIMEOUT);
        let client = self.access.connect(&self.endpoints[member], options).await?;
        Ok(self.clients()[member].insert(client).clone())
    }

    fn clients(&self) -> MutexGuard<'_, Vec<Option<Client>>> {
        self.clients.lock().expect("a panic stops the process")
    }
}

pub(super) fn root_cause(error: &etcd_client::Error) -> String {
    if let Some(explained) = explain(error) {
        return explained;
    }
    let etcd_client::Error::GRpcStatus(status) = error else { return error.to_string() };
    let causes = std::iter::successors(status.source(), |&cause| cause.source());
    causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}

/// Whether etcd itself refused, with these words. Its status codes are too coarse to go by.
pub(super) fn says(error: &etcd_client::Error, words: &str) -> bool {
    matches!(error, etcd_client::Error::GRpcStatus(status) if status.message().contains(words))
}
