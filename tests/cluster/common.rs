//! Steps that the tests of replication share.

use std::time::Duration;

use shardlog_harness::messages::produce_response::PartitionProduceResponse;
use shardlog_harness::messages::{ProduceRequest, ProduceResponse};
use shardlog_harness::{
    Batch, Broker, Cluster, Record, ResponseError, Topic, error, records_in, request, wait_to_see, wait_until,
};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// For the tests in which a lease must run out. They also pass if another one does.
pub const LEASE: Duration = Duration::from_secs(4);
pub const SHORT_LEASE: (&str, &str) = ("broker.session.timeout.ms", "4000");

/// One record for partition 0, with `acks=all`.
pub fn produce(topic: &Topic, value: &str) -> ProduceRequest {
    request::produce(topic, [(0, Batch::of([value]).encode())])
}

/// The first partition's base offset, or its error.
#[track_caller]
pub fn outcome(reply: ProduceResponse) -> Result<i64, ResponseError> {
    let PartitionProduceResponse { error_code, base_offset, .. } = reply.responses[0].partition_responses[0];
    assert_eq!(error_code == 0, base_offset >= 0, "only a success has an offset: {reply:?}");
    error(error_code).map_or(Ok(base_offset), Err)
}

/// Writes to partition 0 with `acks=1`, once the broker leads it, and returns the offset.
#[track_caller]
pub fn write_to_leader_alone(leader: &Broker, topic: &Topic, value: &str) -> i64 {
    let attempt = || outcome(leader.connect().call(&produce(topic, value).with_acks(1)));
    wait_to_see("a write with acks=1", attempt, Result::is_ok).unwrap()
}

/// What a broker's segments of partition 0 hold, committed or not.
pub fn stored_records(broker: &Broker, topic: &Topic) -> Vec<Record> {
    records_in(&Batch::decode_all(&broker.log_bytes(&topic.name, 0)))
}

pub fn stored_values(broker: &Broker, topic: &Topic) -> Vec<String> {
    stored_records(broker, topic).iter().map(Record::value_text).collect()
}

/// Kills all brokers at one moment, so that none sees another die.
#[track_caller]
pub fn kill_all(cluster: &mut Cluster) {
    cluster.ids().into_iter().for_each(|id| cluster[id].freeze());
    cluster.ids().into_iter().for_each(|id| cluster[id].kill());
}

#[track_caller]
pub fn wait_until_no_lease_is_left(cluster: &Cluster) {
    wait_until("the leases to run out", || {
        cluster.etcd.call("lease/leases", &serde_json::json!({}))["leases"]
            .as_array()
            .is_none_or(Vec::is_empty)
    });
}

/// Has the controller decide something, and so all that it was going to decide before.
#[track_caller]
pub fn let_the_controller_act(cluster: &Cluster) {
    let live = cluster.live();
    let topic = cluster.create_assigned(&format!("probe-{}", cluster.etcd.revision()), &[&live], &[]);
    cluster.append(&topic, 0, &Batch::of(["probe"]));
}
