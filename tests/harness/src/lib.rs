//! What the end-to-end tests stand on. Start with [`Broker`], then [`Connection`] and [`Batch`].
//! Several brokers and an etcd are a [`Cluster`].
//!
//! Every function here panics when it fails, and gives up after [`PATIENCE`]. The crate shares no code with
//! the product, so a mistake in the product's framing or batch format cannot cancel itself out.

mod batch;
mod broker;
mod cluster;
mod codec;
mod committed;
mod connection;
mod disks;
pub mod drivers;
mod etcd;
mod http;
pub mod pki;
mod process;
pub mod raw;
mod relay;
pub mod request;
mod shards;
mod shorthand;

use std::fmt::Debug;
use std::time::{Duration, Instant, SystemTime};

pub use batch::{Batch, Record, records_in};
pub use broker::{Broker, shardlog};
pub use cluster::{Cluster, Placement};
pub use codec::Codec;
pub use connection::{Connection, Pending};
pub use disks::{FailingFile, SmallDisk, flip_bit};
pub use etcd::{Etcd, EtcdMember};
pub use http::{HttpReply, Metrics};
pub use kafka_protocol::{ResponseError, messages, protocol};
pub use process::{Finished, HungThread, Process, run};
pub use relay::Relay;
pub use request::{Topic, text};

/// How long anything may take. Generous, so that a loaded machine fails no test.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `probe` yields a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let Ok(value) = poll(|| probe().ok_or(())) else { panic!("gave up waiting for {what}") };
    value
}

/// Polls until what `look` sees is `wanted`, and returns that. A failure shows what it saw last.
#[track_caller]
pub fn wait_to_see<T: Debug>(what: &str, mut look: impl FnMut() -> T, wanted: impl Fn(&T) -> bool) -> T {
    let outcome = poll(|| {
        let seen = look();
        if wanted(&seen) { Ok(seen) } else { Err(seen) }
    });
    match outcome {
        Ok(seen) => seen,
        Err(seen) => panic!("gave up waiting for {what}; the last seen was {:.3000}", format!("{seen:?}")),
    }
}

/// Polls until `look` sees `wanted`.
#[track_caller]
pub fn wait_for_eq<T: Debug + PartialEq<U>, U: Debug>(what: &str, look: impl FnMut() -> T, wanted: U) {
    wait_to_see(&format!("{what} to be {:.1000}", format!("{wanted:?}")), look, |seen| *seen == wanted);
}

fn poll<T, E>(mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < PATIENCE => std::thread::sleep(
                (started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)),
            ),
            outcome => return outcome,
        }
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
