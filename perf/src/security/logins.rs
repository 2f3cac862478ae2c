//! The latency of clients that are connected, while others log in with TLS and SCRAM, 200 at a time.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use shardlog_bench::Pacing;
use shardlog_client::ClientSecurity;
use shardlog_client::session::Session;

use super::Certified;
use crate::Setup;
use crate::admin::TIMEOUT;
use crate::host::{join, take_idle_priority};
use crate::load::Round;
use crate::sample::Sample;
use crate::table::{Better, Table};
use crate::workloads::LATENCY;

const AT_ONCE: usize = 200;
const MODULE: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";
const MECHANISM: &str = "SCRAM-SHA-512";

pub fn measure(setup: &Setup) -> Result<Table> {
    let title = format!("Latency during bursts of logins, with {}", setup.placement.describe());
    let mut table = Table::new(title, &["Without", "With"], &["With / without"]);
    let jaas = format!("{MODULE} username=\"load\" password=\"load\";");
    let certified =
        Certified::new("SASL_SSL", &[("sasl.mechanism", MECHANISM), ("sasl.jaas.config", &jaas)])?;
    let settings = [
        ("sasl.enabled.mechanisms", MECHANISM),
        ("sasl.scram.first.user", "load"),
        ("sasl.scram.first.password", "load"),
    ];
    let server = certified.start(setup, 0, &settings)?;
    let address = server.load_address();
    let security = ClientSecurity::load(&certified.client.iter().cloned().collect())?;
    // It sleeps between requests, so that the logins can use its core.
    let line = LATENCY.command_lasting(setup, setup.seconds(3.0), Pacing::Sleep);
    let latency = || Round::run(setup, &server, "latency", &line).map(|round| Sample::of(&round, 0.0));
    latency()?;

    for _ in 0..setup.rounds(3) {
        server.settle_for_latency(setup)?;
        latency()?.record_latency(&mut table, "produce", 0);

        server.settle_for_latency(setup)?;
        let is_over = AtomicBool::new(false);
        let (sample, rate) = thread::scope(|scope| {
            let logins = scope.spawn(|| keep_logging_in(&address, &security, &is_over));
            let sample = latency();
            is_over.store(true, Ordering::Relaxed);
            (sample, join(logins))
        });
        sample?.record_latency(&mut table, "produce", 1);
        table.record("logins/s", Better::Neither, 1, rate.with_context(|| server.blame("a login"))?);
    }
    Ok(table)
}

/// Returns the logins per second. The thread gets idle priority, so that it meets the timed load only in the broker.
fn keep_logging_in(address: &str, security: &ClientSecurity, is_over: &AtomicBool) -> Result<f64> {
    take_idle_priority()?;
    let (began, mut count) = (Instant::now(), 0);
    while count == 0 || !is_over.load(Ordering::Relaxed) {
        burst(address, security)?;
        count += AT_ONCE;
    }
    Ok(count as f64 / began.elapsed().as_secs_f64())
}

/// All take each step together, so that the broker gets all their hellos at once, and then all their proofs.
fn burst(address: &str, security: &ClientSecurity) -> Result<()> {
    let connect = |_| {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        Ok((stream, Session::secured("shardlog-perf", address, security)?))
    };
    let mut links = (0..AT_ONCE).map(connect).collect::<Result<Vec<_>>>()?;
    while links.iter().any(|(_, session)| !session.is_ready()) {
        for (stream, session) in &mut links {
            while session.unwritten() > 0 {
                session.write_with(|slices| stream.write_vectored(slices))?;
            }
        }
        for (stream, session) in links.iter_mut().filter(|(_, session)| !session.is_ready()) {
            ensure!(session.read_from(stream)? > 0, "the broker closed a connection");
            session.next_reply()?;
        }
    }
    Ok(())
}
