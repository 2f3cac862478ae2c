//! `shardlog cluster local`.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use shardlog_harness::{Etcd, Process, run, shardlog, wait_for, wait_to_see, wait_until};

use crate::command::Cli;

fn local(dir: &Path, etcd: impl AsRef<Path>, port: u16) -> Command {
    let mut command = shardlog();
    command.args(["cluster", "local", "--json", "--http-port", "0", "--port", &port.to_string()]);
    command.args(["--override", "broker.rack=a\\ é", "--dir"]).arg(dir).arg("--etcd").arg(etcd.as_ref());
    command
}

/// The command, once it has described its cluster.
#[track_caller]
fn start(dir: &Path) -> (Process, Value, Cli) {
    let mut process = Process::spawn(&local(dir, Etcd::program(), 0), "");
    let facts: Value = wait_for("the cluster to form", || {
        assert_eq!(process.exit_status(), None);
        serde_json::from_str(&process.stdout()).ok()
    });
    let cli = Cli(facts["bootstrap"].as_str().unwrap().to_owned());
    (process, facts, cli)
}

fn anything_listens(facts: &Value) -> bool {
    let mut addresses = facts["bootstrap"].as_str().unwrap().split(',').chain(facts["etcd"].as_str());
    addresses.any(|address| TcpStream::connect(address).is_ok())
}

#[test]
fn a_local_cluster_keeps_its_data_survives_a_broker_and_ends_with_its_command() {
    let dir = tempfile::tempdir().unwrap();
    let (mut process, facts, cli) = start(dir.path());
    assert_eq!(cli.json("cluster status")["brokers"][2]["rack"], "a\\ é");
    assert_eq!(cli.json("topic create events")["replication_factor"], 3);
    run(&cli.command("produce events"), "a\n").success();
    let second = run(&local(dir.path(), Etcd::program(), 0), "");
    assert!(second.stderr.contains("another local cluster is running"), "{second:?}");
    process.signal(Signal::SIGINT);
    process.wait().success();
    assert!(!anything_listens(&facts));

    let (mut process, facts, cli) = start(dir.path());
    assert_eq!(cli.text("consume events --from-beginning --until-end"), "a\n");
    kill(Pid::from_raw(facts["brokers"][1]["pid"].as_i64().unwrap() as i32), Signal::SIGKILL).unwrap();
    wait_to_see("the news", || process.stderr(), |said| said.contains("broker-2 ended"));
    run(&cli.command("produce events"), "b\n").success();
    process.signal(Signal::SIGKILL);
    wait_until("the others to die with it", || !anything_listens(&facts));
}

#[test]
fn what_keeps_a_local_cluster_from_starting_is_named() {
    let (dir, taken) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = taken.local_addr().unwrap().port();
    let mut bad_setting = local(dir.path(), Etcd::program(), 0);
    bad_setting.args(["--override", "num.partitions=many"]);
    for (command, complaint) in [
        (local(dir.path(), "no-such-etcd", 0), "install etcd".to_owned()),
        (local(dir.path(), "false", 0), "etcd ended (exit status: 1)".to_owned()),
        (local(dir.path(), Etcd::program(), port), format!("cannot listen on 127.0.0.1:{port}")),
        (bad_setting, "num.partitions".to_owned()),
    ] {
        let finished = run(&command, "");
        assert!(finished.status.code() == Some(1) && finished.stderr.contains(&complaint), "{finished:?}");
    }
}
