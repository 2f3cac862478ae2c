//! Features, and the settings of groups: both are kept in the store.

use std::collections::BTreeMap;

use shardlog_harness::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use shardlog_harness::messages::update_features_request::FeatureUpdateKey;
use shardlog_harness::messages::{
    ApiVersionsRequest, ConsumerGroupHeartbeatRequest, FindCoordinatorRequest,
    IncrementalAlterConfigsRequest, UpdateFeaturesRequest,
};
use shardlog_harness::{Broker, ResponseError, error, text, wait_for};

const UPGRADE: i8 = 1;
const SAFE_DOWNGRADE: i8 = 2;
const GROUP: i8 = 32;

fn levels(broker: &Broker) -> BTreeMap<String, i16> {
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("test"))
        .with_client_software_version(text("1"));
    let features = broker.connect().call(&request).finalized_features;
    features.into_iter().map(|it| (it.name.to_string(), it.max_version_level)).collect()
}

fn update(broker: &Broker, feature: &str, level: i16, kind: i8) -> Option<ResponseError> {
    let update = FeatureUpdateKey::default()
        .with_feature(text(feature))
        .with_max_version_level(level)
        .with_upgrade_type(kind);
    error(
        broker
            .connect()
            .call(&UpdateFeaturesRequest::default().with_feature_updates(vec![update]))
            .error_code,
    )
}

/// The interval that a new member is told to keep.
fn join(broker: &Broker, group: &str) -> Result<i32, ResponseError> {
    let mut connection = broker.connect();
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(text("member"))
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_names(Some(vec![text("t")]))
        .with_topic_partitions(Some(Vec::new()));
    wait_for("a coordinator", || {
        connection.call_at(3, &FindCoordinatorRequest::default().with_key(text(group)));
        let reply = connection.call(&request);
        match error(reply.error_code) {
            None => Some(Ok(reply.heartbeat_interval_ms)),
            Some(error) => (!error.is_retriable()).then_some(Err(error)),
        }
    })
}

#[test]
fn a_feature_is_lowered_only_on_purpose_and_stays_so() {
    let mut broker = Broker::start();
    assert_eq!((levels(&broker)["transaction.version"], levels(&broker)["group.version"]), (2, 1));
    for (feature, level) in [("transaction.version", 1), ("transaction.version", 3), ("no.such", 1)] {
        assert_eq!(update(&broker, feature, level, UPGRADE), Some(ResponseError::InvalidUpdateVersion));
    }
    assert_eq!(update(&broker, "transaction.version", 1, SAFE_DOWNGRADE), None);
    assert_eq!(update(&broker, "group.version", 0, SAFE_DOWNGRADE), None);

    broker.kill_and_restart();
    assert_eq!((levels(&broker)["transaction.version"], levels(&broker).get("group.version")), (1, None));
    assert_eq!(join(&broker, "g"), Err(ResponseError::UnsupportedVersion));
    assert_eq!(update(&broker, "group.version", 1, UPGRADE), None);
    assert_eq!(join(&broker, "g"), Ok(5000));
}

#[test]
fn a_group_has_its_own_heartbeat_interval_within_the_bounds() {
    let mut broker = Broker::start();
    let set = |value: &str| {
        let config = AlterableConfig::default()
            .with_name(text("consumer.heartbeat.interval.ms"))
            .with_value(Some(text(value)));
        let resource = AlterConfigsResource::default()
            .with_resource_type(GROUP)
            .with_resource_name(text("slow"))
            .with_configs(vec![config]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        error(broker.connect().call(&request).responses[0].error_code)
    };
    assert_eq!([set("7000"), set("1")], [None, Some(ResponseError::InvalidConfig)]);
    broker.kill_and_restart();
    assert_eq!([join(&broker, "slow"), join(&broker, "other")], [Ok(7000), Ok(5000)]);
}
