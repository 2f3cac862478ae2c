//! TLS, logins, ACLs and quotas, in the raw protocol.

mod acls;
mod every_api;
mod limits;
mod logins;
mod tls;

use shardlog_harness::messages::create_acls_request::AclCreation;
use shardlog_harness::messages::{
    CreateAclsRequest, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};
use shardlog_harness::{Broker, Connection, error, text};
use shardlog_kafka::Port;

const AUTHORIZER: (&str, &str) =
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
const USERS: &str = r#"org.apache.kafka.common.security.plain.PlainLoginModule required
    user_ann="ann-secret" user_bob="bob-secret";"#;

// The protocol's numbers.
const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
const TRANSACTIONAL_ID: i8 = 5;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALL: i8 = 2;
const READ: i8 = 3;
const WRITE: i8 = 4;
const CREATE: i8 = 5;
const DELETE: i8 = 6;
const ALTER: i8 = 7;
const DESCRIBE: i8 = 8;
const CLUSTER_ACTION: i8 = 9;
const DESCRIBE_CONFIGS: i8 = 10;
const ALTER_CONFIGS: i8 = 11;

/// A broker whose usual listener is the administrator's, with a second one, `OUTER`, for everybody else.
struct Guarded {
    broker: Broker,
    outer: Port,
}

impl Guarded {
    fn stopped(protocol: &str, settings: &[(&str, &str)]) -> Self {
        let mut it = Self { broker: Broker::stopped(), outer: Port::reserve().unwrap() };
        let listeners = format!("PLAINTEXT://{},OUTER://{}", it.broker.address(), it.address());
        it.broker.set("listeners", listeners);
        it.broker.set("listener.security.protocol.map", format!("PLAINTEXT:PLAINTEXT,OUTER:{protocol}"));
        it.broker.set("offsets.topic.num.partitions", 2).set("transaction.state.log.num.partitions", 2);
        it.broker.set("group.initial.rebalance.delay.ms", 0).set("super.users", "User:ANONYMOUS");
        it.broker
            .set("sasl.enabled.mechanisms", "PLAIN")
            .set("listener.name.outer.plain.sasl.jaas.config", USERS);
        settings.iter().for_each(|(key, value)| _ = it.broker.set(key, value));
        it
    }

    fn start(protocol: &str, settings: &[(&str, &str)]) -> Self {
        let mut it = Self::stopped(protocol, settings);
        it.broker.launch();
        it
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.outer.number())
    }

    fn stranger(&self) -> Connection {
        Connection::open(&self.address())
    }

    fn user(&self, name: &str) -> Connection {
        let mut connection = self.stranger();
        assert_eq!(error(log_in_as(&mut connection, name).error_code), None);
        connection
    }

    fn create_acls(&self, acls: impl IntoIterator<Item = AclCreation>) {
        let reply =
            self.broker.connect().call(&CreateAclsRequest::default().with_creations(Vec::from_iter(acls)));
        assert!(reply.results.iter().all(|it| it.error_code == 0), "{reply:?}");
    }
}

fn log_in_as(connection: &mut Connection, name: &str) -> SaslAuthenticateResponse {
    log_in(connection, "PLAIN", &format!("\0{name}\0{name}-secret"))
}

fn log_in(connection: &mut Connection, mechanism: &str, token: &str) -> SaslAuthenticateResponse {
    let handshake = connection.call(&SaslHandshakeRequest::default().with_mechanism(text(mechanism)));
    assert_eq!(error(handshake.error_code), None);
    connection.call(&SaslAuthenticateRequest::default().with_auth_bytes(token.to_owned().into()))
}

/// A literal ACL, from any host.
fn allow(user: &str, operation: i8, kind: i8, name: &str) -> AclCreation {
    AclCreation::default()
        .with_resource_type(kind)
        .with_resource_name(text(if kind == CLUSTER { "kafka-cluster" } else { name }))
        .with_resource_pattern_type(3)
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_operation(operation)
        .with_permission_type(3)
}
