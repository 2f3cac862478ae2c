//! One thread of the load: an epoll loop that does the I/O of its senders and readers.
//!
//! At a fixed rate it polls without sleeping whenever a request is nearly due, because waking from a
//! sleep takes longer than a fast broker takes to answer. With [`Pacing::Sleep`] a timer wakes it.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::error::{Error, Fault, Result};
use crate::lane::{Lane, Role};
use crate::payload::Payload;
use crate::produce::Sender;
use crate::schedule::Schedule;
use crate::tally::Counts;
use crate::watch::{Board, Outcome};
use crate::workload::Pacing;

const MS: u64 = 1_000_000;
/// How often the loop looks at its deadlines and at the other threads.
const TICK_NS: u64 = 10 * MS;
/// No sleep ends closer than this to a request's time.
const SPIN_NS: u64 = MS;
/// How long a backlog may still be sent once the schedule has ended.
const GRACE_NS: u64 = 1000 * MS;
/// Keeps replies flowing when the rate is beyond the generator.
const RELEASES_PER_TURN: usize = 1024;
/// Among the numbers of the lanes, that of the timer.
const TIMER: u64 = u64::MAX;

/// What all the workers of a run go by.
#[derive(Debug)]
pub struct Orders {
    pub duration: Duration,
    pub timeout: Duration,
    /// `None` is a closed loop. Otherwise sender `i` of `n` has batches `i`, `i + n`, and so on.
    pub schedule: Option<Schedule>,
    pub pacing: Pacing,
    /// How often each record that is sent must be read.
    pub copies: u64,
    pub senders: usize,
    /// The most batches to send.
    pub batches: u64,
    /// How many of those a closed loop has claimed.
    pub claimed: AtomicU64,
    pub workers_sending: AtomicUsize,
}

pub struct Worker<'a> {
    orders: &'a Orders,
    epoll: Epoll,
    /// Finer than the timeout of epoll, which is in milliseconds.
    timer: TimerFd,
    timer_set_for_ns: Option<u64>,
    /// Senders come first.
    lanes: Vec<Lane>,
    senders: usize,
    payload: Option<Payload>,
    /// At a fixed rate, the lane whose batch is due next.
    next_lane: usize,
    /// After this, nothing more is sent.
    stop_ns: u64,
    sending: bool,
    outcome: Outcome,
    /// What the board has been told of the records produced and consumed.
    told: [Counts; 2],
}

impl<'a> Worker<'a> {
    /// `lanes` has its senders first, in order of number. A run that sends has a `payload`.
    pub fn new(orders: &'a Orders, lanes: Vec<Lane>, payload: Option<Payload>) -> Result<Worker<'a>> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        for (index, lane) in lanes.iter().enumerate() {
            lane.connection.socket().set_nonblocking(true)?;
            epoll.add(lane.connection.socket(), EpollEvent::new(EpollFlags::EPOLLIN, index as u64))?;
        }
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        epoll.add(&timer, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, TIMER))?;
        let stop_ns = match orders.schedule {
            Some(schedule) => schedule.due_ns(orders.batches.saturating_sub(1)).saturating_add(GRACE_NS),
            None => orders.duration.as_nanos().try_into().unwrap_or(u64::MAX),
        };
        Ok(Worker {
            orders,
            epoll,
            timer,
            timer_set_for_ns: None,
            senders: lanes.iter().filter(|lane| matches!(lane.role, Role::Send { .. })).count(),
            lanes,
            payload,
            next_lane: 0,
            stop_ns,
            sending: true,
            outcome: Outcome::default(),
            told: Default::default(),
        })
    }

    pub fn run(mut self, board: &Board) -> Result<Outcome> {
        let mut events = [EpollEvent::empty(); 128];
        let (mut busy_ns, mut next_tick_ns) = (0, 0);
        (0..self.lanes.len()).try_for_each(|index| self.pump(index, board.now_ns(), board))?;
        let mut now_ns = board.now_ns();
        loop {
            if self.release(now_ns, board)? {
                let before_ns = std::mem::replace(&mut now_ns, board.now_ns());
                busy_ns += now_ns - before_ns;
            }
            if now_ns >= next_tick_ns {
                next_tick_ns = now_ns + TICK_NS;
                if board.has_failed() || self.tick(now_ns, board)? {
                    return Ok(self.finish(busy_ns));
                }
            }
            let wait_ns = self.prepare_wait(board)?;
            let ready = match self.epoll.wait(&mut events, (wait_ns.min(TICK_NS) / MS) as u16) {
                Err(Errno::EINTR) => 0,
                ready => ready?,
            };
            now_ns = board.now_ns();
            let woke_ns = now_ns;
            for event in events[..ready].iter().filter(|event| event.data() != TIMER) {
                self.serve(event, board)?;
            }
            if ready > 0 {
                now_ns = board.now_ns();
                busy_ns += now_ns - woke_ns;
            }
        }
    }

    /// How long the loop may sleep without missing its next batch.
    fn prepare_wait(&mut self, board: &Board) -> Result<u64> {
        let Some(due_ns) = self.next_due_ns() else { return Ok(TICK_NS) };
        let left_ns = due_ns.saturating_sub(board.now_ns());
        if self.orders.pacing == Pacing::Spin || left_ns == 0 {
            return Ok(left_ns.saturating_sub(SPIN_NS));
        }
        if self.timer_set_for_ns.replace(due_ns) != Some(due_ns) {
            let left = Duration::from_nanos(left_ns).into();
            self.timer.set(Expiration::OneShot(left), TimerSetTimeFlags::empty())?;
        }
        Ok(TICK_NS)
    }

    /// At a fixed rate, the time of this thread's next batch.
    fn next_due_ns(&self) -> Option<u64> {
        let Role::Send { sender, released } = &self.lanes[self.next_lane].role else { return None };
        let batch = self.orders.batch_of(sender, *released);
        self.orders.schedule.filter(|_| batch < self.orders.batches).map(|schedule| schedule.due_ns(batch))
    }

    /// Sends the batches whose time has come, and says whether there were any.
    fn release(&mut self, now_ns: u64, board: &Board) -> Result<bool> {
        let (first, mut count) = (self.next_lane, 0);
        while let Some(due_ns) = self.next_due_ns().filter(|&due| due <= now_ns && count < RELEASES_PER_TURN)
        {
            self.outcome.lateness.record(now_ns - due_ns);
            if let Role::Send { released, .. } = &mut self.lanes[self.next_lane].role {
                *released += 1;
            }
            self.next_lane = (self.next_lane + 1) % self.senders;
            count += 1;
        }
        (0..count.min(self.senders))
            .try_for_each(|step| self.pump((first + step) % self.senders, now_ns, board))?;
        Ok(count > 0)
    }

    fn serve(&mut self, event: &EpollEvent, board: &Board) -> Result<()> {
        let index = event.data() as usize;
        let (lane, outcome) = (&mut self.lanes[index], &mut self.outcome);
        if event.events() != EpollFlags::EPOLLOUT {
            lane.read().map_err(|fault| lane.blame(fault))?;
        }
        let (now_ns, before) = (board.now_ns(), (outcome.produced.counts, outcome.consumed.counts.bytes));
        lane.heard_ns = now_ns;
        let taken = lane.inbox.take_frames(|frame| match &mut lane.role {
            Role::Send { sender, .. } => sender.receive(frame, now_ns, &mut outcome.produced),
            Role::Read(reader) => reader.receive(frame, now_ns, &mut outcome.consumed),
        });
        taken.map_err(|fault| lane.blame(fault))?;
        if before != (outcome.produced.counts, outcome.consumed.counts.bytes) {
            outcome.ended_ns = now_ns;
        }
        self.pump(index, now_ns, board)
    }

    /// Queues and writes all that a lane may send now.
    fn pump(&mut self, index: usize, now_ns: u64, board: &Board) -> Result<()> {
        let (lane, orders) = (&mut self.lanes[index], self.orders);
        let (in_time, mut has_more) = (now_ns < self.stop_ns, false);
        if !lane.is_waiting() {
            lane.heard_ns = now_ns;
        }
        let is_logged_in = lane.is_logged_in()?;
        match (&mut lane.role, &mut self.payload) {
            // Whatever it waits for, it is pumped again.
            (role, _) if !is_logged_in => {
                has_more = in_time && matches!(role, Role::Send { sender, .. } if !sender.expects_replies());
            }
            (Role::Send { sender, released }, Some(payload)) if in_time => {
                let room = sender.room(&lane.outbox);
                let count = if orders.schedule.is_some() {
                    room.min(*released - sender.sent)
                } else {
                    orders.claim(room)
                };
                for _ in 0..count {
                    let batch = orders.batch_of(sender, sender.sent);
                    let intended_ns = orders.schedule.map_or(now_ns, |schedule| schedule.opens_ns(batch));
                    let (timestamp_ms, tally) = (board.timestamp_ms(intended_ns), &mut self.outcome.produced);
                    sender.send(payload, timestamp_ms, intended_ns, &mut lane.outbox, tally);
                }
                // With no reply to prompt the next requests, room in the socket must.
                has_more = !sender.expects_replies() && count == room;
            }
            // In a run that sends, readers go on until they have all that was sent.
            (Role::Read(reader), payload)
                if !reader.awaits_reply() && !reader.has_finished() && (in_time || payload.is_some()) =>
            {
                reader.send(now_ns, &mut lane.outbox.bytes);
            }
            _ => {}
        }
        lane.write().map_err(|error| lane.blame(error))?;
        let needs_room = has_more || lane.has_output();
        if needs_room != lane.polls_for_room {
            lane.polls_for_room = needs_room;
            let flags =
                if needs_room { EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT } else { EpollFlags::EPOLLIN };
            self.epoll.modify(lane.connection.socket(), &mut EpollEvent::new(flags, index as u64))?;
        }
        Ok(())
    }

    /// Tells the board of progress and checks deadlines. Returns whether the work is done.
    fn tick(&mut self, now_ns: u64, board: &Board) -> Result<bool> {
        let timeout = self.orders.timeout;
        let overdue = |since_ns: u64| Duration::from_nanos(now_ns.saturating_sub(since_ns)) > timeout;
        if let Some(lane) = self.lanes.iter().find(|lane| lane.is_waiting() && overdue(lane.heard_ns)) {
            return Err(lane.blame(Fault::Silent(timeout)));
        }
        let mut totals = board.totals();
        let counts = [self.outcome.produced.counts, self.outcome.consumed.counts];
        totals.produced += counts[0] - self.told[0];
        totals.consumed += counts[1] - self.told[1];
        if counts != self.told {
            totals.elapsed = Duration::from_nanos(now_ns);
        }
        self.told = counts;

        let (senders, readers) = self.lanes.split_at(self.senders);
        let scheduled = now_ns < self.stop_ns && self.next_due_ns().is_some();
        if self.sending && !scheduled && !senders.iter().any(|lane| lane.is_waiting() || lane.polls_for_room)
        {
            self.sending = false;
            self.orders.workers_sending.fetch_sub(1, Ordering::Relaxed);
        }
        if self.payload.is_none() || readers.is_empty() {
            return Ok(!self.sending && !readers.iter().any(Lane::is_waiting));
        }
        let all_sent = self.orders.workers_sending.load(Ordering::Relaxed) == 0;
        let (written, found) = (totals.produced.records * self.orders.copies, totals.consumed.records);
        if all_sent && found < written && overdue(totals.elapsed.as_nanos() as u64) {
            return Err(Error::Lost { written, found, step: "read back" });
        }
        Ok(all_sent && found >= written)
    }

    fn finish(mut self, busy_ns: u64) -> Outcome {
        let ended_ns = self.lanes.iter().map(|lane| lane.heard_ns).fold(1, u64::max);
        self.outcome.busy = (busy_ns as f64 / ended_ns as f64).min(1.0);
        for lane in &self.lanes {
            if let Role::Read(reader) = &lane.role {
                self.outcome.skipped += reader.skipped;
            }
        }
        self.outcome
    }
}

impl Orders {
    /// The number in the schedule of a sender's `nth` batch.
    #[inline]
    fn batch_of(&self, sender: &Sender, nth: u64) -> u64 {
        nth * self.senders as u64 + u64::from(sender.number)
    }

    /// Takes up to `wanted` of the batches left to a closed loop.
    #[inline]
    fn claim(&self, wanted: u64) -> u64 {
        wanted.min(self.batches.saturating_sub(self.claimed.fetch_add(wanted, Ordering::Relaxed)))
    }
}
