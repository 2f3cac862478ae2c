//! Every advertised API, at its oldest and newest version: it is refused while any one of the rights that Kafka asks
//! for is missing, and not once they are all there.

use std::collections::BTreeSet;

use shardlog_harness::messages::*;
use shardlog_harness::protocol::Request;
use shardlog_harness::raw::{Heartbeater, Transactor};
use shardlog_harness::{Batch, ResponseError, Topic, request};

use super::*;

/// A message with these fields set.
macro_rules! new {
    ($kind:ty $(, $field:ident: $value:expr)* $(,)?) => {{
        let mut message = <$kind>::default();
        $(message.$field = $value;)*
        message
    }};
}

/// An operation, and the kind of resource. Topics are `t`, groups `g`, and transactional ids `x`.
type Right = (i8, i8);

struct Walk {
    guarded: Guarded,
    admin: Connection,
    ann: Connection,
    topic: Topic,
    visited: BTreeSet<i16>,
}

impl Walk {
    fn grant_only(&mut self, rights: impl Iterator<Item = Right>) {
        let all = new!(delete_acls_request::DeleteAclsFilter, resource_type_filter: 1, pattern_type_filter: 1,
            operation: 1, permission_type: 1, resource_name_filter: None, principal_filter: None, host_filter: None);
        self.admin.call(&new!(DeleteAclsRequest, filters: vec![all]));
        let name = |kind| ["t", "g", "", "x"][(kind - TOPIC) as usize];
        let acls = rights.map(|(operation, kind)| allow("ann", operation, kind, name(kind)));
        self.admin.call(&new!(CreateAclsRequest, creations: acls.collect()));
    }

    /// For an API that refuses with an error code, wherever in the reply.
    #[track_caller]
    fn refuses<R: Request<Response: std::fmt::Debug>>(
        &mut self,
        rights: &[Right],
        request: impl Fn(i16) -> R,
    ) {
        self.check(rights, request, |reply, missing| {
            let shown = format!("{reply:#?}");
            let codes = [29, 30, 31, 53].map(|code| shown.contains(&format!("error_code: {code},")));
            codes == [TOPIC, GROUP, CLUSTER, TRANSACTIONAL_ID].map(|kind| missing == Some(kind))
        });
    }

    /// `is_right` gets the kind of the resource on which a right is missing.
    #[track_caller]
    fn check<R: Request<Response: std::fmt::Debug>>(
        &mut self,
        rights: &[Right],
        request: impl Fn(i16) -> R,
        is_right: impl Fn(&R::Response, Option<i8>) -> bool,
    ) {
        self.visited.insert(R::KEY);
        let versions = self.ann.versions::<R>();
        for missing in rights.iter().map(Some).chain([None]) {
            self.grant_only(rights.iter().filter(|&right| Some(right) != missing).copied());
            for version in [*versions.start(), *versions.end()] {
                let reply = self.ann.call_at(version, &request(version));
                let api = ApiKey::try_from(R::KEY).unwrap();
                assert!(
                    is_right(&reply, missing.map(|it| it.1)),
                    "{api:?} v{version} without {missing:?}: {reply:?}"
                );
            }
        }
    }

    fn records(&mut self) {
        let t = self.topic.clone();
        let produce = request::produce(&t, [(0, Batch::of(["v"]).encode())]);
        self.refuses(&[(WRITE, TOPIC)], |_| produce.clone());
        let within = produce.with_transactional_id(Some(text("x")));
        self.refuses(&[(WRITE, TRANSACTIONAL_ID), (WRITE, TOPIC)], |_| within.clone());
        self.refuses(&[(READ, TOPIC)], |_| request::fetch(&t, [(0, 0)]));
        self.refuses(&[(DESCRIBE, TOPIC)], |_| request::list_offsets(&t, [(0, -1)]));
        let epochs =
            new!(offset_for_leader_epoch_request::OffsetForLeaderTopic, topic: text("t"), partitions: one());
        self.refuses(
            &[(DESCRIBE, TOPIC)],
            |_| new!(OffsetForLeaderEpochRequest, topics: vec![epochs.clone()]),
        );
        let trim = new!(delete_records_request::DeleteRecordsTopic, name: text("t"), partitions: one());
        self.refuses(&[(DELETE, TOPIC)], |_| new!(DeleteRecordsRequest, topics: vec![trim.clone()]));
        let wanted =
            new!(describe_producers_request::TopicRequest, name: text("t"), partition_indexes: vec![0]);
        self.refuses(&[(READ, TOPIC)], |_| new!(DescribeProducersRequest, topics: vec![wanted.clone()]));
    }

    fn groups(&mut self) {
        let (member, reader) = ([(READ, GROUP)], [(READ, GROUP), (READ, TOPIC)]);
        self.refuses(&[(DESCRIBE, GROUP)], |version| match version {
            4.. => new!(FindCoordinatorRequest, coordinator_keys: vec![text("g")]),
            _ => new!(FindCoordinatorRequest, key: text("g")),
        });
        self.refuses(&member, |_| new!(JoinGroupRequest, group_id: text("g")));
        self.refuses(&member, |_| {
            new!(SyncGroupRequest, group_id: text("g"), protocol_type: Some(text("a")), protocol_name: Some(text("b")))
        });
        self.refuses(&member, |_| new!(HeartbeatRequest, group_id: text("g")));
        self.refuses(&member, |_| new!(LeaveGroupRequest, group_id: text("g")));
        self.refuses(&[(READ, GROUP), (DESCRIBE, TOPIC)], |_| {
            new!(ConsumerGroupHeartbeatRequest, group_id: text("g"), subscribed_topic_names: Some(vec![text("t")]))
        });
        let commit =
            new!(offset_commit_request::OffsetCommitRequestTopic, name: text("t"), partitions: one());
        self.refuses(
            &reader,
            |_| new!(OffsetCommitRequest, group_id: text("g"), topics: vec![commit.clone()]),
        );
        self.refuses(&[(DESCRIBE, GROUP), (DESCRIBE, TOPIC)], |version| {
            use offset_fetch_request::*;
            let old = new!(OffsetFetchRequestTopic, name: text("t"), partition_indexes: vec![0]);
            let topic = new!(OffsetFetchRequestTopics, name: text("t"), partition_indexes: vec![0]);
            let group = new!(OffsetFetchRequestGroup, group_id: text("g"), topics: Some(vec![topic]));
            match version {
                8.. => new!(OffsetFetchRequest, groups: vec![group]),
                _ => new!(OffsetFetchRequest, group_id: text("g"), topics: Some(vec![old])),
            }
        });
        self.refuses(&[(DESCRIBE, GROUP)], |_| new!(DescribeGroupsRequest, groups: vec![text("g")]));
        self.refuses(
            &[(DESCRIBE, GROUP), (DESCRIBE, TOPIC)],
            |_| new!(ConsumerGroupDescribeRequest, group_ids: vec![text("g")]),
        );
        for right in [(DESCRIBE, GROUP), (DESCRIBE, CLUSTER)] {
            self.check(
                &[right],
                |_| ListGroupsRequest::default(),
                |it, missing| it.groups.is_empty() == missing.is_some(),
            );
        }
        let gone = new!(offset_delete_request::OffsetDeleteRequestTopic, name: text("t"), partitions: one());
        self.refuses(
            &[(DELETE, GROUP), (READ, TOPIC)],
            |_| new!(OffsetDeleteRequest, group_id: text("g"), topics: vec![gone.clone()]),
        );
        self.refuses(&[(DELETE, GROUP)], |_| new!(DeleteGroupsRequest, groups_names: vec![text("g")]));
    }

    fn transactions(&mut self) {
        let (own, x) = ((WRITE, TRANSACTIONAL_ID), || text("x"));
        let describe = [(DESCRIBE, TRANSACTIONAL_ID)];
        self.refuses(&describe, |_| new!(DescribeTransactionsRequest, transactional_ids: vec![x()]));
        self.check(
            &describe,
            |_| ListTransactionsRequest::default(),
            |it, missing| it.transaction_states.is_empty() == missing.is_some(),
        );
        self.refuses(&[own], |_| new!(InitProducerIdRequest, transactional_id: Some(x())));
        self.check(
            &[(WRITE, TOPIC)],
            |_| new!(InitProducerIdRequest, transactional_id: None),
            |it, missing| error(it.error_code) == missing.map(|_| ResponseError::ClusterAuthorizationFailed),
        );
        self.refuses(&[own], |_| new!(EndTxnRequest, transactional_id: x()));
        self.refuses(
            &[own, (READ, GROUP)],
            |_| new!(AddOffsetsToTxnRequest, transactional_id: x(), group_id: text("g")),
        );
        let commit =
            new!(txn_offset_commit_request::TxnOffsetCommitRequestTopic, name: text("t"), partitions: one());
        self.refuses(&[own, (READ, GROUP), (READ, TOPIC)], |_| {
            new!(TxnOffsetCommitRequest, transactional_id: x(), group_id: text("g"), topics: vec![commit.clone()])
        });
        let topic = new!(write_txn_markers_request::WritableTxnMarkerTopic, name: text("t"), partition_indexes: vec![0]);
        let marker =
            new!(write_txn_markers_request::WritableTxnMarker, producer_id: (-1).into(), topics: vec![topic]);
        self.refuses(
            &[(CLUSTER_ACTION, CLUSTER)],
            |_| new!(WriteTxnMarkersRequest, markers: vec![marker.clone()]),
        );

        // Its versions are two different requests.
        self.visited.insert(AddPartitionsToTxnRequest::KEY);
        let topic = new!(add_partitions_to_txn_request::AddPartitionsToTxnTopic, name: text("t"), partitions: vec![0]);
        let add = new!(AddPartitionsToTxnRequest, v3_and_below_transactional_id: x(), v3_and_below_topics: vec![topic]);
        for (rights, expected) in [([(WRITE, TOPIC)], 53), ([own], 29)] {
            self.grant_only(rights.into_iter());
            let reply = self.ann.call_at(3, &add).results_by_topic_v3_and_below;
            assert_eq!(reply[0].results_by_partition[0].partition_error_code, expected);
        }
        assert_eq!(self.ann.call(&AddPartitionsToTxnRequest::default()).error_code, 31);
    }

    fn topics_and_configs(&mut self) {
        self.refuses(&[(DESCRIBE, TOPIC)], |_| request::metadata(&["t"]));
        let wanted = new!(describe_topic_partitions_request::TopicRequest, name: text("t"));
        self.refuses(
            &[(DESCRIBE, TOPIC)],
            |_| new!(DescribeTopicPartitionsRequest, topics: vec![wanted.clone()]),
        );
        self.refuses(&[(CREATE, TOPIC)], |_| {
            request::create_topics(vec![request::creatable_topic("t", 1, &[])])
        });
        let growth = new!(create_partitions_request::CreatePartitionsTopic, name: text("t"));
        self.refuses(&[(ALTER, TOPIC)], |_| new!(CreatePartitionsRequest, topics: vec![growth.clone()]));
        for (resource_type, name, kind) in [(2, "t", TOPIC), (32, "g", GROUP), (4, "1", CLUSTER)] {
            let resource = new!(describe_configs_request::DescribeConfigsResource, resource_type: resource_type, resource_name: text(name));
            self.refuses(
                &[(DESCRIBE_CONFIGS, kind)],
                |_| new!(DescribeConfigsRequest, resources: vec![resource.clone()]),
            );
            let resource = new!(alter_configs_request::AlterConfigsResource, resource_type: resource_type, resource_name: text(name));
            self.refuses(
                &[(ALTER_CONFIGS, kind)],
                |_| new!(AlterConfigsRequest, resources: vec![resource.clone()]),
            );
            let resource = new!(incremental_alter_configs_request::AlterConfigsResource, resource_type: resource_type, resource_name: text(name));
            self.refuses(
                &[(ALTER_CONFIGS, kind)],
                |_| new!(IncrementalAlterConfigsRequest, resources: vec![resource.clone()]),
            );
        }
        self.refuses(&[(DESCRIBE_CONFIGS, CLUSTER)], |_| ListConfigResourcesRequest::default());
        self.refuses(&[(DELETE, TOPIC)], |version| match version {
            6.. => new!(DeleteTopicsRequest, topics: vec![new!(delete_topics_request::DeleteTopicState, name: Some(text("t")))]),
            _ => new!(DeleteTopicsRequest, topic_names: vec![text("t")]),
        });
    }

    fn cluster(&mut self) {
        let (alter, describe) = ([(ALTER, CLUSTER)], [(DESCRIBE, CLUSTER)]);
        self.check(
            &describe,
            |_| new!(DescribeClusterRequest, include_cluster_authorized_operations: true),
            |it, missing| {
                it.cluster_authorized_operations == if missing.is_some() { 0 } else { 1 << DESCRIBE }
            },
        );
        self.check(
            &describe,
            |_| new!(DescribeLogDirsRequest, topics: None),
            |it, missing| it.results.is_empty() == missing.is_some(),
        );
        let topic = new!(alter_replica_log_dirs_request::AlterReplicaLogDirTopic, name: text("t"), partitions: vec![0]);
        let dir = new!(alter_replica_log_dirs_request::AlterReplicaLogDir, topics: vec![topic]);
        self.refuses(&alter, |_| new!(AlterReplicaLogDirsRequest, dirs: vec![dir.clone()]));
        let topic = new!(elect_leaders_request::TopicPartitions, topic: text("t"), partitions: vec![0]);
        self.refuses(&alter, |_| new!(ElectLeadersRequest, topic_partitions: Some(vec![topic.clone()])));
        self.refuses(&alter, |_| AlterPartitionReassignmentsRequest::default());
        self.refuses(&describe, |_| ListPartitionReassignmentsRequest::default());
        self.refuses(&alter, |_| UpdateFeaturesRequest::default());
        self.refuses(&alter, |_| new!(UnregisterBrokerRequest, broker_id: 9.into()));
        self.refuses(&describe, |_| DescribeAclsRequest::default());
        self.refuses(&alter, |_| new!(CreateAclsRequest, creations: one()));
        self.refuses(&alter, |_| new!(DeleteAclsRequest, filters: one()));
        self.refuses(&[(DESCRIBE_CONFIGS, CLUSTER)], |_| DescribeClientQuotasRequest::default());
        self.refuses(&[(ALTER_CONFIGS, CLUSTER)], |_| new!(AlterClientQuotasRequest, entries: one()));
        self.refuses(&describe, |_| DescribeUserScramCredentialsRequest::default());
        self.refuses(&alter, |_| new!(AlterUserScramCredentialsRequest, deletions: one()));
    }
}

fn one<T: Default>() -> Vec<T> {
    vec![T::default()]
}

#[test]
fn no_api_is_served_without_its_rights() {
    let guarded = Guarded::start("SASL_PLAINTEXT", &[AUTHORIZER]);
    let (mut admin, address) = (guarded.broker.connect(), guarded.broker.address());
    let topic = admin.create_topic("t", 1, &[]);
    let _in_use = (Transactor::start(&address, "x", "t"), Heartbeater::join(&address, "g", "m", "t"));
    let open = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate].map(|api| api as i16);
    let mut walk = Walk { ann: guarded.user("ann"), guarded, admin, topic, visited: open.into() };
    walk.records();
    walk.groups();
    walk.transactions();
    walk.cluster();
    walk.topics_and_configs();
    assert_eq!(walk.visited, walk.guarded.stranger().advertised().keys().copied().collect());
}
