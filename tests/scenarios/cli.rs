//! The commands that talk to a broker.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use shardlog_harness::{Process, run, shardlog, wait_for, wait_until};

use super::{MOMENT, admin, create, fill, member, sorted};
use shardlog_harness::raw::Heartbeater;

/// The command line, aimed at a broker. Arguments are separated by spaces.
pub struct Cli<'a>(pub &'a str);

impl Cli<'_> {
    fn command(&self, line: &str) -> Command {
        let mut command = shardlog();
        command.args(line.split(' ')).args(["--bootstrap-server", self.0, "--request-timeout-ms", "60000"]);
        command
    }

    #[track_caller]
    fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> String {
        run(&self.command(line), input).success()
    }

    #[track_caller]
    pub fn text(&self, line: &str) -> String {
        self.feed(line, "")
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, input: &str, complaint: &str) {
        let finished = run(&self.command(line), input);
        assert_eq!(finished.status.code(), Some(1), "{finished:?}");
        assert!(finished.stderr.contains(complaint) && finished.stderr.lines().count() == 1, "{finished:?}");
    }

    /// Kafka's brokers learn of a change just after it is acknowledged.
    #[track_caller]
    fn comes_to_show(&self, line: &str, holds: impl Fn(&Value) -> bool) {
        wait_until(line, || holds(&self.json(line)));
    }
}

fn entry<'a>(list: &'a Value, key: &str, value: &str) -> Option<&'a Value> {
    list.as_array().unwrap().iter().find(|entry| entry[key] == value)
}

pub fn topics_are_created_altered_and_deleted(address: &str) {
    let cli = Cli(address);
    let created = cli.text("topic create cli-life --partitions 2 --config retention.ms=7200000");
    assert_eq!(created, "Created topic cli-life with 2 partition(s).\n");
    cli.refuses("topic create --topic cli-life", "", "already exists");
    assert_eq!(cli.json("topic create cli-life --if-not-exists")["created"], false);
    assert_eq!(entry(&cli.json("topic list"), "topic", "cli-life").unwrap()["partition_count"], 2);

    cli.feed("produce cli-life --partition 1", "a\nb\n");
    let described = cli.text("topic describe cli-life");
    let expected = "\
configs:  retention.ms=7200000

PARTITION  LEADER  EPOCH  REPLICAS  ISR  START-OFFSET  END-OFFSET
0          1       0      1         1    0             0
1          1       0      1         1    0             2
";
    assert!(described.starts_with("topic:    cli-life\n") && described.ends_with(expected), "{described}");

    cli.text("topic alter cli-life --partitions 3 --config cleanup.policy=compact,delete --delete-config retention.ms");
    cli.comes_to_show("topic describe cli-life", |topic| {
        topic["partition_count"] == 3 && topic["configs"] == json!({"cleanup.policy": "compact,delete"})
    });
    assert_eq!(cli.text("topic delete cli-life"), "Deleted topic cli-life.\n");
    cli.comes_to_show("topic list", |topics| entry(topics, "topic", "cli-life").is_none());
    for line in ["topic delete", "topic describe", "consume", "config describe --topic"] {
        cli.refuses(&format!("{line} cli-life"), "", "topic \"cli-life\" does not exist");
    }
    assert_eq!(cli.json("topic delete cli-life --if-exists")["deleted"], false);
}

pub fn a_refused_change_is_named_and_changes_nothing(address: &str) {
    let cli = Cli(address);
    cli.refuses("topic create cli-refused --config no.such=1", "", "no.such");
    cli.refuses("topic create cli-refused --replica-assignment 1,9", "", "9");
    cli.refuses("topic create cli-refused --replication-factor 2", "", "InvalidReplicationFactor");
    cli.refuses("topic create a\x1b[2J\nb", "", "InvalidTopicException");
    assert!(entry(&cli.json("topic list"), "topic", "cli-refused").is_none());

    cli.text("topic create cli-refused --replica-assignment 1,1");
    let before = cli.json("topic describe cli-refused");
    cli.refuses("topic alter cli-refused --partitions 1 --config retention.ms=1", "", "has 2 partition(s)");
    cli.refuses("topic alter cli-refused --partitions 3 --config retention.ms=soon", "", "retention.ms");
    cli.refuses(
        "config alter --topic cli-refused --add-config retention.ms=1,segment.ms=x",
        "",
        "segment.ms",
    );
    assert_eq!(cli.json("topic describe cli-refused"), before);
}

pub fn settings_are_shown_and_changed(address: &str) {
    let cli = Cli(address);
    create(address, "cli-settings", 1);
    for (entity, key, source) in [
        ("--topic cli-settings", "retention.bytes", "topic"),
        ("--entity-type brokers --entity-name 1", "log.retention.bytes", "broker"),
        ("--broker-defaults", "log.retention.bytes", "broker-defaults"),
    ] {
        let describe = format!("config describe {entity}");
        cli.text(&format!("config alter {entity} --add-config {key}=9000000000"));
        cli.comes_to_show(&describe, |settings| {
            entry(settings, "key", key)
                .is_some_and(|entry| entry["value"] == "9000000000" && entry["source"] == source)
        });
        cli.text(&format!("config alter {entity} --delete-config {key}"));
        cli.comes_to_show(&describe, |settings| entry(settings, "key", key).is_none());
    }
    let all = cli.json("config describe --topic cli-settings --all");
    assert_eq!(entry(&all, "key", "retention.bytes").unwrap()["source"], "default");
    cli.refuses("config describe --broker 9", "", "broker 9 is not running");
}

pub fn lines_go_in_and_come_out(address: &str) {
    let cli = Cli(address);
    cli.feed("produce cli-lines -k : --header from=test --null-marker NULL -z zstd", "a:1:2\r\nb:NULL\n");
    cli.feed(
        "produce --topic cli-lines --property parse.headers=true --property parse.key=true",
        "x:1,y:2\tc\t3\n",
    );
    cli.feed("produce cli-lines", b"\n\xff\x00");

    let printed = cli.text("consume cli-lines --from-beginning -n 4 --print offset,key,headers");
    assert_eq!(printed, "0\ta\tfrom:test\t1:2\n1\tb\tfrom:test\tnull\n2\tc\tx:1,y:2\t3\n3\tnull\t\t\n");
    let printed = cli.text("consume cli-lines --from-time 1h --max-messages 1 --property print.key=true --property key.separator==");
    assert_eq!(printed, "a=1:2\n");
    let last = cli.json("consume cli-lines --partition 0 --offset 4 --until-end");
    assert_eq!((&last["key"], &last["value"]), (&Value::Null, &json!({"base64": "/wA="})));

    assert_eq!(cli.text("consume cli-lines --timeout-ms 100"), "");
    assert_eq!(cli.text("consume cli-lines --from-time 2999-01-01 --until-end"), "");
    cli.refuses("consume cli-lines -p 0 --offset 6", "", "ends at 5");
    cli.refuses("consume cli-lines -p 1", "", "has partitions 0 to 0");
}

pub fn a_bad_line_stops_the_producer_after_the_good_ones(address: &str) {
    let cli = Cli(address);
    cli.text("topic create cli-bad-lines --config max.message.bytes=500");
    cli.refuses(
        "produce cli-bad-lines -k :",
        "a:1\nno key\nb:2\n",
        "before line 2: no \":\" follows the key",
    );
    let long = "x".repeat(1000);
    cli.refuses("produce cli-bad-lines --producer-property max.request.size=999", &long, "max.request.size");
    cli.refuses("produce cli-bad-lines", &long, "1 record(s) were not delivered");
    assert_eq!(cli.text("consume cli-bad-lines --from-beginning --until-end"), "1\n");
}

pub fn a_group_resumes_shows_its_lag_and_is_reset(address: &str) {
    // A name that would clear the screen and break its row.
    let (cli, group) = (Cli(address), "cli\x1b[2J\ngroup");
    create(address, "cli-lag", 1);
    fill(address, "cli-lag", 0..5);
    let consume = |count| cli.text(&format!("consume cli-lag --group {group} --from-beginning -n {count}"));
    assert_eq!([consume(2), consume(1)], ["0\n1\n", "2\n"]);

    let expected = r"group:       cli\x1b[2J\ngroup
group_type:  classic
state:       Empty
assignor:    -
lag:         2

TOPIC    PARTITION  CURRENT-OFFSET  LOG-END-OFFSET  LAG  CLIENT-ID  HOST
cli-lag  0          3               5               2    -          -
";
    assert_eq!(cli.text(&format!("group describe {group}")), expected);
    assert!(cli.text("group list").contains("\ncli\\x1b[2J\\ngroup  "));

    let committed =
        || cli.json(&format!("group describe --group {group}"))["offsets"][0]["current_offset"].clone();
    assert_eq!(cli.json(&format!("group reset {group} --topic cli-lag --to-earliest"))[0]["new_offset"], 0);
    assert_eq!(committed(), 3, "without --execute nothing changes");
    for (how, offset) in [
        ("--all-topics --to-latest", 5),
        ("--topic cli-lag:0 --shift-by -4", 1),
        ("--topic cli-lag --to-offset 99", 5),
        ("--topic cli-lag --by-duration PT1H", 0),
        ("--topic cli-lag --to-offset 4", 4),
    ] {
        cli.text(&format!("group reset {group} {how} --execute"));
        assert_eq!(committed(), offset, "{how}");
    }
    assert_eq!(cli.text(&format!("consume cli-lag --group {group} --until-end")), "4\n");

    cli.text(&format!("group delete {group}"));
    cli.refuses(&format!("group describe {group}"), "", "does not exist");
}

pub fn a_running_consumer_holds_its_group_until_a_signal(address: &str) {
    let cli = Cli(address);
    create(address, "cli-running", 2);
    let mut consumer =
        Process::spawn(&cli.command("consume cli-running -g cli-running --from-beginning"), "");
    fill(address, "cli-running", 0..4);
    wait_until("the records", || sorted(consumer.stdout().lines().collect()) == ["0", "1", "2", "3"]);

    let members = &cli.json("group describe cli-running")["members"];
    assert_eq!(members[0]["assignment"], json!(["cli-running-0", "cli-running-1"]));
    assert!(cli.text("group describe cli-running --members").contains("cli-running-0,cli-running-1"));
    cli.refuses("group delete cli-running", "", "stop its consumers");
    cli.refuses(
        "group reset cli-running --topic cli-running --to-earliest --execute",
        "",
        "stop its consumers",
    );

    consumer.terminate().success();
    let group = cli.json("group describe cli-running");
    assert_eq!((&group["state"], &group["offsets"][1]["current_offset"]), (&json!("Empty"), &json!(2)));
}

pub fn a_slow_reader_does_not_hold_up_commits(address: &str) {
    // One fetch, and several times what a pipe holds.
    const RECORDS: usize = 800;
    let cli = Cli(address);
    let lines: Vec<_> = (0..RECORDS).map(|number| format!("{number:1000}")).collect();
    cli.feed("produce cli-slow", lines.join("\n"));
    let line = "consume cli-slow -g cli-slow --from-beginning -e --command-property heartbeat.interval.ms=50";
    let mut child = cli.command(line).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);

    let (admin, mut read) = (admin(address), Vec::new());
    let commit = wait_for("a commit", || {
        read.extend(output.next());
        admin.group_offsets("cli-slow").unwrap().into_values().next()
    });
    assert!(commit.0 < RECORDS as i64, "{commit}");
    read.extend(output);
    assert!(child.wait().unwrap().success());
    assert!(read == lines);
}

pub fn a_member_with_no_share_is_at_its_end(address: &str) {
    create(address, "cli-idle", 1);
    // Partitions are shared out in the order of the members' ids, which start with their clients'.
    let mut owner = member(address, "cli-idle", "cli-idle", &[("client.id", "a")]);
    wait_until("an assignment", || owner.poll(MOMENT).unwrap().is_empty() && !owner.is_joining());
    fill(address, "cli-idle", 0..1);
    std::thread::scope(|scope| {
        let idle = scope.spawn(|| Cli(address).text("consume cli-idle -g cli-idle --from-beginning -e"));
        wait_until("the idle member to stop", || owner.poll(MOMENT).is_ok() && idle.is_finished());
        assert_eq!(idle.join().unwrap(), "");
    });
}

pub fn a_closed_pipe_is_no_error(address: &str) {
    let cli = Cli(address);
    // More than a pipe holds.
    cli.feed("produce cli-pipe", format!("{}\n", "x".repeat(999)).repeat(500));
    let mut command = cli.command("consume cli-pipe --from-beginning --until-end");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(child.stdout.take().unwrap()).lines().next();
    let output = child.wait_with_output().unwrap();
    assert_eq!(first.unwrap().unwrap().len(), 999);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

pub fn a_group_of_the_new_protocol_is_shown_beside_a_classic_one(address: &str) {
    let cli = Cli(address);
    create(address, "cli-kinds", 2);
    fill(address, "cli-kinds", 0..4);
    cli.text("consume cli-kinds -g cli-classic --from-beginning -e");
    cli.text("group reset cli-848 --topic cli-kinds --to-offset 1 --execute");
    let mut first = Heartbeater::join(address, "cli-848", "a", "cli-kinds");
    wait_until("both partitions", || first.heartbeat() == 2);

    let groups = cli.json("group list");
    for (group, state, kind) in [("cli-classic", "Empty", "classic"), ("cli-848", "Stable", "consumer")] {
        let expected = json!({"group": group, "state": state, "type": "consumer", "group_type": kind});
        assert_eq!(entry(&groups, "group", group), Some(&expected));
    }
    let described = cli.text("group describe cli-848");
    let expected = "\
group:       cli-848
group_type:  consumer
state:       Stable
assignor:    uniform
lag:         2

TOPIC      PARTITION  CURRENT-OFFSET  LOG-END-OFFSET  LAG  CLIENT-ID  HOST
cli-kinds  0          1               2               1    harness    ";
    assert!(described.starts_with(expected), "{described}");

    // The first has not heard that it must give a partition up.
    let mut second = Heartbeater::join(address, "cli-848", "b", "cli-kinds");
    wait_until("a new target", || {
        assert_eq!(second.heartbeat(), 0);
        cli.json("group describe cli-848")["state"] == "Reconciling"
    });
    let group = cli.json("group describe cli-848");
    let counts = |key| [0, 1].map(|index| group["members"][index][key].as_array().unwrap().len());
    assert_eq!((counts("assignment"), counts("target_assignment")), ([2, 0], [1, 1]));
    assert!(group["members"][0]["epoch"].as_i64().unwrap() < group["epoch"].as_i64().unwrap(), "{group}");
    assert!(cli.text("group describe cli-848 --members").contains("  TARGET-ASSIGNMENT  EPOCH\n"));
    cli.refuses("group delete cli-848", "", "stop its consumers");
    cli.refuses("group reset cli-848 --all-topics --to-earliest --execute", "", "stop its consumers");

    first.leave();
    second.leave();
    assert_eq!(cli.json("group describe cli-848")["state"], "Empty");
    cli.text("group delete cli-848");
    cli.refuses("group describe cli-848", "", "does not exist");
}
