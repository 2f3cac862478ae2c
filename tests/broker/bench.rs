//! `shardlog bench` counts what the broker really stored and served, and fails rather than mislead.

use nix::sys::signal::Signal;
use serde_json::Value;
use shardlog_harness::{Batch, Broker, Finished, Process, run, shardlog, wait_until};

/// `line` is a workload and its flags.
fn command(broker: &Broker, line: &str) -> std::process::Command {
    let mut command = shardlog();
    command.arg("bench").args(line.split(' ')).args([
        "--bootstrap-server",
        &broker.address(),
        "--topic",
        "load",
    ]);
    command
}

fn bench(broker: &Broker, line: &str) -> Finished {
    run(&command(broker, line), "")
}

/// The report of a run that ends by its count of records, however slow the machine.
fn report(broker: &Broker, line: &str) -> Value {
    serde_json::from_str(&bench(broker, &format!("{line} --duration 600 --json")).success()).unwrap()
}

fn stored(broker: &Broker, partitions: i32) -> Vec<i64> {
    let mut connection = broker.connect();
    let topic = connection.topic("load");
    (0..partitions).map(|partition| connection.end_offset(&topic, partition)).collect()
}

#[test]
fn what_is_produced_is_stored_and_read_back() {
    let mut broker = Broker::start();
    let pid = broker.process().id();
    let sizes = "--record-size 1000 --batch-size 16384 --num-records 1000 --partitions 3";
    let written = report(&broker, &format!("produce {sizes} --threads 2 --broker-pid {pid}"));
    assert_eq!(
        (&written["produced"]["records"], &written["produced"]["requests"]),
        (&1008.into(), &63.into())
    );
    assert!(written["broker"]["cpu_seconds"].as_f64().unwrap() > 0.0);
    assert_eq!(stored(&broker, 3).iter().sum::<i64>(), 1008);

    let read = report(&broker, "consume --threads 2 --fetch-size 40000 --read-size 999");
    assert_eq!(read["consumed"]["records"], 1008);
    assert_eq!(read["consumed"]["bytes"], written["produced"]["bytes"]);

    let table = bench(&broker, "consume --duration 600").success();
    assert!(table.lines().any(|line| line.split_whitespace().eq(["records", "1,008"])), "{table}");
}

#[test]
fn end_to_end_reads_all_that_it_writes_with_every_codec_and_acks() {
    let broker = Broker::start();
    for (codec, acks) in [("none", "0"), ("gzip", "1"), ("snappy", "all"), ("lz4", "0"), ("zstd", "all")] {
        let flags =
            format!("--compression {codec} --acks {acks} --batch-size 1200 --num-records 500 --threads 3");
        let report = report(&broker, &format!("end-to-end {flags}"));
        assert_eq!(report["produced"]["records"], 500, "{codec}");
        assert_eq!(report["consumed"]["records"], 500, "{codec}");
        assert!(report["consumed"]["latency_ms"]["p50"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn each_reader_gets_every_batch_of_requests_that_span_partitions() {
    let broker = Broker::start();
    let shape = "--partitions 5 --batches-per-request 3 --key-size 8 --readers 5 --num-records 300";
    // Small batches are copied into a request, and large ones spliced in.
    for flags in ["--batch-size 0", "--batch-size 0 --record-size 3000", "--rate 3000 --linger-ms 0 --sleep"]
    {
        let report = report(&broker, &format!("end-to-end {shape} {flags}"));
        let counts = [&report["produced"]["requests"], &report["produced"]["records"]];
        assert_eq!((counts, &report["consumed"]["records"]), ([&100.into(), &300.into()], &1500.into()));
    }
    let mut connection = broker.connect();
    let topic = connection.topic("load");
    let records = connection.read_records(&topic, 4);
    assert!(!records.is_empty() && records.iter().all(|record| record.key.as_ref().unwrap().len() == 8));
}

#[test]
fn a_group_follows_the_clients_producers_from_where_the_topic_ended() {
    let broker = Broker::start_with(&[("group.initial.rebalance.delay.ms", "0")]);
    let shape =
        "--connections 2 --members 3 --num-records 1001 --consumer-property heartbeat.interval.ms=100";
    for flags in ["--threads 2", "--rate 2000"] {
        let report = report(&broker, &format!("client-end-to-end {shape} {flags}"));
        assert_eq!(
            (&report["produced"]["records"], &report["consumed"]["records"]),
            (&1001.into(), &1001.into())
        );
        assert!(report["consumed"]["requests"].as_u64().unwrap() > 0, "commits are counted");
        assert!(report["consumed"]["latency_ms"]["p50"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn saved_runs_are_compared_and_drawn() {
    let broker = Broker::start();
    let offline =
        |line: &str| run(shardlog().current_dir(broker.dir()).arg("bench").args(line.split(' ')), "");
    for flags in ["--num-records 100 --save few.json", "--num-records 300 --save many.json --label <b>\x1b&"]
    {
        let mut produce = command(&broker, &format!("produce --batch-size 0 --duration 600 {flags}"));
        run(produce.current_dir(broker.dir()), "").success();
    }
    let table = offline("compare few.json many.json").success();
    let row = "produce records 100 300 3".split(' ');
    assert!(table.lines().any(|line| line.split_whitespace().eq(row.clone())), "{table}");
    assert!(table.contains("few") && !table.contains('\x1b'), "{table}");

    offline("report few.json many.json --output page.html").success();
    let page = std::fs::read_to_string(broker.dir().join("page.html")).unwrap();
    assert_eq!((page.matches("<svg").count(), page.matches("<polyline").count()), (2, 4));
    assert!(page.contains("&lt;b&gt;") && !page.contains("<b>"));

    assert!(offline("compare few.json page.html").stderr.contains("page.html: not a run that"));
    assert!(offline("report missing.json --output page.html").stderr.contains("missing.json"));
}

#[test]
fn a_stall_counts_against_every_record_that_was_due_during_it() {
    let mut broker = Broker::start();
    broker.connect().create_topic("load", 1, &[]);
    let flags = "--rate 100 --linger-ms 0 --connections 1 --in-flight 1 --duration 4 --json";
    let mut load = Process::spawn(&command(&broker, &format!("produce {flags}")), "");
    wait_until("the load has begun", || stored(&broker, 1)[0] > 0);
    broker.process().signal(Signal::SIGSTOP);
    std::thread::sleep(std::time::Duration::from_secs(1));
    broker.process().signal(Signal::SIGCONT);

    // Timed from when it was really sent, only one record in 400 would have been slow.
    let report: Value = serde_json::from_str(&load.wait().success()).unwrap();
    assert!(report["produced"]["latency_ms"]["p90"].as_f64().unwrap() > 400.0, "{report}");
    assert_eq!(
        report["produced"]["records"].as_u64().unwrap() + report["unsent_records"].as_u64().unwrap(),
        400
    );
}

#[test]
fn a_group_reads_what_the_client_produced() {
    let broker = Broker::start_with(&[("group.initial.rebalance.delay.ms", "0")]);
    let written = report(&broker, "client-produce --num-records 3001 --keys 7 --connections 3 --threads 2");
    assert_eq!(written["produced"]["records"], 3001);
    assert_eq!(stored(&broker, 16).iter().sum::<i64>(), 3001);

    let read =
        report(&broker, "group-consume --connections 3 --threads 2 --property heartbeat.interval.ms=100");
    assert_eq!((&read["consumed"]["records"], &read["skipped_offsets"]), (&3001.into(), &0.into()));
    assert_eq!(read["consumed"]["bytes"], written["produced"]["bytes"]);
}

#[test]
fn a_run_that_cannot_be_trusted_says_why_and_gives_no_figures() {
    let mut broker = Broker::start();
    let fails = |broker: &Broker, line: &str, complaint: &str| {
        let Finished { status, stdout, stderr } = bench(broker, line);
        assert!(!status.success() && stdout.is_empty() && stderr.contains(complaint), "{line}: {stderr}");
    };
    fails(&broker, "consume", "there is no topic \"load\"");
    let topic = broker.connect().create_topic("load", 1, &[("max.message.bytes", "1000")]);
    fails(&broker, "consume", "is empty");
    fails(&broker, "produce --partitions 2", "exists with 1 partitions");
    fails(&broker, "produce --batches-per-request 2", "leads only 1 partitions");
    fails(&broker, "client-end-to-end --members 2", "2 members");
    fails(&broker, "produce --save /no/such/run.json", "cannot write /no/such/run.json");
    fails(&broker, "produce --record-size 2000", "MessageTooLarge");
    fails(&broker, "end-to-end --record-size 15", "at least 16 bytes");
    fails(&broker, "client-produce --property no.such=1", "no.such");

    let mut load = Process::spawn(&command(&broker, "end-to-end --rate 50 --duration 600"), "");
    wait_until("the load has begun", || stored(&broker, 1)[0] > 0);
    broker.connect().append(&topic, 0, &Batch::of(["a stranger's record"]));
    assert!(load.wait().stderr.contains("is not one that this run wrote"));

    broker.stop();
    fails(&broker, "produce", "cannot reach a broker");
}
