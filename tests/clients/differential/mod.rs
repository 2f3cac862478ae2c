//! Seeded sequences of requests, valid and invalid, go to Apache Kafka and to shardlog. The decoded replies
//! must be equal, but for what [`allowed`] lists.
//!
//! A step is a function that draws a request from its [`Side`]'s random numbers and sends it. Each step runs
//! once per broker, with the same numbers. To cover a new API, write a step and add it to [`STEPS`].

mod allowed;
mod configs;
mod groups;
mod offsets;
mod records;
mod replicas;
mod side;
mod topics;
mod tree;

use std::collections::BTreeSet;

use shardlog_harness::messages::update_features_request::FeatureUpdateKey;
use shardlog_harness::messages::{ApiKey, UpdateFeaturesRequest};
use shardlog_harness::{Broker, Connection, text};
use shardlog_kafka::Kafka;

use side::{Exchange, Side};

type Step = fn(&mut Side);

/// Each step, with its weight.
const STEPS: &[(usize, Step)] = &[
    (1, topics::api_versions),
    (1, topics::describe_cluster),
    (3, topics::metadata),
    (1, topics::auto_create),
    (3, topics::create_topics),
    (1, topics::delete_topics),
    (1, topics::create_partitions),
    (2, topics::describe_topic_partitions),
    (2, replicas::alter_partition_reassignments),
    (1, replicas::list_partition_reassignments),
    (1, replicas::elect_leaders),
    (1, replicas::unregister_broker),
    (16, records::produce),
    (8, records::fetch),
    (3, records::fetch_in_session),
    (6, records::list_offsets),
    (1, records::init_producer_id),
    (2, records::offset_for_leader_epoch),
    (2, records::delete_records),
    (1, records::describe_log_dirs),
    (3, configs::describe_configs),
    (1, configs::alter_configs),
    (3, configs::incremental_alter_configs),
    (1, configs::list_config_resources),
    (1, groups::find_coordinator),
    (6, groups::join_group),
    (5, groups::sync_group),
    (2, groups::heartbeat),
    (2, groups::leave_group),
    (2, groups::describe_groups),
    (1, groups::list_groups),
    (1, groups::delete_groups),
    (5, offsets::offset_commit),
    (3, offsets::offset_fetch),
    (1, offsets::offset_delete),
];

/// Versions that Kafka 4 no longer serves. shardlog advertises Produce's for librdkafka's sake and refuses
/// them too; the others it serves for old clients.
const DROPPED_BY_KAFKA: &[(ApiKey, i16)] = &[
    (ApiKey::Produce, 0),
    (ApiKey::Produce, 1),
    (ApiKey::Produce, 2),
    (ApiKey::OffsetCommit, 1),
    (ApiKey::DescribeConfigs, 0),
];

const STEPS_PER_SEQUENCE: usize = 200;
const SEEDS: &str = "0..24";

/// For both brokers. Background work is put off, since it would run at different moments.
const SETTINGS: &[(&str, &str)] = &[
    ("node.id", "1"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("offsets.topic.num.partitions", "3"),
    ("offsets.topic.replication.factor", "1"),
    ("log.initial.task.delay.ms", "86400000"),
    // A long backoff would not do: Kafka starts its cleaner afresh when `message.max.bytes` changes.
    ("log.cleaner.enable", "false"),
];

fn start_kafka() -> Kafka {
    let no_lingering =
        [("controller.quorum.append.linger.ms", "0"), ("group.coordinator.append.linger.ms", "0")];
    let settings = SETTINGS.iter().chain(&no_lingering);
    let kafka =
        settings.fold(Kafka::builder(), |kafka, (key, value)| kafka.property(key, value)).start().unwrap();

    // While this feature is on, Kafka keeps a cluster-wide `min.insync.replicas` that nobody set.
    let off = FeatureUpdateKey::default()
        .with_feature(text("eligible.leader.replicas.version"))
        .with_upgrade_type(2);
    let request = UpdateFeaturesRequest::default().with_feature_updates(vec![off]);
    assert_eq!(Connection::open(&kafka.address()).call(&request).error_code, 0);
    kafka
}

#[test]
fn shardlog_answers_as_kafka_does() {
    let chosen = std::env::var("SHARDLOG_TEST_SEEDS").ok();
    let (first, end) = chosen.as_deref().unwrap_or(SEEDS).split_once("..").expect("seeds are like 7..8");
    let (kafka, broker) = (start_kafka(), Broker::start_with(SETTINGS));
    let mut sides = Side::pair(&kafka.address(), &broker.address());

    let mut covered = BTreeSet::new();
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let failed = seeds.filter(|seed| !sequence_matches(&mut sides, *seed, &mut covered)).collect::<Vec<_>>();
    assert!(failed.is_empty(), "seeds {failed:?} differ; to run seed 7 alone, set SHARDLOG_TEST_SEEDS=7..8");

    if chosen.is_none() {
        let advertised = broker.connect().advertised().clone().into_iter();
        let mut missed: Vec<_> =
            advertised.flat_map(|(api, versions)| versions.map(move |v| (api, v))).collect();
        missed.retain(|pair| !DROPPED_BY_KAFKA.iter().any(|(api, version)| (*api as i16, *version) == *pair));
        missed.retain(|pair| !covered.contains(pair));
        assert_eq!(missed, [], "no step sent these (API key, version) pairs");
    }
}

/// Runs one sequence, and prints its first difference.
fn sequence_matches(sides: &mut [Side; 2], seed: u64, covered: &mut BTreeSet<(i16, i16)>) -> bool {
    sides.iter_mut().for_each(|side| side.reset(seed));
    let weighted: Vec<_> = STEPS.iter().flat_map(|(weight, step)| vec![*step; *weight]).collect();
    let mut history = Vec::new();
    for number in 0..STEPS_PER_SEQUENCE {
        let [kafka, shardlog] = sides.each_mut().map(|side| {
            side.pick(&weighted)(side);
            side.take_exchanges()
        });
        for (kafka, shardlog) in kafka.iter().zip(&shardlog) {
            covered.insert((kafka.api as i16, kafka.version));
            if let Some(difference) = kafka.reply.difference(&shardlog.reply) {
                report(&format!("seed {seed}, step {number}: {difference}"), &history, kafka, shardlog);
                return false;
            }
            history.push(format!("{}\n    -> {}", kafka.request, kafka.reply));
        }
        assert_eq!(
            kafka.len(),
            shardlog.len(),
            "seed {seed}, step {number}: the brokers were asked different things"
        );
    }
    true
}

fn report(summary: &str, history: &[String], kafka: &Exchange, shardlog: &Exchange) {
    let file = format!(
        "{}/differential-{}.txt",
        env!("CARGO_TARGET_TMPDIR"),
        summary.split([' ', ',']).nth(1).unwrap()
    );
    std::fs::write(&file, history.join("\n")).unwrap();
    println!("DIFFERENCE in {:?} v{}, {summary}", kafka.api, kafka.version);
    println!("  request:  {:.2000}", kafka.request);
    println!("  Kafka:    {:.2000}", kafka.reply.to_string());
    println!("  shardlog: {:.2000}", shardlog.reply.to_string());
    println!("  what came before: {file}\n");
}
