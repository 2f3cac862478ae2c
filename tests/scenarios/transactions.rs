//! Other producers' transactions, as our consumer and command line see them.

use serde_json::{Value, json};
use shardlog_client::{ErrorCode, Offset, Place, TopicPartition};
use shardlog_harness::{now_ms, wait_until};

use super::cli::Cli;
use super::{MOMENT, admin, consumer, create, fill, numbers, take};
use shardlog_harness::raw::{TRANSACTION_TIMEOUT_MS, Transactor};

const READ_COMMITTED: (&str, &str) = ("isolation.level", "read_committed");

pub fn read_committed_skips_aborted_records_and_waits_for_open_ones(address: &str) {
    let (topic, partition) = ("txn-read", TopicPartition::new("txn-read", 0));
    create(address, topic, 1);
    let [mut one, mut other] = ["txn-read-1", "txn-read-2"].map(|id| Transactor::start(address, id, topic));
    one.write(&[0, 1]);
    other.write(&[2]);
    one.write(&[3]);
    one.abort();
    one.write(&[5]);
    other.commit();
    one.commit();
    other.write(&[8]);
    fill(address, topic, 9..10);

    let reader = |settings: &[(&str, &str)]| {
        let mut reader = consumer(address, settings);
        reader.assign([partition.clone()]).unwrap();
        reader
    };
    assert_eq!(numbers(&take(&mut reader(&[]), 7)), [0, 1, 2, 3, 5, 8, 9]);
    // The second gets one batch in each fetch.
    let mut readers =
        [reader(&[READ_COMMITTED]), reader(&[READ_COMMITTED, ("max.partition.fetch.bytes", "1")])];
    for reader in &mut readers {
        assert_eq!(numbers(&take(reader, 2)), [2, 5]);
        reader.seek(&partition, Place::Offset(Offset(1))).unwrap();
        assert_eq!(numbers(&take(reader, 2)), [2, 5], "from within an aborted batch");
        wait_until("the last stable offset", || {
            assert_eq!(reader.poll(MOMENT).unwrap(), []);
            reader.position(&partition).unwrap() == Offset(8)
        });
        for place in [Place::Latest, Place::Time(now_ms() + 3_600_000)] {
            reader.seek(&partition, place).unwrap();
            assert_eq!(reader.position(&partition).unwrap(), Offset(8), "{place:?}");
        }
    }
    let consume = |flags| Cli(address).text(&format!("consume txn-read --from-beginning --until-end{flags}"));
    assert_eq!(consume(" --isolation-level read_committed"), "2\n5\n");
    assert_eq!(consume(""), "0\n1\n2\n3\n5\n8\n9\n");

    other.commit();
    for reader in &mut readers {
        assert_eq!(numbers(&take(reader, 2)), [8, 9]);
    }
    assert_eq!(consume(" --command-property isolation.level=read_committed"), "2\n5\n8\n9\n");
}

pub fn read_committed_waits_for_a_commit_that_a_transaction_holds(address: &str) {
    let (name, partition) = ("txn-offsets", TopicPartition::new("txn-offsets", 0));
    create(address, name, 1);
    fill(address, name, 0..5);
    admin(address).set_group_offsets(name, &[(partition.clone(), Offset(1))].into()).unwrap();
    let mut producer = Transactor::start(address, name, name);
    producer.commit_offset(name, 3);

    let reader = |settings: &[(&str, &str)]| {
        let mut reader =
            consumer(address, &[&[("group.id", name), ("enable.auto.commit", "false")], settings].concat());
        reader.assign([partition.clone()]).unwrap();
        reader
    };
    assert_eq!(numbers(&take(&mut reader(&[]), 1)), [1]);
    let mut waiting = reader(&[READ_COMMITTED, ("default.api.timeout.ms", "500")]);
    wait_until("the commit to be called unstable", || {
        assert_eq!(waiting.poll(MOMENT).unwrap(), []);
        waiting.position(&partition).unwrap_err().to_string().contains("an open transaction holds a commit")
    });
    producer.commit();
    assert_eq!(numbers(&take(&mut waiting, 2)), [3, 4]);
}

pub fn transactions_are_listed_and_described(address: &str) {
    let cli = Cli(address);
    create(address, "txn-shown", 2);
    let [mut open, mut done] =
        ["txn-shown-a", "txn-shown-b"].map(|id| Transactor::start(address, id, "txn-shown"));
    done.write(&[0]);
    done.commit();
    open.write(&[2, 3]);

    let list = "txn list --transactional-id-pattern txn-shown-.";
    let expected = format!(
        "\
TRANSACTIONAL-ID  COORDINATOR  PRODUCER-ID  STATE
txn-shown-a       1            {:<11}  Ongoing
txn-shown-b       1            {:<11}  CompleteCommit
",
        open.producer_id, done.producer_id
    );
    assert_eq!(cli.text(list), expected);
    let ids = |flags: &str| -> Value {
        let listed = cli.json(&format!("{list} {flags}"));
        listed.as_array().unwrap().iter().map(|row| row["transactional_id"].clone()).collect()
    };
    assert_eq!(ids("--state Ongoing,Empty"), json!(["txn-shown-a"]));
    assert_eq!(ids(&format!("--producer-id {}", done.producer_id)), json!(["txn-shown-b"]));
    assert_eq!(ids("--duration-filter 3600000"), json!([]));
    cli.refuses("txn list --state Open", "", "\"Open\" is not a state");
    cli.refuses("txn list --transactional-id-pattern (", "", "not a regular expression");

    let described = cli.json("txn describe txn-shown-a");
    assert_eq!(
        ["state", "producer_id", "producer_epoch", "timeout_ms", "partitions"].map(|key| &described[key]),
        [
            json!("Ongoing"),
            json!(open.producer_id),
            json!(open.epoch),
            json!(TRANSACTION_TIMEOUT_MS),
            json!(["txn-shown-0"])
        ]
        .each_ref()
    );
    assert!(described["duration_ms"].as_i64().unwrap() < TRANSACTION_TIMEOUT_MS.into(), "{described}");
    let described = cli.text("txn describe --transactional-id txn-shown-b");
    assert!(described.contains("state:             CompleteCommit\n"), "{described}");
    assert!(described.ends_with("duration_ms:       -\npartitions:        -\n"), "{described}");
    cli.refuses("txn describe txn-never", "", "transactional id \"txn-never\": it does not exist");
    let missing = admin(address).describe_transaction("txn-never").unwrap_err();
    assert_eq!(missing.code(), Some(ErrorCode::TransactionalIdNotFound));

    let producers = cli.json("txn describe-producers txn-shown");
    let starts =
        producers.as_array().unwrap().iter().map(|row| json!([row["producer_id"], row["start_offset"]]));
    assert_eq!(Value::from_iter(starts), json!([[open.producer_id, 2], [done.producer_id, null]]));
    assert_eq!(cli.json("txn describe-producers --topic txn-shown --partition 1"), json!([]));
}

pub fn a_transaction_that_is_not_hanging_is_aborted_only_by_force(address: &str) {
    let cli = Cli(address);
    create(address, "txn-forced", 1);
    let abort = "txn abort --topic txn-forced --partition 0 --start-offset";
    cli.refuses(&format!("{abort} 0"), "", "txn-forced-0 has no open transaction");
    fill(address, "txn-forced", 0..1);
    Transactor::start(address, "txn-forced", "txn-forced").write(&[1, 2]);
    fill(address, "txn-forced", 3..4);
    let committed = || cli.text("consume txn-forced --from-beginning -e --isolation-level read_committed");

    cli.refuses(&format!("{abort} 2 --force"), "", "the oldest starts at 1");
    cli.refuses(&format!("{abort} 1"), "", "the coordinator of \"txn-forced\" has it as Ongoing");
    cli.refuses("txn abort txn-forced -p 1 --start-offset 1", "", "has partitions 0 to 0");
    assert_eq!(committed(), "0\n");

    assert_eq!(cli.json(&format!("{abort} 1 --force"))["aborted"], true);
    assert_eq!(committed(), "0\n3\n");
}

/// Not in the list of scenarios, since each broker takes a trick of its own to make a transaction hang.
/// `topic` holds nothing but one of `producer_id`, which no coordinator knows.
pub fn abort_the_hanging_transaction(address: &str, topic: &str, producer_id: i64) {
    let cli = Cli(address);
    fill(address, topic, 7..8);
    let committed =
        || cli.text(&format!("consume {topic} --from-beginning -e --isolation-level read_committed"));
    assert_eq!(committed(), "");
    assert_eq!(
        cli.text(&format!("txn abort --topic {topic} --partition 0 --start-offset 0")),
        format!("Aborted the transaction of producer {producer_id} at offset 0 of {topic}-0.\n")
    );
    assert_eq!(committed(), "7\n");
}
