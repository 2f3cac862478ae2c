//! The lines on their way to standard error.
//!
//! When the queue is full the oldest go, where `tracing-appender` would drop the newest: the last lines before an
//! exit are those that explain it. The lock is never held across a write.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const MAX_BYTES: usize = 1 << 20;
/// Losses are reported this long after the first.
const REPORT_DELAY: Duration = Duration::from_secs(1);

pub(super) static QUEUE: Queue = Queue::new();

pub(super) struct Queue {
    state: Mutex<State>,
    has_work: Condvar,
    is_written: Condvar,
}

struct State {
    lines: VecDeque<String>,
    bytes: usize,
    /// Lines are numbered as they come. So many have come, and so many are written or dropped.
    pushed: u64,
    done: u64,
    dropped: u64,
    report_due: Option<Instant>,
}

impl Queue {
    const fn new() -> Queue {
        let state =
            State { lines: VecDeque::new(), bytes: 0, pushed: 0, done: 0, dropped: 0, report_due: None };
        Queue { state: Mutex::new(state), has_work: Condvar::new(), is_written: Condvar::new() }
    }

    // The panic hook comes here too.
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn push(&self, line: String) {
        let mut state = self.state();
        while state.bytes + line.len() > MAX_BYTES
            && let Some(oldest) = state.lines.pop_front()
        {
            state.bytes -= oldest.len();
            state.dropped += 1;
            state.report_due.get_or_insert_with(Instant::now);
        }
        state.bytes += line.len();
        state.pushed += 1;
        state.lines.push_back(line);
        drop(state);
        self.has_work.notify_one();
    }

    pub fn ask_for_report(&self) {
        let mut state = self.state();
        if state.report_due.is_none() {
            state.report_due = Some(Instant::now() + REPORT_DELAY);
            self.has_work.notify_one();
        }
    }

    pub fn dropped(&self) -> u64 {
        self.state().dropped
    }

    pub fn flush(&self, patience: Duration) {
        let state = self.state();
        let pushed = state.pushed;
        drop(self.is_written.wait_timeout_while(state, patience, |state| state.done < pushed));
    }

    /// `report` is called after losses of either kind, with the lines dropped here since its last call.
    pub fn keep_writing(&self, mut out: impl Write, report: fn(u64)) {
        let (mut state, mut reported) = (self.state(), 0);
        loop {
            let until_report = state.report_due.map(|due| due.saturating_duration_since(Instant::now()));
            if until_report == Some(Duration::ZERO) {
                let dropped = state.dropped - std::mem::replace(&mut reported, state.dropped);
                state.report_due = None;
                drop(state);
                report(dropped);
                state = self.state();
            }
            if state.lines.is_empty() {
                let patience = until_report.unwrap_or(Duration::MAX);
                state = self.has_work.wait_timeout(state, patience).unwrap_or_else(PoisonError::into_inner).0;
                continue;
            }
            let (lines, upto) = (std::mem::take(&mut state.lines), state.pushed);
            state.bytes = 0;
            drop(state);
            // A broker goes on when nobody reads its output any more. A write of its own keeps a line whole
            // in a pipe that others write to.
            lines.iter().for_each(|line| _ = out.write_all(line.as_bytes()));
            state = self.state();
            state.done = upto;
            self.is_written.notify_all();
        }
    }
}

/// Takes one event in each write.
pub(super) struct Line;

impl Write for Line {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        QUEUE.push(escaped(&String::from_utf8_lossy(event)));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A client's text must not start a line of its own, or steer a terminal. The escape is one that JSON knows.
fn escaped(event: &str) -> String {
    let mut line = String::with_capacity(event.len());
    for c in event.strip_suffix('\n').unwrap_or(event).chars() {
        if c.is_control() { line += &format!("\\u{:04x}", u32::from(c)) } else { line.push(c) }
    }
    line + "\n"
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn a_stalled_reader_loses_the_oldest_lines_and_gets_the_last() {
        static OWN: Queue = Queue::new();
        let (reader, writer) = io::pipe().unwrap();
        std::thread::spawn(|| OWN.keep_writing(writer, |_| ()));
        (0..5000).for_each(|number| OWN.push(format!("{number:999}\n")));
        OWN.push("the end\n".into());
        assert!(OWN.state().bytes <= MAX_BYTES);
        OWN.flush(Duration::from_millis(10));

        let lines = BufReader::new(reader).lines().map(Result::unwrap).take_while(|line| line != "the end");
        let numbers = Vec::from_iter(lines.map(|line| line.trim().parse::<u64>().unwrap()));
        assert!(numbers.is_sorted() && numbers.last() == Some(&4999));
        assert!(OWN.dropped() > 0 && numbers.len() as u64 + OWN.dropped() == 5000);
    }

    #[test]
    fn an_event_is_one_line() {
        assert_eq!(escaped("a\nERROR b\x1b[0m\u{9b}é\n"), "a\\u000aERROR b\\u001b[0m\\u009bé\n");
    }
}
