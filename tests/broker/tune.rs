//! `shardlog tune`, and the keys that it tunes. `apply` and `revert` only ever get a made-up root.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use shardlog_harness::{Batch, Broker, Finished, Process, run, shardlog, wait_for, wait_until};
use tempfile::TempDir;

const BRIEFLY: &str = "--duration 0.1 --max-mib 4 --partitions 2 --connections 2";

fn tune(dir: &Path, line: &str) -> Command {
    let mut command = shardlog();
    command.current_dir(dir).arg("tune").args(line.split(' '));
    command
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[track_caller]
fn complaint(finished: Finished) -> String {
    assert_eq!((finished.status.code(), finished.stderr.lines().count()), (Some(1), 1), "{finished:?}");
    finished.stderr
}

fn names(dir: &Path) -> Vec<String> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_check_of_this_machine_finds_what_brokers_need() {
    let dir = TempDir::new().unwrap();
    let rows = parsed(&run(&tune(dir.path(), "check --json"), "").success());
    let row = |name: &str| rows.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
    assert!(row("io-uring")["found"].as_str().unwrap().starts_with("available"));
    assert_ne!(row("file-system:data")["status"], "unknown");
    assert_ne!(row("open-files")["status"], "unknown");
    assert_eq!(names(dir.path()), [""; 0]);

    let error = complaint(run(&tune(dir.path(), "check --override shard.cpus=1000"), ""));
    assert!(error.contains("shard.cpus names CPU 1000, but this process may use only "), "{error}");
}

#[test]
fn a_made_up_machine_is_checked_tuned_and_restored() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("sys/kernel/mm/transparent_hugepage/enabled");
    for (file, content) in
        [(&file, "[always] never"), (&dir.path().join("proc/sys/kernel/osrelease"), "4.19.0")]
    {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    }
    let on_it = |line| run(tune(dir.path(), line).arg("--root").arg(dir.path()), "");
    let value = || fs::read_to_string(&file).unwrap();

    let checked = on_it("check");
    assert!(
        checked.stdout.contains("transparent-huge-pages: use madvise (`tune apply` does this)"),
        "{checked:?}"
    );
    assert!(complaint(checked).contains("a broker cannot start here; see io-uring"));

    let planned = on_it("apply --dry-run").success();
    assert!(planned.contains("always  madvise") && planned.contains("io-uring: use Linux 5.8"), "{planned}");
    assert_eq!((&*value(), dir.path().join("run").exists()), ("[always] never", false));

    assert_eq!(parsed(&on_it("apply --json").success())["changes"][0]["to"], "madvise");
    assert!(on_it("revert --dry-run").success().contains("madvise  always"));
    assert_eq!(value(), "madvise\n");
    on_it("revert").success();
    assert_eq!(value(), "always\n");
    assert_eq!(on_it("revert").success(), "There is nothing to change.\n");
}

#[test]
fn a_sweep_ranks_what_ran_and_its_best_settings_start_a_broker() {
    let dir = TempDir::with_prefix("a, b").unwrap();
    let line = format!(
        "sweep --json {BRIEFLY} --rounds 3 --cpus auto --shards 1,2 --spin-us 20 --batch-size 4096 --io-mode buffered,psychic"
    );
    let finished = run(&tune(dir.path(), &line), "");
    assert!(finished.stderr.lines().last().unwrap().starts_with("[8/8, 0 s left]"), "{finished:?}");
    let result = parsed(&finished.success());
    let [first, second] = &result["ranked"].as_array().unwrap()[..] else { panic!("{result:#}") };
    assert!(first["median"].as_f64() >= second["median"].as_f64() && second["min"].as_f64() > Some(0.0));
    assert_eq!((first["runs"].as_array().unwrap().len(), result["failed"].as_array().unwrap().len()), (3, 2));
    assert!(result["failed"][0]["error"].as_str().unwrap().contains("log.io.mode"), "{result:#}");

    assert_eq!(names(dir.path()), ["tuned.properties"]);
    let properties = fs::read_to_string(dir.path().join("tuned.properties")).unwrap();
    assert!(
        properties.contains("\nshard.spin.us=20\n") && properties.contains("#   batch.size=4096"),
        "{properties}"
    );
    let mut broker = Broker::stopped();
    broker.unset("shard.count").set_file(properties).launch();
    assert!(broker.output().contains(&format!("shards    {},", first["shards"])), "{}", broker.output());
    assert!(!broker.output().contains("ignored"), "{}", broker.output());
}

#[test]
fn a_sweep_for_latency_sees_what_linger_costs() {
    let dir = TempDir::new().unwrap();
    let line = format!(
        "sweep -q {BRIEFLY} --goal p99 --rate 100 --target 150 --rounds 1 --cpus auto --shards 1 --spin-us 0 --linger-ms 200"
    );
    // The second replaces the file of the first.
    for _ in 0..2 {
        let table = run(&tune(dir.path(), &line), "").success();
        assert!(table.contains("Rank 1 misses the target of 150 ms."), "{table}");
    }
    assert!(fs::read_to_string(dir.path().join("tuned.properties")).unwrap().contains("#   linger.ms=200"));
}

#[test]
fn a_sweep_that_cannot_work_says_why_and_leaves_nothing() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("server.properties"), "node.id=7").unwrap();
    for (flags, cause) in [
        ("--cpus 1000", "--cpus names CPU 1000, but this process may use only "),
        ("--load-cpus 1000", "--load-cpus names CPU 1000"),
        ("--goal p99", "needs --rate"),
        ("--rate 5", "need --goal p99"),
        ("--dir missing", "cannot keep scratch data in missing"),
        ("--max-mib 4000000000", "lower --max-mib"),
        ("--output server.properties", "it exists, and no sweep wrote it"),
        ("--output missing/best", "cannot write missing/best"),
        ("--max-mib 1 --shards 1 --topic-config no.such=1", "no.such"),
    ] {
        let error = complaint(run(&tune(dir.path(), &format!("sweep -q {flags}")), ""));
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(names(dir.path()), ["server.properties"]);
    let planned = parsed(&run(&tune(dir.path(), "sweep --dry-run --json --shards 3"), "").success());
    assert_eq!((&planned[0]["shards"], &planned[0]["io_mode"]), (&json!(3), &json!("buffered")));
}

#[test]
fn a_sweep_takes_its_broker_along_however_it_ends() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let dir = TempDir::new().unwrap();
        let line = "sweep -q --goal p99 --rate 10 --duration 600 --max-mib 4 --shards 1";
        let mut sweep = Process::spawn(&tune(dir.path(), line), "");
        let lock = wait_for("a scratch broker with its topic", || {
            let data = names(dir.path()).pop().map(|name| dir.path().join(name).join("data"))?;
            data.join("sweep-0").exists().then(|| data.join("shardlog.properties"))
        });
        let is_broker = |process: &fs::DirEntry| {
            fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| Some(&*cwd) == lock.ancestors().nth(2))
        };
        let broker = fs::read_dir("/proc").unwrap().flatten().find(is_broker).unwrap().path();
        sweep.signal(signal);
        let finished = sweep.wait();
        wait_until("the scratch broker to end", || fs::read_link(broker.join("cwd")).is_err());
        if signal == Signal::SIGTERM {
            assert!(complaint(finished).contains("interrupted"));
            assert_eq!(names(dir.path()), [""; 0]);
        }
    }
}

#[test]
fn shards_that_are_placed_automatically_and_spin_serve_across_cores() {
    let broker = Broker::start_with(&[("shard.cpus", "auto"), ("shard.spin.us", "100")]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 4, &[]);
    for partition in 0..4 {
        connection.append(&topic, partition, &Batch::of(["x"]));
        assert_eq!(connection.read_values(&topic, partition), ["x"]);
    }
}
