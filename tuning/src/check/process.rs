//! What a process that is started as this one was may do. These are matters of policy, so they are
//! left to the operator.

use shardlog_shards::topology::Unreadable;
use shardlog_shards::{MEMLOCK_BYTES, probe_io_uring};

use super::{Checked, Finding, Host, Row, counted};

const OPEN_FILES: u64 = 100_000;

pub(super) fn rows(host: &Host) -> Vec<Row> {
    vec![
        Row::new(
            "open-files",
            "Connections and segments share the limit; past it, connections are refused and files reopened.",
            open_files(host),
        ),
        Row::new("locked-memory", "Each shard's io_uring needs 512 KiB.", locked_memory(host)),
        Row::new("io-uring", "Shards do their I/O through it.", io_uring(host)),
    ]
}

/// The soft and the hard limit.
fn limits(host: &Host, name: &str) -> Result<(u64, u64), Unreadable> {
    host.root.parsed("proc/self/limits", |text| {
        let mut words = text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace();
        let mut next = || {
            words.next().and_then(|word| if word == "unlimited" { Some(u64::MAX) } else { word.parse().ok() })
        };
        Some((next()?, next()?))
    })
}

fn open_files(host: &Host) -> Checked {
    // The broker raises its soft limit by itself.
    let (_, hard) = limits(host, "Max open files")?;
    let found = if hard == u64::MAX { "unlimited".to_owned() } else { hard.to_string() };
    let advice =
        format!("raise the hard limit to {OPEN_FILES}, with LimitNOFILE= or in /etc/security/limits.conf");
    Ok(Finding::ok(found).warn_if(hard < OPEN_FILES, advice))
}

fn locked_memory(host: &Host) -> Checked {
    let ((soft, _), shards) = (limits(host, "Max locked memory")?, host.shards()?.len());
    let needed = MEMLOCK_BYTES * shards as u64;
    let limit = if soft == u64::MAX { "unlimited".to_owned() } else { format!("{} KiB", soft >> 10) };
    let advice = format!("raise it to {} KiB, with LimitMEMLOCK= or `ulimit -l`", needed >> 10);
    let finding = Finding::ok(format!("{limit}, for {}", counted(shards, "shard")));
    Ok(finding.warn_if(soft < needed, &advice).fail_if(soft < MEMLOCK_BYTES, &advice))
}

fn io_uring(host: &Host) -> Checked {
    let (release, version) = host.root.parsed("proc/sys/kernel/osrelease", |text| {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
        Some((text.to_owned(), (numbers.next()?.ok()?, numbers.next()?.ok()?)))
    })?;
    let finding = |state: &str| Finding::ok(format!("{state}, on Linux {release}"));
    if version < (5, 8) {
        return Ok(finding("too old").fail_if(true, "use Linux 5.8 or later"));
    }
    // The switch came with 6.6, and some older kernels have been given it.
    let disabled = match host.root.number::<u8>("proc/sys/kernel/io_uring_disabled") {
        Err(_) if version < (6, 6) => 0,
        disabled => disabled?,
    };
    let enable = "set kernel.io_uring_disabled=0, or to 1 with the broker in kernel.io_uring_group";
    // Only trying shows what a container's system call filter lets through.
    let refusal = host.root.is_this_machine().then(probe_io_uring).and_then(Result::err);
    Ok(match (disabled, refusal) {
        (2.., _) | (1, Some(_)) => finding("disabled").fail_if(true, enable),
        (1, None) => finding("for one group only").warn_if(true, "run the broker in kernel.io_uring_group"),
        (0, Some(error)) => finding(&format!("refused ({error})")).fail_if(
            true,
            "allow io_uring_setup, io_uring_enter and io_uring_register in the seccomp profile",
        ),
        (0, None) => finding("available").warn_if(
            version < (5, 15),
            "use Linux 5.15 or later, where its workers can be confined and bounded",
        ),
    })
}
