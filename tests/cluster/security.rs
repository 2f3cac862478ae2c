//! Brokers that reach each other through TLS and logins.

use std::time::Duration;

use shardlog_client::admin::{Acl, AclFilter, NewTopic, Operation, ResourceType, ScramCredential, ScramHash};
use shardlog_client::blocking::{Admin, Connection, Consumer, Producer};
use shardlog_client::{ClientConfig, ClientSecurity, ConsumerConfig, ProducerConfig, Record, TopicInfo};
use shardlog_harness::messages::create_topics_request::CreatableTopic;
use shardlog_harness::messages::{
    CreateTopicsRequest, EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest,
};
use shardlog_harness::pki::Authority;
use shardlog_harness::protocol::Request;
use shardlog_harness::{
    Cluster, Etcd, PATIENCE, Topic, raw, request, text, wait_for, wait_for_eq, wait_until,
};
use shardlog_kafka::Port;

const RECORDS: usize = 3000;

fn jaas(module: &str, user: &str, password: &str, more: &str) -> String {
    format!(
        "org.apache.kafka.common.security.{module} required username=\"{user}\" password=\"{password}\"{more};"
    )
}

fn scram(user: &str) -> String {
    jaas("scram.ScramLoginModule", user, &format!("{user}-secret"), "")
}

/// Three brokers with no listener in plain text, whose logins last two seconds. The user `broker` may do anything.
struct Locked {
    cluster: Cluster,
    authority: Authority,
}

impl Locked {
    fn start() -> Self {
        let authority = Authority::new("ca");
        let mut cluster = Cluster::stopped_on(
            Etcd::start_with_tls(&authority, &["--client-cert-auth"]),
            3,
            &[
                ("etcd.ssl.truststore.location", &authority.truststore()),
                ("etcd.ssl.keystore.location", &authority.issue("brokers").keystore),
                ("inter.broker.listener.name", "SASL_SSL"),
                ("ssl.keystore.type", "PEM"),
                ("ssl.truststore.type", "PEM"),
                ("ssl.truststore.location", &authority.truststore()),
                ("sasl.enabled.mechanisms", "SCRAM-SHA-512"),
                ("sasl.mechanism.inter.broker.protocol", "SCRAM-SHA-512"),
                ("listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config", &scram("broker")),
                ("sasl.scram.first.user", "broker"),
                ("sasl.scram.first.password", "broker-secret"),
                ("connections.max.reauth.ms", "2000"),
                ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
                ("super.users", "User:broker"),
                ("transaction.state.log.num.partitions", "1"),
            ],
        );
        for id in cluster.ids() {
            let (broker, keystore) = (&mut cluster[id], authority.issue(&format!("broker-{id}")).keystore);
            let listeners = format!("SASL_SSL://{}", broker.address());
            broker.set("listeners", listeners).set("ssl.keystore.location", keystore).launch();
        }
        Self { cluster, authority }
    }

    fn config(&self, user: &str) -> ClientConfig {
        let keys = [
            ("security.protocol", "SASL_SSL"),
            ("ssl.truststore.type", "PEM"),
            ("ssl.truststore.location", &self.authority.truststore()),
            ("sasl.mechanism", "SCRAM-SHA-512"),
            ("sasl.jaas.config", &scram(user)),
        ];
        let mut config = ClientConfig::new(self.cluster.bootstrap());
        config.security =
            ClientSecurity::load(&keys.map(|(key, value)| (key.into(), value.into())).into()).unwrap();
        config
    }

    /// Asks each live broker in turn, as ann, until the answer of one is `code` 0.
    #[track_caller]
    fn insist<R: Request>(&self, request: &R, version: i16, code: fn(&R::Response) -> i16) -> R::Response {
        self.insist_at(&self.cluster.live(), request, version, code)
    }

    #[track_caller]
    fn insist_at<R: Request>(
        &self,
        brokers: &[i32],
        request: &R,
        version: i16,
        code: fn(&R::Response) -> i16,
    ) -> R::Response {
        let security = self.config("ann").security;
        let ask = |&id: &i32| {
            let connection =
                Connection::open_secured(&self.cluster[id].address(), "test", PATIENCE, &security);
            connection.ok()?.call(request, version).ok().filter(|response| code(response) == 0)
        };
        wait_for(std::any::type_name::<R>(), || brokers.iter().find_map(ask))
    }

    /// Through a broker that is not the controller.
    #[track_caller]
    fn create_through(&self, broker: i32, name: &str) {
        let topic =
            CreatableTopic::default().with_name(text(name)).with_num_partitions(1).with_replication_factor(2);
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
        self.insist_at(&[broker], &request, 7, |response| response.topics[0].error_code);
    }
}

#[test]
fn a_cluster_with_every_link_encrypted_keeps_its_records_through_a_failover() {
    let mut locked = Locked::start();
    let admin = Admin::connect(locked.config("broker")).unwrap();
    wait_for_eq(
        "the brokers",
        || admin.describe_cluster().unwrap().brokers.iter().filter(|it| !it.is_fenced).count(),
        3,
    );
    admin.set_scram_credential(&ScramCredential::new("ann", ScramHash::Sha512), "ann-secret").unwrap();
    let acls = [ResourceType::Topic, ResourceType::TransactionalId];
    let acls = acls.map(|resource| Acl::allow("User:ann", Operation::All, resource, "*"));
    admin.create_acls(&acls).unwrap();
    let new = NewTopic::new("events").partitions(3).replication_factor(3).config("min.insync.replicas", "2");
    let events = admin.create_topic(&new).unwrap();
    // Both also wait until that broker knows of ann and her rights.
    locked.create_through(2, "through-2");
    locked.create_through(3, "through-3");

    // Each broker leads a partition, so the coordinator has to confirm writes and send markers to the others.
    let find = FindCoordinatorRequest::default().with_key(text("id")).with_key_type(1);
    locked.insist(&find, 3, |response| response.error_code);
    let init = InitProducerIdRequest::default().with_transactional_id(Some(text("id")));
    let me = locked.insist(&init.with_transaction_timeout_ms(600_000), 5, |response| response.error_code);
    let topic = Topic { name: "events".into(), id: Default::default() };
    for partition in 0..3 {
        let batch = raw::transactional(&[0], me.producer_id.0, me.producer_epoch, 0);
        let write =
            request::produce(&topic, [(partition, batch.encode())]).with_transactional_id(Some(text("id")));
        locked.insist(&write, 12, |response| response.responses[0].partition_responses[0].error_code);
    }

    let producer = Producer::connect(ProducerConfig::from(locked.config("ann"))).unwrap();
    for number in 1..RECORDS {
        if number == RECORDS / 2 {
            producer.flush().unwrap();
        } else if number == RECORDS / 2 + 100 {
            assert_eq!(admin.describe_cluster().unwrap().controller.map(|id| id.0), Some(1));
            locked.cluster[1].kill();
        }
        let value = number.to_string();
        (0..3).for_each(|at| _ = producer.send(Record::to("events").partition(at).value(&value)).unwrap());
    }
    producer.close().unwrap();
    let commit = EndTxnRequest::default().with_transactional_id(text("id")).with_committed(true);
    let commit = commit.with_producer_id(me.producer_id).with_producer_epoch(me.producer_epoch);
    locked.insist(&commit, 5, |response| response.error_code);
    let controller = admin.describe_cluster().unwrap().controller.unwrap().0;
    locked.create_through(if controller == 2 { 3 } else { 2 }, "after");

    let mut config = ConsumerConfig::from(locked.config("ann"));
    for (key, value) in [("isolation.level", "read_committed"), ("auto.offset.reset", "earliest")] {
        config.set(key, value).unwrap();
    }
    let (mut consumer, mut read) = (Consumer::connect(config).unwrap(), [0; 3]);
    consumer.assign(events.topic_partitions()).unwrap();
    wait_until("every record", || {
        for record in consumer.poll(Duration::from_millis(20)).unwrap() {
            let next = &mut read[record.partition as usize];
            assert_eq!(record.value.as_deref(), Some(next.to_string().as_bytes()));
            *next += 1;
        }
        read == [RECORDS; 3]
    });

    locked.cluster[1].launch();
    let is_whole = |topic: TopicInfo| topic.partitions.iter().all(|partition| partition.isr.len() == 3);
    wait_until("broker 1 to catch up", || is_whole(admin.describe_topic("events").unwrap()));
    assert_eq!(admin.describe_acls(&AclFilter::default()).unwrap(), acls);
    for id in locked.cluster.ids() {
        let output = locked.cluster[id].output();
        assert!(!output.contains("-secret"), "{output}");
        assert!(!output.contains("evicted broker 2") && !output.contains("evicted broker 3"), "{output}");
    }
}

#[test]
fn a_broker_that_refuses_a_login_is_not_taken_for_dead() {
    let mut cluster = Cluster::stopped(
        2,
        &[
            ("inter.broker.listener.name", "SASL_PLAINTEXT"),
            ("sasl.enabled.mechanisms", "PLAIN"),
            ("sasl.mechanism.inter.broker.protocol", "PLAIN"),
        ],
    );
    let ports = [1, 2].map(|id| {
        let (port, password) = (Port::reserve().unwrap(), format!("secret-{id}"));
        let listeners = format!("PLAINTEXT://{},SASL_PLAINTEXT://{port}", cluster[id].address());
        let jaas =
            jaas("plain.PlainLoginModule", "broker", &password, &format!(" user_broker=\"{password}\""));
        cluster[id]
            .set("listeners", listeners)
            .set("listener.name.sasl_plaintext.plain.sasl.jaas.config", jaas);
        port
    });
    cluster.launch();
    for (id, other) in [(1, &ports[1]), (2, &ports[0])] {
        let complaint = format!("between brokers, cannot log in at {other}");
        wait_until("a complaint", || cluster[id].output().contains(&complaint));
    }
    assert_eq!((cluster.controller(), cluster.brokers_known_to(1)), (1, vec![1, 2]));
    for id in [1, 2] {
        let output = cluster[id].output();
        assert!(!output.contains("evicted") && !output.contains("secret-"), "{output}");
    }
    // It still notices a real death, long before the lease ends.
    cluster[2].kill();
    wait_until("an eviction", || cluster[1].output().contains("evicted broker 2"));
}
