//! The broker's log: `tracing` events, as text or JSON on standard error.
//!
//! Whoever logs only formats a line and queues it. The thread `log` writes, so a reader that stalls costs lines,
//! and never a shard's time. Call [`flush`] before the process exits.

mod levels;
mod limit;
mod queue;

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub use levels::{BadChange, Change};
pub(crate) use levels::{change, levels};
use queue::{Line, QUEUE};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

/// How long an exit waits for a reader. After a fatal error the other shards still run meanwhile.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    /// An object on each line.
    Json,
}

/// Call this once. Loggers that `levels` does not name are at `info`.
pub fn start(format: Format, levels: &[Change]) -> io::Result<()> {
    levels::apply(levels);
    let lines = fmt::layer().with_writer(|| Line).log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.with_target(false).boxed(),
        Format::Json => lines.json().flatten_event(true).with_thread_names(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(Gate).init();
    std::thread::Builder::new()
        .name("log".into())
        .spawn(|| QUEUE.keep_writing(io::stderr(), report_losses))?;
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        flush();
        report(panic);
    }));
    Ok(())
}

/// Waits until all that was logged has been written, or for 2 seconds.
pub fn flush() {
    limit::report();
    QUEUE.flush(FLUSH_PATIENCE);
}

/// Lines lost since the start: to the rate limit, and to a reader that was too slow.
pub(crate) fn lost_lines() -> (u64, u64) {
    (limit::SUPPRESSED.load(Ordering::Relaxed), QUEUE.dropped())
}

fn report_losses(dropped: u64) {
    if dropped > 0 {
        tracing::warn!("{dropped} lines of this log were lost, as standard error was not read fast enough");
    }
    limit::report();
}

/// Decides which events are written.
struct Gate;

impl<S: Subscriber> Layer<S> for Gate {
    // The verdict is kept until a level changes, so an event that is off costs one load.
    fn register_callsite(&self, site: &'static Metadata<'static>) -> Interest {
        if levels::allows(site) { Interest::always() } else { Interest::never() }
    }

    fn enabled(&self, site: &Metadata<'_>, _: Context<'_, S>) -> bool {
        levels::allows(site)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(levels::most_verbose())
    }

    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        limit::admits(event.metadata())
    }
}
