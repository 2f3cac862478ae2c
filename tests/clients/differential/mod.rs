//! Seeded sequences of requests, valid and invalid, go to Apache Kafka and to shardlog. The decoded replies
//! must be equal, but for what [`allowed`] lists.
//!
//! A step is a function that draws a request from its [`Side`]'s random numbers and sends it. Each step runs
//! once per broker, with the same numbers. To cover a new API, write a step and add it to one of the [`THEMES`].

mod access;
mod allowed;
mod configs;
mod consumers;
mod features;
mod groups;
mod offsets;
mod records;
mod replicas;
mod side;
mod topics;
mod transactions;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use shardlog_harness::messages::update_features_request::FeatureUpdateKey;
use shardlog_harness::messages::{ApiKey, UpdateFeaturesRequest};
use shardlog_harness::{Broker, Connection, text};
use shardlog_kafka::Kafka;

use side::{Exchange, Side};

type Step = fn(&mut Side);
type Settings = &'static [(&'static str, &'static str)];

/// A kind of sequence.
struct Theme {
    name: &'static str,
    /// Runs before each sequence.
    prepare: Step,
    /// Each step, with its weight.
    steps: &'static [(usize, Step)],
    length: usize,
    seeds: &'static str,
    /// For both brokers, besides [`SETTINGS`].
    settings: Settings,
}

const THEMES: [Theme; 4] = [
    Theme { name: "general", prepare: |_| {}, steps: GENERAL, length: 200, seeds: "0..24", settings: &[] },
    Theme {
        name: "transactions",
        prepare: transactions::start_producers,
        steps: TRANSACTIONS,
        length: 100,
        seeds: "0..24",
        settings: &[],
    },
    Theme {
        name: "consumers",
        prepare: consumers::prepare,
        steps: CONSUMERS,
        length: 60,
        seeds: "0..16",
        settings: &[],
    },
    Theme {
        name: "access",
        prepare: |_| {},
        steps: ACCESS,
        length: 100,
        seeds: "0..4",
        settings: AUTHORIZER,
    },
];

const GENERAL: &[(usize, Step)] = &[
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

const TRANSACTIONS: &[(usize, Step)] = &[
    (2, transactions::find_coordinator),
    (7, transactions::init_producer_id),
    (6, transactions::add_partitions),
    (2, transactions::add_offsets),
    (24, transactions::produce),
    (9, transactions::commit_offsets),
    (14, transactions::end),
    (2, transactions::write_markers),
    (10, transactions::fetch),
    (4, transactions::list_offsets),
    (3, transactions::list_transactions),
    (4, transactions::describe_transactions),
    (4, transactions::describe_producers),
    (2, records::produce),
    (2, groups::join_group),
    (1, groups::sync_group),
    (1, groups::list_groups),
    (1, groups::delete_groups),
    (2, offsets::offset_commit),
    (8, offsets::offset_fetch),
    (1, offsets::offset_delete),
    (1, topics::metadata),
    (3, features::update_features),
    (2, replicas::alter_replica_log_dirs),
];

const CONSUMERS: &[(usize, Step)] = &[
    (30, consumers::heartbeat),
    (8, consumers::describe),
    (1, consumers::hand_over),
    (1, consumers::subscribe_by_pattern),
    (1, consumers::change_over),
    (4, consumers::offset_commit),
    (1, offsets::offset_commit),
    (3, consumers::transactional_commit),
    (4, consumers::offset_fetch),
    (2, consumers::leave_group),
    (2, transactions::end),
    (4, configs::group_configs),
    (1, groups::heartbeat),
    (1, groups::describe_groups),
    (2, groups::list_groups),
    (1, groups::delete_groups),
    (2, offsets::offset_delete),
    (1, topics::auto_create),
    (1, topics::create_partitions),
    (1, topics::delete_topics),
];

const ACCESS: &[(usize, Step)] = &[
    (6, access::create_acls),
    (5, access::describe_acls),
    (1, access::delete_acls),
    (2, access::alter_users),
    (2, access::describe_users),
    (3, access::alter_quotas),
    (4, access::describe_quotas),
    (1, access::log_in),
];

const AUTHORIZER: Settings = &[
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
    ("super.users", "User:ANONYMOUS"),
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

/// For both brokers. Background work is put off, since it would run at different moments.
const SETTINGS: Settings = &[
    ("node.id", "1"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("offsets.topic.num.partitions", "3"),
    ("offsets.topic.replication.factor", "1"),
    ("transaction.state.log.num.partitions", "3"),
    ("transaction.state.log.replication.factor", "1"),
    ("transaction.state.log.min.isr", "1"),
    ("log.initial.task.delay.ms", "86400000"),
    // A long backoff would not do: Kafka starts its cleaner afresh when `message.max.bytes` changes.
    ("log.cleaner.enable", "false"),
];

fn start_kafka(settings: &[(&str, &str)]) -> Kafka {
    let no_lingering = [
        ("controller.quorum.append.linger.ms", "0"),
        ("group.coordinator.append.linger.ms", "0"),
        ("group.consumer.assignment.interval.ms", "0"),
        ("group.consumer.assignor.offload.enable", "false"),
    ];
    let settings = settings.iter().chain(&no_lingering);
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
    let [chosen_theme, chosen_seeds] =
        ["SHARDLOG_TEST_THEME", "SHARDLOG_TEST_SEEDS"].map(|name| std::env::var(name).ok());
    let themes =
        Vec::from_iter(THEMES.iter().filter(|it| chosen_theme.as_ref().is_none_or(|name| name == it.name)));
    assert!(!themes.is_empty(), "the themes are {:?}", THEMES.map(|theme| theme.name));

    let (mut covered, mut failed, mut advertised) = (BTreeSet::new(), Vec::new(), BTreeMap::new());
    for alike in themes.chunk_by(|one, next| one.settings == next.settings) {
        let settings = [SETTINGS, alike[0].settings].concat();
        let (kafka, broker) = (start_kafka(&settings), Broker::start_with(&settings));
        let mut sides = Side::pair(&kafka.address(), &broker.address());
        advertised = broker.connect().advertised().clone();
        for theme in alike {
            let (first, end) =
                chosen_seeds.as_deref().unwrap_or(theme.seeds).split_once("..").expect("seeds are like 7..8");
            let (seeds, started) = (first.parse().unwrap()..end.parse().unwrap(), Instant::now());
            let differing = seeds.filter(|seed| !sequence_matches(&mut sides, theme, *seed, &mut covered));
            failed.extend(differing.map(|seed| (theme.name, seed)));
            println!("the theme {} took {:.1?}", theme.name, started.elapsed());
        }
    }
    assert!(
        failed.is_empty(),
        "{failed:?} differ; to run one alone, set SHARDLOG_TEST_THEME=general SHARDLOG_TEST_SEEDS=7..8"
    );

    if chosen_theme.is_none() && chosen_seeds.is_none() {
        let mut missed: Vec<_> =
            advertised.into_iter().flat_map(|(api, versions)| versions.map(move |v| (api, v))).collect();
        missed.retain(|pair| !DROPPED_BY_KAFKA.iter().any(|(api, version)| (*api as i16, *version) == *pair));
        missed.retain(|pair| !covered.contains(pair));
        assert_eq!(missed, [], "no step sent these (API key, version) pairs");
    }
}

/// Runs one sequence, and prints its differences, up to the first after which the brokers may have parted ways.
fn sequence_matches(
    sides: &mut [Side; 2],
    theme: &Theme,
    seed: u64,
    covered: &mut BTreeSet<(i16, i16)>,
) -> bool {
    for side in sides.iter_mut() {
        side.reset(seed);
        (theme.prepare)(side);
    }
    let weighted: Vec<_> = theme.steps.iter().flat_map(|(weight, step)| vec![*step; *weight]).collect();
    let (mut history, mut matches) = (Vec::new(), true);
    for number in 0..theme.length {
        let [kafka, shardlog] = sides.each_mut().map(|side| {
            side.pick(&weighted)(side);
            side.take_exchanges()
        });
        for (kafka, shardlog) in kafka.iter().zip(&shardlog) {
            covered.insert((kafka.api as i16, kafka.version));
            if let Some(difference) = kafka.reply.difference(&shardlog.reply) {
                let sequence = format!("{}-{seed}", theme.name);
                report(&sequence, &format!("step {number}: {difference}"), &history, kafka, shardlog);
                matches = false;
                if !only_reads(kafka.api) {
                    return false;
                }
            }
            history.push(format!("{}\n    -> {}", kafka.request, kafka.reply));
        }
        assert_eq!(
            kafka.len(),
            shardlog.len(),
            "{}-{seed}, step {number}: the brokers were asked different things",
            theme.name
        );
    }
    matches
}

/// Whether the brokers are still in the same state after answering differently.
fn only_reads(api: ApiKey) -> bool {
    let name = format!("{api:?}");
    ["Describe", "List", "Find", "OffsetFetch", "UpdateFeatures", "AlterReplicaLogDirs"]
        .iter()
        .any(|word| name.contains(word))
}

fn report(sequence: &str, summary: &str, history: &[String], kafka: &Exchange, shardlog: &Exchange) {
    let file = format!("{}/differential-{sequence}.txt", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&file, history.join("\n")).unwrap();
    println!("DIFFERENCE in {:?} v{}, {sequence}, {summary}", kafka.api, kafka.version);
    println!("  request:  {:.2000}", kafka.request);
    println!("  Kafka:    {:.2000}", kafka.reply.to_string());
    println!("  shardlog: {:.2000}", shardlog.reply.to_string());
    println!("  what came before: {file}\n");
}
