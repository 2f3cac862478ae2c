//! Takes requests and reports to the controller, wherever it is. Runs on the control thread, but for [`receive`].

use std::mem::discriminant;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shardlog_wire::ErrorCode;
use subtle::ConstantTimeEq;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::peer::{CallError, Letter, Line, MAX_LETTER_BYTES, Peer, decode, encode};
use super::request::{Answer, Decided, Job, Reply, Report, Request, timed_out};
use super::shared::{Seat, Shared, until};
use super::{RETRY, sleep_until};
use crate::Refusal;

/// How long a request waits for there to be a controller, and there for its turn.
const PATIENCE: Duration = Duration::from_secs(4);
/// How long it may take in all while etcd answers. Creating thousands of partitions takes a while.
const LIMIT: Duration = Duration::from_secs(30);
/// Two brokers' images may differ for a moment on who the controller is.
const PAUSE: Duration = Duration::from_millis(10);
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
/// Few enough for a letter.
pub(super) const ITEMS_PER_REPORT: usize = 2000;
const REPORTS_PER_LETTER: usize = 16;

/// Has the controller decide, and waits until this broker serves the outcome.
pub(super) async fn ask(shared: &Shared, request: Request) -> Result<Answer, Refusal> {
    let Decided { answer, revision } = ask_only(shared, request).await?;
    tokio::select! {
        () = until(&shared.applied, |applied| (applied.image.revision >= revision).then_some(())) => {}
        // The change is durable all the same.
        () = give_up(shared) => {}
    }
    Ok(answer)
}

/// Has the controller decide.
pub(super) async fn ask_only(shared: &Shared, request: Request) -> Reply {
    tokio::select! {
        reply = deliver(shared, Arc::new(request)) => reply,
        () = give_up(shared) => Err(timed_out("The controller or etcd does not answer")),
    }
}

/// On a single node all that is asked gets an answer in the end.
async fn give_up(shared: &Shared) {
    let started = Instant::now();
    sleep_until(shared.etcd.as_ref().map(|_| started + PATIENCE)).await;
    while shared.is_in_touch() && started.elapsed() < LIMIT {
        sleep(RETRY).await;
    }
}

async fn deliver(shared: &Shared, request: Arc<Request>) -> Reply {
    let deadline = shared.etcd.as_ref().map(|_| Instant::now() + PATIENCE);
    loop {
        let seat = tokio::select! {
            biased;
            seat = until(&shared.status, |status| shared.seat(status)) => seat,
            () = sleep_until(deadline) => return Err(timed_out("The cluster has no controller")),
        };
        let reply = match &seat {
            Seat::Here => enqueue(shared, request.clone()).await,
            Seat::At(peer) => tokio::select! {
                reply = forward(shared, peer, request.clone()) => reply,
                () = until_moved(shared, &seat) => Err(timed_out("The change may or may not have been made: the controller left")),
            },
        };
        let is_retriable = |code| {
            code == ErrorCode::NotController
                || (code == ErrorCode::RequestTimedOut && request.is_repeatable())
        };
        match reply {
            Err(refusal) if is_retriable(refusal.code) => {
                if deadline.is_none_or(|deadline| deadline < Instant::now()) {
                    return Err(timed_out("The controller or etcd cannot be reached"));
                }
                sleep(PAUSE).await;
            }
            reply => return reply,
        }
    }
}

async fn until_moved(shared: &Shared, seat: &Seat) {
    // One that resigns still answers what it had begun, so a vacancy is not enough.
    until(&shared.status, |status| shared.seat(status).filter(|now| now != seat)).await;
}

/// Runs on any executor.
async fn enqueue(shared: &Shared, request: Arc<Request>) -> Reply {
    let ((reply, answered), deadline) =
        (oneshot::channel(), shared.etcd.as_ref().map(|_| Instant::now() + PATIENCE));
    if shared.jobs.send(Job { request, deadline, reply }).await.is_err() {
        return Err(Refusal::new(ErrorCode::NotController, "The broker is stopping."));
    }
    answered.await.unwrap_or_else(|_| {
        Err(timed_out("The change may or may not have been made: the controller stopped"))
    })
}

/// Over a new connection, so that one that cannot be made leaves no doubt.
async fn forward(shared: &Shared, peer: &Peer, request: Arc<Request>) -> Reply {
    let _turn = shared.forwarding.acquire().await;
    let letter = encode(&Letter::Request(request));
    if letter.len() > MAX_LETTER_BYTES {
        let why = "The request is too large to forward to the controller. Split it.";
        return Err(Refusal::new(ErrorCode::InvalidRequest, why));
    }
    let absent = || Refusal::new(ErrorCode::NotController, "The controller cannot be reached.");
    let mut line = match peer.open(&shared.options.security).await {
        Ok(line) => line,
        Err(error) => {
            if let CallError::Barred(_) = error {
                // Each try costs both brokers a handshake.
                sleep(2 * RETRY).await;
            }
            return Err(absent());
        }
    };
    match line.call(&letter).await {
        Ok(reply) => reply,
        // Another process has its address by now.
        Err(CallError::Refused(ErrorCode::ClusterAuthorizationFailed)) => Err(absent()),
        Err(CallError::Refused(code)) => {
            Err(Refusal::new(code, "The controller does not know this request. Upgrade all brokers."))
        }
        Err(error) => Err(timed_out(&format!("The change may or may not have been made: {error}"))),
    }
}

/// Answers a letter from another broker. Runs on any executor.
pub(super) async fn receive(shared: &Shared, token: &[u8], letter: &[u8]) -> Result<Vec<u8>, ErrorCode> {
    if shared.etcd.is_none() || !bool::from(token.ct_eq(shared.token.as_bytes())) {
        return Err(ErrorCode::ClusterAuthorizationFailed);
    }
    if letter.len() > MAX_LETTER_BYTES {
        return Err(ErrorCode::MessageTooLarge);
    }
    match decode(letter)? {
        Letter::Request(request) => return Ok(encode(&enqueue(shared, request).await)),
        Letter::Reports(reports) => {
            reports.into_iter().for_each(|report| _ = shared.reports.try_send(report))
        }
        Letter::Greeting => {}
    }
    Ok(encode(&()))
}

/// Over a connection of their own, so that they never wait behind a request.
pub(super) async fn send_reports(shared: &Shared, mut outbox: mpsc::Receiver<Report>) {
    let (mut reports, mut line) = (Vec::new(), None);
    while !reports.is_empty() || outbox.recv_many(&mut reports, REPORTS_PER_LETTER).await > 0 {
        let seat = until(&shared.status, |status| shared.seat(status)).await;
        let Seat::At(peer) = &seat else {
            reports.drain(..).for_each(|report| _ = shared.reports.try_send(report));
            continue;
        };
        // An older controller drops a whole letter for one kind of report that it does not know.
        let kind = discriminant(&reports[0]);
        let letter =
            encode(&Letter::Reports(reports.extract_if(.., |it| discriminant(it) == kind).collect()));
        let kept =
            line.take().and_then(|(to, line): (Peer, Line)| (to == *peer && line.is_fresh()).then_some(line));
        let send = async {
            // The controller may have closed it for being idle.
            if let Some(mut kept) = kept
                && kept.call::<()>(&letter).await.is_ok()
            {
                return Ok(kept);
            }
            let mut fresh = peer.open(&shared.options.security).await?;
            fresh.call::<()>(&letter).await.map(|()| fresh)
        };
        tokio::select! {
            sent = timeout(REPORT_TIMEOUT, send) => match sent.unwrap_or_else(|late| Err(CallError::Lost(late.into()))) {
                Ok(used) => line = Some((peer.clone(), used)),
                Err(error) => tracing::debug!("a report did not reach the controller: {error}"),
            },
            () = until_moved(shared, &seat) => {}
        }
    }
}
