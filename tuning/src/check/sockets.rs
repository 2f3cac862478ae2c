//! The kernel's limits on sockets. A limit is only ever raised.

use super::{Checked, Finding, Host, Row};
use crate::Change;

const BUFFER_BYTES: u64 = 16 << 20;
/// The default of `socket.listen.backlog.size`.
const BACKLOG: u64 = 4096;

pub(super) fn rows(host: &Host) -> Vec<Row> {
    let buffers = ["core/rmem_max", "core/wmem_max", "ipv4/tcp_rmem", "ipv4/tcp_wmem"];
    vec![
        Row::new(
            "socket-buffers",
            "A connection carries at most a buffer's worth in each round trip, which limits distant clients and replicas.",
            at_least(host, &buffers, BUFFER_BYTES),
        ),
        Row::new(
            "socket-backlog",
            "After a failover all clients connect at once, and one that finds the queue full waits a second.",
            at_least(host, &["core/somaxconn", "ipv4/tcp_max_syn_backlog"], BACKLOG),
        ),
        Row::new(
            "tcp-slow-start",
            "Otherwise a connection that has paused needs several round trips for its next large batch.",
            slow_start(host),
        ),
    ]
}

/// The limit is the last of the numbers in each file.
fn at_least(host: &Host, files: &[&str], least: u64) -> Checked {
    let (mut found, mut low, mut changes) = (Vec::new(), Vec::new(), Vec::new());
    for name in files {
        let file = format!("proc/sys/net/{name}");
        let (old, others, limit) = host.root.parsed(&file, |text| {
            let (others, limit) = text.split_at(text.rfind(['\t', ' ']).map_or(0, |gap| gap + 1));
            Some((text.to_owned(), others.to_owned(), limit.parse::<u64>().ok()?))
        })?;
        found.push(format!("{} {limit}", &name[name.find('/').map_or(0, |slash| slash + 1)..]));
        if limit < least {
            low.push(format!("net.{}", name.replace('/', ".")));
            changes.push(Change::new(
                file,
                old.replace('\t', " "),
                format!("{others}{least}").replace('\t', " "),
            ));
        }
    }
    Ok(Finding::ok(found.join(", ")).mend(changes, format!("raise {} to {least}", low.join(", "))))
}

fn slow_start(host: &Host) -> Checked {
    let file = "proc/sys/net/ipv4/tcp_slow_start_after_idle";
    let value: u32 = host.root.number(file)?;
    let finding = Finding::ok(if value == 0 { "only at first" } else { "after every pause" });
    Ok(finding
        .mend((value != 0).then(|| Change::new(file, value, 0)), "set net.ipv4.tcp_slow_start_after_idle=0"))
}
