//! Hosts that are network namespaces, with this process's own as the router between them. None has a name or a
//! way out, so they end with this process. Cuts are the router's rules, and never affect this process itself.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use shardlog_harness::{run, wait_until};
use shardlog_kafka::Process;

const ISOLATED: &str = "SHARDLOG_FAULTS_ISOLATED";

/// Runs this program again as the first process of new namespaces, whose end kills all that it started.
/// Returns only in there.
pub fn isolate() -> Result<()> {
    if std::env::var_os(ISOLATED).is_some() && std::process::id() == 1 {
        return Ok(());
    }
    let unshare = |flags: &[&str]| {
        let mut unshare = shardlog_kafka::command("unshare");
        unshare.args(flags).args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
        unshare
    };
    let mut refusal = String::new();
    for flags in [&[][..], &["--map-root-user"]] {
        let trial = unshare(flags).arg("true").output().context("cannot run util-linux's setpriv")?;
        if trial.status.success() {
            let mut again = unshare(flags);
            again.arg(std::env::current_exe()?).args(std::env::args_os().skip(1)).env(ISOLATED, "1");
            // `ip` may be where an ordinary user does not look.
            again.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin");
            // This stays to be ended by a signal, which `unshare` and a namespace's first process both ignore.
            std::process::exit(again.status()?.code().unwrap_or(1));
        }
        refusal = String::from_utf8_lossy(&trial.stderr).trim().into();
    }
    bail!("cannot make namespaces ({refusal}); run as root, or allow unprivileged user namespaces")
}

/// Readies this namespace to route between hosts.
pub fn start_router() -> Result<()> {
    // A filter on the reverse path would make every cut work both ways.
    for (key, value) in [("ip_forward", "1"), ("conf/all/rp_filter", "0"), ("conf/default/rp_filter", "0")] {
        std::fs::write(format!("/proc/sys/net/ipv4/{key}"), value)
            .with_context(|| format!("cannot set {key}"))?;
    }
    ip(Command::new("ip"), "link set lo up")
}

/// Drops the packets that a selector of ip-rule(8) matches.
pub fn cut(selector: &str) -> Result<()> {
    ip(Command::new("ip"), &format!("rule add {selector} blackhole"))
}

pub fn mend(selector: &str) -> Result<()> {
    ip(Command::new("ip"), &format!("rule del {selector} blackhole"))
}

fn ip(mut ip: Command, lines: &str) -> Result<()> {
    let done = run(ip.args(["-batch", "-"]), format!("{lines}\n"));
    ensure!(done.status.success(), "iproute2's ip failed at `{lines}`: {}", done.stderr.trim());
    Ok(())
}

pub struct Host {
    pub address: String,
    /// Keeps the namespace in being.
    holder: Process,
}

impl Host {
    pub fn new(number: usize) -> Result<Self> {
        let mut sleep = shardlog_kafka::command("unshare");
        sleep.args(["--net", "sleep", "infinity"]);
        let host = Self { address: format!("10.0.{number}.2"), holder: Process::spawn(sleep)? };
        let (pid, router) = (host.holder.id(), format!("10.0.{number}.1"));
        wait_until("a network namespace", || {
            std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "sleep\n")
        });
        let outside = format!(
            "link add name host{number} up type veth peer name eth0 netns {pid}
             address add {router}/24 dev host{number}"
        );
        ip(Command::new("ip"), &outside)?;
        let inside = format!(
            "link set lo up
             link set eth0 up
             address add {}/24 dev eth0
             route add default via {router}",
            host.address
        );
        ip(host.enter(&Command::new("ip")), &inside)?;
        Ok(host)
    }

    /// The same command, run on this host.
    pub fn enter(&self, command: &Command) -> Command {
        let mut entered = Command::new("nsenter");
        entered.arg(format!("--net=/proc/{}/ns/net", self.holder.id()));
        entered.arg(command.get_program()).args(command.get_args());
        entered.envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))));
        entered
    }
}
