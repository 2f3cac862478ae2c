//! Keeps appends to the page cache cheap, by what lies beyond a busy log's end.
//!
//! Reserving space spares each append the file system's accounting, and padding the file gets it larger folios.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use shardlog_log::{Log, Mark, PADDING_STEP};
use shardlog_shards::{ring, task};

use super::{Replica, Shard};

/// A log that fills a step faster than this gets one twice as large, and otherwise half.
const STEP_TIME: Duration = Duration::from_secs(2);
/// A log at the smallest step is only watched.
const SMALLEST_STEP: u64 = 128 << 10;
const LARGEST_STEP: u64 = 32 << 20;
/// For a slow log whose appends are worth it. A much smaller reservation costs what it saves.
const SLOW_STEP: u64 = 2 << 20;
/// Each holds a file open.
const RESERVATIONS_AT_ONCE: usize = 4;
/// Padding pays for a write of this size however slow its log is, since the next few need no new folio.
const LARGE_WRITE: u64 = PADDING_STEP / 8;
/// A log that has filled no step for this long may be quiet.
const QUIET_TIME: Duration = Duration::from_secs(5);

/// One replica's part in this. It counts the bytes written since the log was opened.
pub(super) struct Headroom {
    next_reservation: u64,
    step: u64,
    stepped: Instant,
    /// The end of the last large write that asked for padding.
    large_writes_end: u64,
}

impl Headroom {
    /// For a log that has nothing reserved.
    pub fn new(written: Mark) -> Self {
        Self {
            next_reservation: written.bytes + SMALLEST_STEP,
            step: SMALLEST_STEP,
            stepped: Instant::now(),
            large_writes_end: 0,
        }
    }
}

#[derive(Default)]
pub(super) struct State {
    reserving: Cell<usize>,
}

/// Only once a checkpoint has synced it: XFS writes all that is dirty before it cuts a file, and appends would wait.
fn has_gone_quiet(replica: &Replica) -> bool {
    let (log, headroom) = (&replica.log, &replica.headroom);
    log.pads()
        && log.unsaved_bytes() < SMALLEST_STEP
        && log.unsaved_bytes() + headroom.large_writes_end <= log.written().bytes
        && headroom.stepped.elapsed() >= QUIET_TIME
}

impl Shard {
    /// After a write of `bytes`.
    #[inline]
    pub(super) fn keep_headroom(self: &Rc<Self>, replica: &mut Replica, bytes: u64) {
        let written = replica.log.written().bytes;
        let is_worth_it = bytes >= LARGE_WRITE && self.serves_slow_logs();
        if is_worth_it {
            replica.headroom.large_writes_end = written;
            self.pad(replica);
        }
        // Logs that are written in turn all come due at once. Those that find no room try again with their next write.
        if written >= replica.headroom.next_reservation
            && self.headroom.reserving.get() < RESERVATIONS_AT_ONCE
        {
            // Only a padded log gives its space back when it goes quiet.
            let least_step =
                if is_worth_it && replica.log.pads() { self.slow_step(replica) } else { SMALLEST_STEP };
            self.reserve(replica, least_step);
        }
    }

    /// Only a shard that writes much gains enough. The kernel counts all of a folio as dirty, so there must be room
    /// for one of each log.
    fn serves_slow_logs(&self) -> bool {
        self.writes_much() && self.dirty_logs() * PADDING_STEP <= self.resources.write_behind_bytes
    }

    /// Every dirty log of every shard may ask for as much before the disk is measured again.
    fn slow_step(&self, replica: &Replica) -> u64 {
        let logs = self.dirty_logs().max(1) * self.peers.ids().len() as u64;
        (self.resources.disks.loanable_bytes(replica.log.directory()) / logs).clamp(SMALLEST_STEP, SLOW_STEP)
    }

    fn can_spare(&self, replica: &Replica, bytes: u64) -> bool {
        self.resources.disks.loanable_bytes(replica.log.directory()) >= bytes
    }

    fn pad(&self, replica: &mut Replica) {
        if !replica.log.pads()
            && self.resources.disks.takes_padding(replica.log.directory())
            && self.can_spare(replica, PADDING_STEP)
        {
            replica.log.start_padding();
        }
    }

    fn reserve(self: &Rc<Self>, replica: &mut Replica, least_step: u64) {
        let (written, headroom) = (replica.log.written(), &mut replica.headroom);
        let step = if headroom.stepped.elapsed() < STEP_TIME { headroom.step * 2 } else { headroom.step / 2 };
        let step = step.clamp(least_step, LARGEST_STEP);
        (headroom.step, headroom.stepped, headroom.next_reservation) =
            (step, Instant::now(), written.bytes + step);
        if step == SMALLEST_STEP {
            return;
        }
        self.pad(replica);

        // Half a step more, to last until the next reservation has been made.
        let len = (step * 3 / 2).min(replica.route.log_config.segment_bytes.saturating_sub(written.position));
        if len > 0
            && self.can_spare(replica, len)
            && let Some(file) = replica.log.active_file().and_then(|file| file.into_os_file())
        {
            self.headroom.reserving.update(|count| count + 1);
            let shard = self.clone();
            task::spawn(async move {
                // Appends work without it.
                _ = ring::reserve(file, written.position, len).await;
                shard.headroom.reserving.update(|count| count - 1);
            });
        }
    }

    /// So that the files of a log at rest hold nothing but batches.
    pub(super) async fn keep_ending_padding(self: Rc<Self>) {
        loop {
            task::sleep(QUIET_TIME).await;
            for id in self.survey(|replica| has_gone_quiet(replica).then_some(replica.id)).await {
                let end = |replica: &mut Replica| {
                    let is_due = has_gone_quiet(replica) && !replica.closing && !self.has_failed(replica);
                    let turn = replica.maintenance.try_take(1).filter(|_| is_due)?;
                    replica.log.end_padding();
                    replica.headroom = Headroom::new(replica.log.written());
                    Some(turn)
                };
                if let Ok(Some(_turn)) = self.with_replica(id, end) {
                    // A failure has been logged, and the next round tries again.
                    _ = self.write_while(id, Log::is_ending_padding).await;
                }
            }
        }
    }
}
