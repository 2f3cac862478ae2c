//! Steps on ACLs, users and quotas. The client is a super user, and no quota is low enough to slow it.

use shardlog_harness::messages::*;
use shardlog_harness::protocol::StrBytes;
use shardlog_harness::text;

use super::side::Side;

const ANY: i8 = 1;
const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
const TRANSACTIONAL_ID: i8 = 5;
const APPLYING: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const OPERATIONS: [i8; 4] = [2, 3, 4, 8];
const PERMISSIONS: [i8; 2] = [2, 3];
const NAMES: [&str; 4] = ["a", "alpha", "*", "kafka-cluster"];
const PRINCIPALS: [&str; 2] = ["User:ann", "User:*"];
const HOSTS: [&str; 2] = ["*", "10.0.0.1"];
const USERS: [&str; 3] = ["ann", "bob", "a b/ü"];

fn one_of(side: &mut Side, usual: &[&str], odd: &[&str]) -> StrBytes {
    let usual = side.pick(usual);
    text(if odd.is_empty() || !side.one_in(2) { usual } else { side.usually(usual, odd) })
}

fn code(side: &mut Side, usual: &[i8], odd: i8) -> i8 {
    if side.one_in(20) { odd } else { side.pick(usual) }
}

pub fn create_acls(side: &mut Side) {
    let creations = side.some(|side| {
        create_acls_request::AclCreation::default()
            .with_resource_type(side.pick(&[TOPIC, TOPIC, GROUP, CLUSTER, TRANSACTIONAL_ID]))
            .with_resource_name(one_of(side, &NAMES, &[""]))
            .with_resource_pattern_type(side.pick(&[LITERAL, PREFIXED]))
            .with_principal(one_of(side, &PRINCIPALS, &["ann"]))
            .with_host(one_of(side, &HOSTS, &[]))
            .with_operation(side.pick(&OPERATIONS))
            .with_permission_type(side.pick(&PERMISSIONS))
    });
    let version = side.version::<CreateAclsRequest>();
    side.compare(version, &CreateAclsRequest::default().with_creations(creations));
    side.settle();
}

fn filter(side: &mut Side) -> delete_acls_request::DeleteAclsFilter {
    let mut code = |codes: &[i8]| if side.one_in(3) { side.pick(codes) } else { ANY };
    let filter = delete_acls_request::DeleteAclsFilter::default()
        .with_resource_type_filter(code(&[TOPIC, GROUP, CLUSTER]))
        .with_pattern_type_filter(code(&[APPLYING, APPLYING, LITERAL, PREFIXED]))
        .with_operation(code(&OPERATIONS))
        .with_permission_type(code(&PERMISSIONS));
    let mut name = |names| side.one_in(3).then(|| one_of(side, names, &[]));
    filter
        .with_resource_name_filter(name(&NAMES))
        .with_principal_filter(name(&PRINCIPALS))
        .with_host_filter(name(&HOSTS))
}

pub fn describe_acls(side: &mut Side) {
    let (version, filter) = (side.version::<DescribeAclsRequest>(), filter(side));
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(filter.resource_type_filter)
        .with_resource_name_filter(filter.resource_name_filter)
        .with_pattern_type_filter(filter.pattern_type_filter)
        .with_principal_filter(filter.principal_filter)
        .with_host_filter(filter.host_filter)
        .with_operation(filter.operation)
        .with_permission_type(filter.permission_type);
    side.compare(version, &request);
}

pub fn delete_acls(side: &mut Side) {
    let (version, filters) = (side.version::<DeleteAclsRequest>(), side.some(filter));
    side.compare(version, &DeleteAclsRequest::default().with_filters(filters));
    side.settle();
}

pub fn alter_users(side: &mut Side) {
    use alter_user_scram_credentials_request::{ScramCredentialDeletion, ScramCredentialUpsertion};
    let (mut request, version) =
        (AlterUserScramCredentialsRequest::default(), side.version::<AlterUserScramCredentialsRequest>());
    for name in side.distinct(|side| one_of(side, &USERS, &[""])) {
        let mechanism = code(side, &[1, 2], 9);
        if side.one_in(3) {
            request
                .deletions
                .push(ScramCredentialDeletion::default().with_name(name).with_mechanism(mechanism));
        } else {
            let upsertion = ScramCredentialUpsertion::default()
                .with_name(name)
                .with_mechanism(mechanism)
                .with_iterations(side.usually(4096, &[4095, 8192, 16_385]))
                .with_salt(vec![1; 16].into())
                .with_salted_password(vec![2; 32].into());
            request.upsertions.push(upsertion);
        }
    }
    side.compare(version, &request);
    side.settle();
}

pub fn describe_users(side: &mut Side) {
    let user = |side: &mut Side| {
        describe_user_scram_credentials_request::UserName::default().with_name(one_of(side, &USERS, &[]))
    };
    let (version, users) = (side.version::<DescribeUserScramCredentialsRequest>(), side.some(user));
    side.compare(version, &DescribeUserScramCredentialsRequest::default().with_users(Some(users)));
}

/// Types of entity, each with a name or with none for the default.
fn entity(side: &mut Side) -> Vec<(StrBytes, Option<StrBytes>)> {
    let usual = side.pick(&[&["user"][..], &["client-id"], &["user", "client-id"]]);
    let kinds = side.usually(usual, &[&[], &["group"]]);
    kinds.iter().map(|kind| (text(kind), (!side.one_in(3)).then(|| one_of(side, &USERS, &[])))).collect()
}

pub fn alter_quotas(side: &mut Side) {
    use alter_client_quotas_request::{EntityData, EntryData, OpData};
    let keys = ["producer_byte_rate", "consumer_byte_rate", "request_percentage"];
    let ops = side.distinct(|side| one_of(side, &keys, &["no_such_rate"])).into_iter().map(|key| {
        let op = OpData::default().with_key(key).with_remove(side.one_in(3));
        op.with_value(side.usually(1e9, &[2e9, 1e9 + 0.5, 0.0, -1.0]))
    });
    let entry = EntryData::default().with_ops(ops.collect());
    let part = |(kind, name)| EntityData::default().with_entity_type(kind).with_entity_name(name);
    let entry = entry.with_entity(entity(side).into_iter().map(part).collect());
    let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
    let (version, validate_only) = (side.version::<AlterClientQuotasRequest>(), side.one_in(5));
    side.compare(version, &request.with_validate_only(validate_only));
    side.settle();
}

pub fn describe_quotas(side: &mut Side) {
    let components = entity(side).into_iter().map(|(kind, name)| {
        let match_type = if name.is_some() { 0 } else { side.pick(&[1, 2]) };
        let component = describe_client_quotas_request::ComponentData::default().with_entity_type(kind);
        component.with_match_type(match_type).with_match(name)
    });
    let request = DescribeClientQuotasRequest::default().with_components(components.collect());
    let (version, strict) = (side.version::<DescribeClientQuotasRequest>(), side.rng.bool());
    side.compare(version, &request.with_strict(strict));
}

/// On a listener that has no logins.
pub fn log_in(side: &mut Side) {
    let version = side.version::<SaslHandshakeRequest>();
    side.compare(version, &SaslHandshakeRequest::default().with_mechanism(text("PLAIN")));
    let version = side.version::<SaslAuthenticateRequest>();
    side.compare(version, &SaslAuthenticateRequest::default());
}
