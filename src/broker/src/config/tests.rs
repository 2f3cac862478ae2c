use std::sync::Arc;

use super::*;

fn settings(text: &str) -> Settings {
    properties::parse(text.as_bytes()).unwrap()
}

fn config(text: &str) -> Config {
    Config::new(settings(text)).unwrap()
}

fn listeners(config: &Config) -> Vec<String> {
    config.listeners.iter().map(|it| format!("{} {} {}", it.name, it.address, it.advertised)).collect()
}

#[test]
fn with_no_file_one_node_serves_loopback_from_the_data_directory() {
    let config = Config::default();
    assert_eq!((config.node_id, &config.log_dirs[..]), (BrokerId(1), &[PathBuf::from("data")][..]));
    assert_eq!(listeners(&config), ["PLAINTEXT 127.0.0.1:9092 127.0.0.1:9092"]);
    assert_eq!(config.http_listener.unwrap().to_string(), "127.0.0.1:9644");
    assert_eq!((config.socket_send_buffer_bytes, config.socket_receive_buffer_bytes), (None, None));
}

#[test]
fn a_single_node_kraft_file_works_and_its_idle_keys_are_named() {
    let config = config(
        "process.roles=broker,controller
         node.id=4
         controller.quorum.bootstrap.servers=localhost:9093
         listeners=PLAINTEXT://:9092,CONTROLLER://:9093
         advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
         controller.listener.names=CONTROLLER
         listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL
         num.io.threads=8
         log.preallocate=true
         log.retention.hours=1",
    );
    assert_eq!(listeners(&config), ["PLAINTEXT :9092 localhost:9092"]);
    assert_eq!(
        config.ignored_keys(),
        ["controller.quorum.bootstrap.servers", "log.preallocate", "num.io.threads", "process.roles"]
    );
}

#[test]
fn a_kraft_cluster_file_works_once_it_names_an_etcd() {
    let config = config("controller.quorum.voters=1@a:1,2@b:1\netcd.endpoints=a:2379, http://[::1]:2379/");
    assert_eq!(config.cluster.etcd_endpoints, ["http://a:2379", "http://[::1]:2379"]);
    assert_eq!(config.ignored_keys(), ["controller.quorum.voters"]);
}

#[test]
fn other_spellings_are_understood() {
    let config = config(
        "broker.id=0\nlog.dir=a, b,\nshard.cpus=4-6, 0,5\nhttp.listener=off\nconnections.max.idle.ms=-1
         listeners=in://[::1]:0,OUT://0.0.0.0:2\nlistener.security.protocol.map=IN:PLAINTEXT, out:plaintext",
    );
    assert_eq!((config.node_id, &config.log_dirs), (BrokerId(0), &vec!["a".into(), "b".into()]));
    assert_eq!(listeners(&config), ["IN [::1]:0 [::1]:0", "OUT 0.0.0.0:2 :2"]);
    assert_eq!(config.shard_cpus, CpuChoice::List(vec![4, 5, 6, 0]));
    assert_eq!((config.http_listener, config.connections_max_idle), (None, None));
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for (text, complaint) in [
        ("log.retention.hours=a week", "a week for configuration log.retention.hours: Not a number"),
        ("log.segment.bytes=5", "log.segment.bytes: Value must be at least 1048576"),
        ("node.id=1\nbroker.id=2", "broker.id: node.id is 1"),
        ("log.dirs=", "log.dirs: name at least one directory"),
        ("shard.count=0", "shard.count: Value must be at least 1"),
        ("shard.cpus=3-1", "shard.cpus: write a list"),
        ("shard.cpus=,", "shard.cpus: write a list"),
        ("shard.spin.us=-1", "shard.spin.us: Value must be at least 0"),
        ("log.io.mode=raw", "buffered, direct"),
        ("http.listener=9644", "http.listener: write host:port"),
        ("listeners=localhost:9092", "listeners: write NAME://host:port"),
        ("listeners=PLAINTEXT://:65536", "listeners: write NAME://host:port"),
        ("listeners=PLAINTEXT://:1,plaintext://:2", "PLAINTEXT appears twice"),
        ("listeners=X://:1", "add X:PLAINTEXT to listener.security.protocol.map"),
        ("listeners=SSL://:1", "listener SSL: "),
        ("listeners=SASL_PLAINTEXT://:1", "sasl.enabled.mechanisms"),
        ("listeners=X://:1\nlistener.security.protocol.map=X:TLS", "a protocol is PLAINTEXT, SSL"),
        ("ssl.provider=BC", "ssl.provider is a security setting that shardlog cannot honour"),
        ("principal.builder.class=Mine", "principal.builder.class: String must be one of"),
        ("listener.name.plaintext.principal.builder.class=Mine", "is a security setting"),
        ("listener.name.plaintext.super.users=User:a", "is a security setting"),
        ("listener.name.outer.ssl.client.auth=required", "is for none of listeners"),
        ("listener.name.plaintext.ssl.client.auth=always", "none, requested, required"),
        ("ssl.client.auth=required", "would protect nothing"),
        ("sasl.scram.first.user=a", "set both"),
        ("max.connections.per.ip.overrides=host:1", "a list of IP addresses"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:1", "cannot connect to a wildcard address"),
        ("advertised.listeners=X://h:1", "X is not in listeners"),
        ("inter.broker.listener.name=X", "give the name of one of listeners"),
        ("authorizer.class.name=Acl", "authorizer.class.name: shardlog runs no Java classes"),
        ("security.inter.broker.protocol=SSL", "give the name of one of listeners"),
        ("etcd.endpoints=h", "etcd.endpoints: write a list of http://host:port"),
        (
            "etcd.endpoints=https://h:1\netcd.ssl.keystore.location=absent",
            "etcd.ssl.keystore.location: absent",
        ),
        (
            "etcd.endpoints=https://g:1,h:1\netcd.ssl.truststore.location=ca",
            "http://h:1 in etcd.endpoints is not",
        ),
        ("etcd.endpoints=h:1\netcd.password=secret", "etcd.username and etcd.password go together"),
        ("etcd.endpoints=http://me:secret@h:2379", "etcd.endpoints has a login"),
        ("etcd.prefix=", "etcd.prefix: give the cluster's keys a place"),
        ("broker.session.timeout.ms=500", "at least 2000"),
        ("zookeeper.connect=h:2181", "zookeeper.connect describes a cluster"),
        ("controller.quorum.voters=1@a:1,2@b:1", "controller.quorum.voters describes a cluster"),
        ("process.roles=controller", "describes a KRaft controller"),
        ("group.max.session.timeout.ms=1", "no more than group.max.session.timeout.ms"),
    ] {
        let error = Config::new(settings(text)).unwrap_err().to_string();
        assert!(error.contains(complaint), "{text}: {error}");
    }
}

#[test]
fn a_refusal_never_shows_a_password() {
    let error = Config::new(settings("delegation.token.secret.key=hunter2")).unwrap_err().to_string();
    assert!(error.starts_with("delegation.token.secret.key is") && !error.contains("hunter2"), "{error}");
}

#[test]
fn security_settings_with_nothing_to_act_on_are_named() {
    let config = config(
        r#"listeners=PLAINTEXT://:1,SASL_PLAINTEXT://:2
           sasl.enabled.mechanisms=PLAIN
           listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_a="b";
           listener.name.plaintext.max.connections=5
           listener.name.plaintext.num.network.threads=5
           listener.name.plaintext.sasl.enabled.mechanisms=PLAIN
           ssl.keystore.location=none
           super.users=User:a"#,
    );
    let of_plaintext =
        ["num.network.threads", "sasl.enabled.mechanisms"].map(|it| format!("listener.name.plaintext.{it}"));
    assert_eq!(
        config.ignored_keys(),
        [&of_plaintext[0], &of_plaintext[1], "ssl.keystore.location", "super.users"]
    );
}

#[test]
fn no_value_that_the_table_allows_makes_reading_it_panic() {
    for key in shardlog_cluster::config::broker_keys() {
        for value in ["", "-2", "-1", "0", "32767", "2147483647", "9223372036854775807"] {
            if let Err(error) = Config::new(Settings::from([(key.key.name.into(), value.into())])) {
                assert!(!error.0.is_empty());
            }
        }
    }
}

#[test]
fn dynamic_settings_beat_the_file() {
    let config = config("log.cleaner.backoff.ms=1\nproducer.id.expiration.ms=1");
    let mut image = Image::default();
    image.broker_settings = Arc::new(
        [
            (None, settings("log.cleaner.backoff.ms=2\nproducer.id.expiration.ms=2")),
            (Some(BrokerId(1)), settings("log.cleaner.backoff.ms=3")),
            (Some(BrokerId(2)), settings("producer.id.expiration.ms=4")),
        ]
        .into(),
    );
    let in_force = config.in_force(&image);
    assert_eq!(
        (in_force.log_cleaner_backoff.as_millis(), in_force.producer_id_expiration.as_millis()),
        (3, 2)
    );
}

#[test]
fn a_dynamic_setting_is_in_force_beside_others_that_a_start_would_refuse() {
    let defaults = settings(
        "log.cleaner.backoff.ms=7\nzookeeper.connect=old:2181\nlog.cleaner.min.compaction.lag.ms=20",
    );
    let own = settings("log.cleaner.max.compaction.lag.ms=10");
    let (config, mut image) = (Config::default(), Image::default());
    image.broker_settings = Arc::new([(None, defaults), (Some(config.node_id), own)].into());
    assert_eq!(config.in_force(&image).log_cleaner_backoff, Duration::from_millis(7));
}
