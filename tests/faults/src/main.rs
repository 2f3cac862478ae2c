//! Real brokers, etcd and clients in network namespaces, under faults ([`run`]) or a long load ([`soak`]).
//! `docs/testing.md` says what each does and judges.

mod admin;
mod audit;
mod check;
mod clients;
mod cluster;
mod disk;
mod history;
mod marks;
mod nemesis;
mod network;
mod node;
mod run;
mod schedule;
mod soak;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Parser};

#[derive(Parser)]
#[command(about)]
enum Cli {
    /// Applies seeded faults under real clients, and checks their history against every replica's log
    Run(Options),
    /// Has clients, groups and topics come and go, and checks that nothing keeps growing
    Soak(Options),
    /// Checks the history in the directory of a run that ended early
    Check { dir: PathBuf },
}

#[derive(Args)]
struct Options {
    /// Decides the cluster and its faults [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// For how long. A round of faults that has begun is finished
    #[arg(long, default_value_t = 120)]
    seconds: u32,
    /// The shardlog to test [default: the one beside this program]
    #[arg(long)]
    binary: Option<PathBuf>,
    /// How many brokers [default: by the seed]
    #[arg(long, value_parser = clap::value_parser!(u8).range(3..=5))]
    brokers: Option<u8>,
    /// A setting for every broker
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Where to make the run's directory [default: faults/ beside this program]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Keeps that directory even if the run passes
    #[arg(long)]
    keep: bool,
}

/// The options, with their defaults filled in.
pub struct Setup {
    seed: u64,
    duration: Duration,
    binary: PathBuf,
    brokers: usize,
    overrides: Vec<String>,
    dir: PathBuf,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = network::isolate().and_then(|()| match cli {
        Cli::Run(options) => carry_out(options, run::run),
        Cli::Soak(options) => carry_out(options, soak::soak),
        Cli::Check { dir } => audit::audit_kept(&dir),
    });
    if let Err(error) = &outcome {
        eprintln!("FAILED: {error:#}");
    }
    ExitCode::from(u8::from(outcome.is_err()))
}

fn carry_out(options: Options, test: fn(&Setup) -> Result<()>) -> Result<()> {
    let program = std::env::current_exe()?;
    let binary = options.binary.unwrap_or_else(|| program.with_file_name("shardlog"));
    let binary = binary
        .canonicalize()
        .with_context(|| format!("cannot find {}; build it, or give --binary", binary.display()))?;
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let parent = options.dir.unwrap_or_else(|| program.with_file_name("faults"));
    std::fs::create_dir_all(&parent).with_context(|| format!("cannot make {}", parent.display()))?;
    let dir = tempfile::TempDir::with_prefix_in(format!("seed-{seed}-"), parent.canonicalize()?)?.keep();
    let brokers = options.brokers.map_or(3 + seed as usize % 3, usize::from);
    println!("seed {seed}: {brokers} brokers of {}, in {}", binary.display(), dir.display());

    let duration = Duration::from_secs(options.seconds.into());
    let setup = Setup { seed, duration, binary, brokers, overrides: options.overrides, dir };
    test(&setup).with_context(|| format!("seed {seed}, whose files are kept in {}", setup.dir.display()))?;
    if !options.keep {
        std::fs::remove_dir_all(&setup.dir)?;
    }
    println!("seed {seed} passed");
    Ok(())
}
