//! The log: its formats, levels and rate limit, and a reader that stalls.

use std::io::Read;
use std::process::Stdio;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::Signal;
use serde_json::Value;
use shardlog_harness::messages::ApiVersionsRequest;
use shardlog_harness::{Broker, Process, run, wait_for, wait_until};

use crate::monitoring::{json, monitor};

/// A broker that is yet to start, and will log each request.
fn talkative() -> Broker {
    let mut broker = Broker::stopped();
    broker.set("request.slow.ms", 0);
    broker
}

fn wait_until_ready(broker: &Broker) {
    wait_until("the broker to be ready", || {
        std::net::TcpStream::connect(broker.http_address()).is_ok()
            && broker.http_get("/health/ready").status == 200
    });
}

fn ask(broker: &Broker, times: usize) {
    let mut connection = broker.connect();
    (0..times).for_each(|_| _ = connection.call(&ApiVersionsRequest::default()));
}

#[test]
fn levels_change_while_the_broker_runs() {
    let broker = Broker::start();
    let ended = || broker.output().contains("ended: the peer closed it");
    let table = monitor(&broker, "log-level warn connections=debug").success();
    assert!(table.lines().any(|line| line.split_whitespace().eq(["storage", "warn"])), "{table}");
    assert!(!ended());
    drop(broker.connect());
    wait_until("a line at the new level", ended);

    monitor(&broker, "log-level connections=").success();
    for (line, complaint) in [("error nonsense=info", "choose from root, "), ("loud", "choose from off, ")] {
        let refused = monitor(&broker, &format!("log-level {line}"));
        assert!(refused.status.code() == Some(1) && refused.stderr.contains(complaint), "{refused:?}");
    }
    let foreign =
        broker.http_post("/api/log-levels", &["Origin: http://other.example"], r#"{"root": "off"}"#);
    assert_eq!(foreign.status, 403);
    let levels = json(&broker, "/api/log-levels");
    assert!(levels.as_object().unwrap().values().all(|level| level == "warn"), "{levels}");

    let refused = run(Broker::stopped().command().args(["--log-level", "storage=loud"]), "");
    assert!(refused.status.code() == Some(2) && refused.stderr.contains("is not a level"), "{refused:?}");
}

#[test]
fn json_lines_have_fields_and_a_flood_is_cut_short() {
    let broker = talkative();
    let mut process = Process::spawn(broker.command().args(["--log-format", "json"]), "");
    wait_until_ready(&broker);
    let (mut connection, suppressed) = (broker.connect(), [("reason", "rate_limit")]);
    let mut asked = 1;
    wait_until("the limit to be reached", || {
        (0..100).for_each(|_| _ = connection.call(&ApiVersionsRequest::default()));
        asked += 100;
        broker.metrics().sum("shardlog_lost_log_lines_total", &suppressed) > 0.0
    });

    let log = process.terminate().stderr;
    let lines = Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)));
    let slow = Vec::from_iter(lines.iter().filter(|line| line["message"] == "slow request"));
    assert_eq!(["level", "api", "client_id"].map(|key| &slow[0][key]), ["INFO", "ApiVersions", "harness"]);
    assert!(slow[0]["total_ms"].is_number() && slow[0]["timestamp"].is_string(), "{}", slow[0]);
    let left_out = lines.iter().filter_map(|line| line["message"].as_str()?.split_once(" similar lines"));
    let left_out: usize = left_out.map(|(count, _)| count.parse::<usize>().unwrap()).sum();
    assert!(left_out > 0 && slow.len() + left_out == asked, "{} and {left_out} of {asked}", slow.len());
    assert!(lines.iter().any(|line| line["message"] == "stopped"), "{log}");
}

#[test]
fn a_full_pipe_holds_up_neither_requests_nor_a_stop() {
    let broker = talkative();
    let (mut reader, writer) = std::io::pipe().unwrap();
    let room = fcntl(&writer, FcntlArg::F_SETPIPE_SZ(4096)).unwrap() as usize;
    let (serve, mut command) = (broker.command(), shardlog_kafka::command(broker.command().get_program()));
    command.args(serve.get_args()).stdout(Stdio::null()).stderr(writer);
    let mut process = shardlog_kafka::Process::spawn(command).unwrap();
    wait_until_ready(&broker);
    ask(&broker, 150);

    process.signal(Signal::SIGTERM).unwrap();
    assert!(wait_for("the broker to end", || process.try_wait().unwrap()).success());
    let mut log = vec![0; room];
    let len = reader.read(&mut log).unwrap();
    let written = String::from_utf8_lossy(&log[..len]).matches("slow request").count();
    assert!((1..150).contains(&written), "the pipe took {written} lines");
}
