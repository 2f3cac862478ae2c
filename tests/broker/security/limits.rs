//! Quotas, and the limits on connections. The rates that quotas yield are a benchmark's to show.

use std::time::{Duration, Instant};

use shardlog_harness::ResponseError::InvalidRequest;
use shardlog_harness::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use shardlog_harness::messages::describe_client_quotas_request::ComponentData;
use shardlog_harness::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use shardlog_harness::messages::{
    AlterClientQuotasRequest, DescribeClientQuotasRequest, IncrementalAlterConfigsRequest,
};
use shardlog_harness::{Batch, ResponseError, Topic, request, wait_for};

use super::*;

const PRODUCED: &str = "producer_byte_rate";

/// A name of `None` is the default, and a rate of `None` removes it.
fn set_quota(
    it: &Guarded,
    entity: &[(&str, Option<&str>)],
    key: &str,
    rate: Option<f64>,
) -> Option<ResponseError> {
    let parts = entity.iter().map(|(kind, name)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
    });
    let op =
        OpData::default().with_key(text(key)).with_value(rate.unwrap_or(0.0)).with_remove(rate.is_none());
    let entry = EntryData::default().with_entity(parts.collect()).with_ops(vec![op]);
    error(
        it.broker.connect().call(&AlterClientQuotasRequest::default().with_entries(vec![entry])).entries[0]
            .error_code,
    )
}

/// The reply's throttle time, to the nearest ten seconds.
fn produce(connection: &mut Connection, topic: &Topic, bytes: usize) -> i32 {
    let reply = connection.call(&request::produce(topic, [(0, Batch::of([vec![0; bytes]]).encode())]));
    assert_eq!(reply.responses[0].partition_responses[0].error_code, 0);
    (reply.throttle_time_ms + 7000) / 10_000 * 10
}

#[test]
fn connections_on_all_shards_share_their_quota_and_the_most_specific_one_counts() {
    let mut it = Guarded::start("SASL_PLAINTEXT", &[("shard.count", "2")]);
    let topic = it.broker.connect().create_topic("t", 1, &[]);
    assert_eq!(set_quota(&it, &[("user", None)], PRODUCED, Some(10_000.0)), None);
    assert_eq!(
        set_quota(&it, &[("user", Some("ann")), ("client-id", Some("bulk"))], PRODUCED, Some(1e9)),
        None
    );
    it.broker.kill_and_restart();

    let [mut first, mut second] = [(); 2].map(|()| it.user("ann"));
    assert_eq!([produce(&mut first, &topic, 110_000), produce(&mut second, &topic, 100_000)], [10, 20]);
    let _muted = first.send(&request::metadata(&[]));
    first.assert_waiting();
    assert_eq!(produce(&mut it.user("bob"), &topic, 110_000), 10);
    assert_eq!(produce(&mut it.user("ann").with_client_id("bulk"), &topic, 110_000), 0);

    let users = ComponentData::default().with_entity_type(text("user")).with_match_type(2).with_match(None);
    let count = |strict| {
        let request =
            DescribeClientQuotasRequest::default().with_components(vec![users.clone()]).with_strict(strict);
        it.broker.connect().call(&request).entries.unwrap().len()
    };
    assert_eq!([count(true), count(false)], [1, 2]);
    assert_eq!(set_quota(&it, &[("user", None)], PRODUCED, None), None);
    assert_eq!((count(true), produce(&mut it.user("ann"), &topic, 110_000)), (0, 0));
}

#[test]
fn a_throttled_producer_holds_none_of_the_memory_that_others_need() {
    let it =
        Guarded::start("SASL_PLAINTEXT", &[("shard.count", "1"), ("queued.max.request.bytes", "2000000")]);
    let topic = it.broker.connect().create_topic("t", 1, &[]);
    assert_eq!(set_quota(&it, &[("user", Some("ann"))], PRODUCED, Some(1000.0)), None);
    let mut ann = it.user("ann");
    assert_eq!(produce(&mut ann, &topic, 900_000), 30);
    let _muted = ann.send(&request::metadata(&[]));
    assert_eq!(produce(&mut it.user("bob"), &topic, 900_000), 0);
    ann.assert_waiting();
}

#[test]
fn a_consumer_gets_small_replies_and_cannot_shed_its_debt_by_connecting_again() {
    let it = Guarded::start("SASL_PLAINTEXT", &[]);
    let mut admin = it.broker.connect();
    let topic = admin.create_topic("t", 1, &[]);
    (0..3).for_each(|_| _ = produce(&mut admin, &topic, 150_000));
    assert_eq!(set_quota(&it, &[("client-id", Some("slow"))], "consumer_byte_rate", Some(100_000.0)), None);

    let (began, fetch) = (Instant::now(), request::fetch(&topic, [(0, 0)]));
    let first = it.user("ann").with_client_id("slow").call(&fetch);
    assert!((500..510).contains(&first.throttle_time_ms), "{}", first.throttle_time_ms);
    assert_eq!(Batch::decode_all(first.responses[0].partitions[0].records.as_ref().unwrap()).len(), 1);
    let mut again = it.user("bob").with_client_id("slow");
    while again.call(&fetch).responses.is_empty() {}
    assert!(began.elapsed() >= Duration::from_millis(500));
    assert_eq!(admin.call(&fetch).throttle_time_ms, 0);
}

#[test]
fn a_new_consumer_hears_of_a_long_debt_at_once() {
    let it = Guarded::start("SASL_PLAINTEXT", &[]);
    let mut admin = it.broker.connect();
    let topic = admin.create_topic("t", 1, &[]);
    produce(&mut admin, &topic, 150_000);
    assert_eq!(set_quota(&it, &[("user", Some("ann"))], "consumer_byte_rate", Some(1000.0)), None);

    let replies = [(); 2].map(|()| it.user("ann").call(&request::fetch(&topic, [(0, 0)])));
    assert_eq!(replies.map(|it| (it.responses.len(), it.throttle_time_ms)), [(1, 30_000), (0, 30_000)]);
}

#[test]
fn a_client_that_takes_too_much_time_is_throttled_in_any_api() {
    let it = Guarded::start("SASL_PLAINTEXT", &[]);
    assert_eq!(set_quota(&it, &[("user", Some("ann"))], "request_percentage", Some(0.01)), None);
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| it.user(name));
    wait_for("a throttle time", || {
        assert_eq!(bob.call(&request::metadata(&[])).throttle_time_ms, 0);
        Some(ann.call(&request::metadata(&[])).throttle_time_ms).filter(|&ms| ms > 0)
    });
}

#[test]
fn a_quota_that_would_not_be_enforced_is_refused() {
    let it = Guarded::start("SASL_PLAINTEXT", &[]);
    let ann = [("user", Some("ann"))];
    for (entity, key, rate) in [
        (&ann[..], "controller_mutation_rate", 1.0),
        (&ann, PRODUCED, 0.0),
        (&ann, PRODUCED, f64::NAN),
        (&ann, PRODUCED, 1.5),
        (&[("ip", Some("127.0.0.1"))], "connection_creation_rate", 1.0),
        (&[], PRODUCED, 1.0),
    ] {
        assert_eq!(set_quota(&it, entity, key, Some(rate)), Some(InvalidRequest), "{entity:?} {key} {rate}");
    }
}

#[test]
fn connections_past_a_limit_are_closed_until_others_end_or_it_is_raised() {
    for (key, spares_brokers) in [
        ("max.connections", true),
        ("listener.name.outer.max.connections", true),
        ("max.connections.per.ip", false),
    ] {
        let it = Guarded::start("SASL_PLAINTEXT", &[(key, "2")]);
        let open = |address: String| Connection::try_open(&address, None);
        let (first, mut second) = (it.stranger(), it.user("ann"));
        assert_eq!(
            [open(it.address()).is_some(), open(it.broker.address()).is_some()],
            [false, spares_brokers],
            "{key}"
        );
        drop(first);
        let _third = wait_for("room", || open(it.address()));

        let more = AlterableConfig::default().with_name(text("max.connections.per.ip.overrides"));
        let resource = AlterConfigsResource::default()
            .with_resource_type(4)
            .with_configs(vec![more.with_value(Some(text("127.0.0.1:9")))]);
        assert_eq!(
            second.call(&IncrementalAlterConfigsRequest::default().with_resources(vec![resource])).responses
                [0]
            .error_code,
            0
        );
        assert_eq!(open(it.address()).is_some(), !spares_brokers, "{key}");
    }
}
