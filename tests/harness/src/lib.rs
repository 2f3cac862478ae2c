//! What the end-to-end tests stand on. Start with [`Broker`], then [`Connection`] and [`Batch`].
//!
//! Every function here panics when it fails, and gives up after [`PATIENCE`]. The crate shares no code with
//! the product, so a mistake in the product's framing or batch format cannot cancel itself out.

mod batch;
mod broker;
mod codec;
mod connection;
mod http;
mod process;
pub mod request;
mod shorthand;

use std::time::{Duration, Instant, SystemTime};

pub use batch::{Batch, Record, records_in};
pub use broker::{Broker, shardlog};
pub use codec::Codec;
pub use connection::{Connection, Pending};
pub use http::{HttpReply, Metrics};
pub use kafka_protocol::{ResponseError, messages, protocol};
pub use process::{Finished, Process, run};
pub use request::{Topic, text};

/// How long anything may take. Generous, so that a loaded machine fails no test.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `probe` yields a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)),
        );
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// The time, as a record's timestamp.
pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("the clock is past 1970").as_millis() as i64
}

/// An error code by name, for assertions whose failures read well.
pub fn error(code: i16) -> Option<ResponseError> {
    ResponseError::try_from_code(code)
}
