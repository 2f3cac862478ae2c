//! A shard is a real-time thread only while it leaves others most of its CPU, and only where it may be one.

use std::io::Write;
use std::process::Command;

use nix::libc::SCHED_FIFO;
use shardlog_harness::{Broker, Process, run, wait_until};

const ONE_SHARD: (&str, &str) = ("shard.count", "1");

/// Their names, in order.
fn realtime_threads(process: &Process) -> Vec<String> {
    let named = process.threads("stat").filter_map(|(_, stat)| {
        let (name, fields) = stat.split_once(" (")?.1.rsplit_once(") ")?;
        (fields.split(' ').nth(38)?.parse() == Ok(SCHED_FIFO)).then(|| name.to_owned())
    });
    let mut names = Vec::from_iter(named);
    names.sort();
    names
}

fn may_be_realtime() -> bool {
    let may = run(Command::new("chrt").args(["--fifo", "2", "true"]), "").status.success();
    if !may {
        // Not `eprintln!`, which a test that passes does not show.
        let warning = b"real-time shards are NOT TESTED: that needs root, or `ulimit -r 2`\n";
        std::io::stderr().write_all(warning).unwrap();
    }
    may
}

/// For a user who may have no real-time threads, the right answer is always none.
#[track_caller]
fn wait_for_realtime(process: &Process, threads: &[&str]) {
    let threads = if may_be_realtime() { threads } else { &[] };
    wait_until(&format!("{threads:?} to be real-time"), || realtime_threads(process) == threads);
}

fn has_judge(process: &Process) -> bool {
    process.threads("comm").any(|(_, name)| name == "precedence\n")
}

/// What a tool that takes `--pid` prints of the shard's thread, and of the idle helper that has its name.
fn of_shard(process: &Process, tool: &str) -> String {
    let shards = process.threads("comm").filter(|(_, name)| name == "shard-0\n");
    let outputs =
        shards.map(|(id, _)| run(Command::new(tool).arg("--pid").arg(id.to_string()), "").success());
    outputs.collect()
}

#[test]
fn an_idle_shard_is_real_time_but_not_at_the_disk_nor_in_the_threads_that_it_starts() {
    let mut broker = Broker::start_with(&[ONE_SHARD]);
    wait_for_realtime(broker.process(), &["precedence", "shard-0"]);
    assert_eq!(of_shard(broker.process(), "chrt").contains("SCHED_RESET_ON_FORK"), may_be_realtime());
    assert!(of_shard(broker.process(), "ionice").contains("best-effort"));
}

#[test]
fn a_shard_that_keeps_its_cpu_is_ordinary_until_it_rests_again() {
    let mut broker = Broker::stopped();
    let process = broker.set("shard.count", 1).launch_preloaded(include_str!("precedence.c"));
    wait_for_realtime(&process, &["precedence", "shard-0"]);
    let (trap, escape) = (broker.dir().join("spin"), broker.dir().join("stayed-real-time"));
    std::fs::write(&trap, "").unwrap();
    let _connection = broker.connect();
    wait_for_realtime(&process, &["precedence"]);
    std::fs::remove_file(trap).unwrap();
    wait_for_realtime(&process, &["precedence", "shard-0"]);
    assert!(!escape.exists());
}

#[test]
fn there_is_none_of_it_when_it_is_off_or_shards_share_a_cpu() {
    let (mut plain, may) = (Broker::start_with(&[ONE_SHARD]), may_be_realtime());
    wait_until("a judge, where there may be one", || has_judge(plain.process()) == may);
    let crowd = (shardlog_shards::host::allowed_cpus().unwrap().len() + 1).to_string();
    for settings in [&[ONE_SHARD, ("shard.realtime", "off")][..], &[("shard.count", &crowd)]] {
        assert!(!has_judge(Broker::start_with(settings).process()), "{settings:?}");
    }
}

#[test]
fn a_broker_that_may_not_or_was_told_to_give_way_serves_without() {
    for wrapper in ["prlimit --rtprio=0 unshare --map-root-user", "chrt --batch 0", "nice -n 1"] {
        let mut broker = Broker::stopped();
        let plain = broker.set("shard.count", 1).command();
        let mut command = Command::new("env");
        command.args(wrapper.split(' ')).arg(plain.get_program()).args(plain.get_args());
        let mut process = Process::spawn(command.current_dir(broker.dir()), "");
        broker.wait_until_served_by(&mut process);
        wait_until("the judge to give up", || !has_judge(&process));
        assert_eq!(realtime_threads(&process), [""; 0], "{wrapper}");
    }
}
