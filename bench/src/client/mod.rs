//! Workloads through shardlog's client library, as an application would run them.
//!
//! Each producer or group member has one connection to each broker, so a run has as many of them
//! as it has connections. They are dealt to threads, each with a tokio runtime of its own.

mod end_to_end;
mod group;
mod produce;

use std::time::Duration;

pub use end_to_end::end_to_end;
use futures_util::future::try_join_all;
pub use group::consume;
use nix::time::ClockId;
pub use produce::produce;
use shardlog_client::ClientConfig;
use tokio::runtime::{Builder, Runtime};

use crate::CLIENT_ID;
use crate::error::Result;
use crate::watch::{Board, Measured, Outcome, Progress, watch};
use crate::workload::Target;

fn config(target: &Target) -> ClientConfig {
    let mut config = ClientConfig::new(target.bootstrap.join(","));
    CLIENT_ID.clone_into(&mut config.client_id);
    (config.request_timeout, config.api_timeout) = (target.timeout, target.timeout);
    config.security = target.security.clone();
    config
}

fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

/// Connects `count` clients, then measures `work` on each. Both are given the client's number.
fn run<Client: Send>(
    target: &Target,
    count: usize,
    progress: &mut dyn FnMut(Progress),
    connect: impl AsyncFn(u64) -> Result<Client>,
    work: impl AsyncFn(Client, u64, &Board) -> Result<Outcome> + Sync,
    settle: impl FnOnce(&Board, &mut Outcome) -> Result<()>,
) -> Result<Measured> {
    let (threads, work, mut jobs) = (target.threads.min(count), &work, Vec::new());
    for thread in 0..threads {
        let (runtime, numbers) = (runtime()?, (thread as u64..count as u64).step_by(threads));
        let clients = runtime.block_on(try_join_all(numbers.clone().map(|number| connect(number))))?;
        jobs.push(move |board: &Board| {
            let working =
                clients.into_iter().zip(numbers).map(|(client, number)| work(client, number, board));
            let mut all = Outcome::default();
            runtime.block_on(try_join_all(working))?.iter().for_each(|outcome| all.merge(outcome));
            let cpu = Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?);
            all.busy = (cpu.as_nanos() as f64 / all.nanoseconds() as f64).min(1.0);
            Ok(all)
        });
    }
    watch(jobs, target.broker_pid, progress, settle)
}
