//! How ACLs combine, what replies say of them, and how they are managed.

use shardlog_harness::ResponseError::{
    InvalidRequest, SecurityDisabled, TopicAuthorizationFailed, UnknownTopicOrPartition,
};
use shardlog_harness::messages::delete_acls_request::DeleteAclsFilter;
use shardlog_harness::messages::{ConsumerGroupHeartbeatRequest, DeleteAclsRequest, DescribeAclsRequest};
use shardlog_harness::{Batch, Topic, request, wait_for, wait_until};

use super::*;

const ANY: i8 = 1;
const MATCH: i8 = 2;

fn may_write_and_read(connection: &mut Connection, topic: &Topic) -> [bool; 2] {
    let codes = [
        connection.produce(topic, 0, &Batch::of(["v"])).error_code,
        connection.fetch(topic, 0, 0).error_code,
    ];
    assert!(
        codes.iter().all(|&code| matches!(error(code), None | Some(TopicAuthorizationFailed))),
        "{codes:?}"
    );
    codes.map(|code| code == 0)
}

fn filter(pattern: i8, name: &str) -> DeleteAclsFilter {
    let filter =
        DeleteAclsFilter::default().with_resource_type_filter(TOPIC).with_pattern_type_filter(pattern);
    let filter = filter.with_resource_name_filter(Some(text(name))).with_principal_filter(None);
    filter.with_host_filter(None).with_operation(ANY).with_permission_type(ANY)
}

#[test]
fn a_denial_beats_an_allowance_and_both_apply_to_open_connections_and_outlast_a_crash() {
    let mut it = Guarded::start("SASL_PLAINTEXT", &[AUTHORIZER]);
    let topics = ["app.a", "app.private", "other"].map(|name| it.broker.connect().create_topic(name, 1, &[]));
    let rights =
        |connection: &mut Connection| topics.each_ref().map(|topic| may_write_and_read(connection, topic));
    let mut ann = it.user("ann");
    assert_eq!(rights(&mut ann), [[false; 2]; 3]);

    it.create_acls([
        allow("ann", WRITE, TOPIC, "app.").with_resource_pattern_type(PREFIXED),
        allow("*", READ, TOPIC, "*"),
    ]);
    assert_eq!(rights(&mut ann), [[true, true], [true, true], [false, true]]);
    it.create_acls([
        allow("ann", ALL, TOPIC, "app.private").with_permission_type(DENY),
        allow("ann", READ, TOPIC, "other").with_permission_type(DENY).with_host(text("127.0.0.1")),
        allow("ann", READ, TOPIC, "app.a").with_permission_type(DENY).with_host(text("127.0.0.2")),
    ]);
    assert_eq!(rights(&mut ann), [[true, true], [false, false], [false, false]]);

    it.broker.kill_and_restart();
    let mut ann = it.user("ann");
    assert_eq!(rights(&mut ann), [[true, true], [false, false], [false, false]]);
    assert_eq!(rights(&mut it.user("bob")), [[false, true]; 3]);
    for line in [
        r#"denied "User:ann" at 127.0.0.1 the right to Write Topic "app.private": an ACL denies it"#,
        r#"denied "User:ann" at 127.0.0.1 the right to Write Topic "other": no ACL allows it"#,
    ] {
        wait_until(line, || it.broker.output().contains(line));
    }

    let deleted =
        it.broker.connect().call(&DeleteAclsRequest::default().with_filters(vec![filter(MATCH, "app.a")]));
    let names = deleted.filter_results[0].matching_acls.iter().map(|acl| acl.resource_name.as_str());
    assert_eq!(Vec::from_iter(names), ["*", "app.a", "app."]);
    assert_eq!(rights(&mut ann), [[false; 2]; 3]);
}

#[test]
fn replies_show_only_what_may_be_described_and_say_what_may_be_done() {
    let it = Guarded::start("SASL_PLAINTEXT", &[AUTHORIZER]);
    let [_, hidden] = ["shown", "hidden"].map(|name| it.broker.connect().create_topic(name, 1, &[]));
    it.create_acls(["shown", "absent", "new"].map(|name| allow("ann", WRITE, TOPIC, name)));
    it.create_acls([allow("ann", CREATE, TOPIC, "new")]);
    let mut ann = it.user("ann");

    let all =
        ann.call(&request::metadata(&[]).with_topics(None).with_include_topic_authorized_operations(true));
    let listed = all
        .topics
        .iter()
        .map(|topic| (topic.name.as_ref().unwrap().as_str(), topic.topic_authorized_operations));
    assert_eq!(Vec::from_iter(listed), [("shown", 1 << WRITE | 1 << DESCRIBE)]);

    let (denied, unknown) = (Some(TopicAuthorizationFailed), Some(UnknownTopicOrPartition));
    assert_eq!(
        ["hidden", "no-such", "absent"].map(|name| error(ann.metadata(name).error_code)),
        [denied, denied, unknown]
    );
    assert!(ann.metadata("hidden").topic_id.is_nil());
    let created = ann.call(&request::metadata(&["absent", "new"])).topics;
    assert_eq!(Vec::from_iter(created.iter().map(|topic| error(topic.error_code))), [denied, None]);

    let mut by_id = request::metadata(&[""]);
    by_id.topics.iter_mut().flatten().for_each(|topic| (topic.name, topic.topic_id) = (None, hidden.id));
    let reply = ann.call(&by_id).topics.remove(0);
    assert_eq!((error(reply.error_code), reply.name), (denied, None));

    let as_follower = request::fetch(&hidden, [(0, 0)]).with_replica_id(2.into());
    it.create_acls([allow("ann", READ, TOPIC, "hidden")]);
    assert_eq!(error(ann.call_at(12, &as_follower).responses[0].partitions[0].error_code), denied);
}

#[test]
fn a_resource_without_acls_can_be_left_open() {
    let it = Guarded::start("SASL_PLAINTEXT", &[AUTHORIZER, ("allow.everyone.if.no.acl.found", "true")]);
    let topics = ["open", "bobs"].map(|name| it.broker.connect().create_topic(name, 1, &[]));
    it.create_acls([allow("bob", READ, TOPIC, "bobs")]);
    assert_eq!(
        topics.each_ref().map(|topic| may_write_and_read(&mut it.user("ann"), topic)),
        [[true; 2], [false; 2]]
    );
}

#[test]
fn a_regex_matches_only_the_topics_that_its_member_may_describe_also_after_a_restart() {
    let mut it = Guarded::start("SASL_PLAINTEXT", &[AUTHORIZER]);
    let [first, second] = ["a1", "a2"].map(|name| it.broker.connect().create_topic(name, 1, &[]));
    it.broker.connect().call(&request::metadata(&["__consumer_offsets"]));
    it.create_acls([allow("ann", READ, GROUP, "g"), allow("ann", READ, TOPIC, "a1")]);
    let beat = ConsumerGroupHeartbeatRequest::default().with_group_id(text("g")).with_member_id(text("m"));
    let join = beat.clone().with_rebalance_timeout_ms(60_000).with_topic_partitions(Some(Vec::new()));
    let joined = it.user("ann").call(&join.with_subscribed_topic_regex(Some(text("a.*"))));
    assert_eq!(
        Vec::from_iter(joined.assignment.unwrap().topic_partitions.iter().map(|it| it.topic_id)),
        [first.id]
    );

    it.broker.restart();
    let (mut ann, beat) = (it.user("ann"), beat.with_member_epoch(joined.member_epoch));
    let same = wait_for("the coordinator", || Some(ann.call(&beat)).filter(|reply| reply.error_code == 0));
    assert_eq!((same.member_epoch, same.assignment), (joined.member_epoch, None));

    it.create_acls([allow("ann", READ, TOPIC, "a2")]);
    let grown = wait_for("the second topic", || ann.call(&beat).assignment);
    assert!(grown.topic_partitions.iter().any(|it| it.topic_id == second.id), "{grown:?}");
}

#[test]
fn an_acl_that_could_never_apply_is_refused_and_the_rest_are_stored_once() {
    let it = Guarded::start("SASL_PLAINTEXT", &[AUTHORIZER]);
    let good = allow("ann", READ, TOPIC, "t");
    let creations = vec![
        good.clone().with_operation(ANY),
        good.clone().with_resource_pattern_type(MATCH),
        good.clone().with_resource_name(text("")),
        good.clone().with_resource_name(text(&"n".repeat(2000))),
        good.clone().with_resource_type(CLUSTER),
        good.clone().with_principal(text("ann")),
        good.clone().with_host(text("example.org")),
        good.clone(),
        good,
    ];
    let mut admin = it.broker.connect();
    let results = admin.call(&CreateAclsRequest::default().with_creations(creations.clone())).results;
    let codes = Vec::from_iter(results.iter().map(|result| error(result.error_code)));
    assert_eq!(codes, [&[Some(InvalidRequest); 7][..], &[None; 2]].concat());

    let all = DescribeAclsRequest::default().with_resource_type_filter(ANY).with_pattern_type_filter(ANY);
    let all = all.with_resource_name_filter(None).with_principal_filter(None).with_host_filter(None);
    let found = admin.call(&all.with_operation(ANY).with_permission_type(ANY)).resources;
    assert_eq!(Vec::from_iter(found.iter().map(|it| (it.resource_name.as_str(), it.acls.len()))), [("t", 1)]);

    let without = Broker::start().connect().call(&CreateAclsRequest::default().with_creations(creations));
    assert_eq!(error(without.results[8].error_code), Some(SecurityDisabled));
}
