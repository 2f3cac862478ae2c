//! etcd over TLS, with a client certificate or a password.

use std::time::Duration;

use shardlog_harness::pki::Authority;
use shardlog_harness::{Batch, Broker, Cluster, Etcd, wait_for_eq, wait_to_see};

use crate::membership::{assert_refused, metric};
use crate::migration::migrate;

const TRUSTSTORE: &str = "etcd.ssl.truststore.location";
const KEYSTORE: &str = "etcd.ssl.keystore.location";

#[track_caller]
fn wait_to_be_told(broker: &Broker, words: &str) {
    wait_to_see(words, || broker.output(), |output| output.contains(words));
}

/// Requires that the broker stays out of etcd, and says why.
#[track_caller]
fn assert_kept_out(broker: &mut Broker, words: &str) {
    broker.spawn();
    wait_to_be_told(broker, words);
    assert_eq!(broker.http_get("/health/ready").status, 503);
    broker.kill();
}

#[test]
fn a_client_certificate_gets_in_and_is_read_again_for_a_new_connection() {
    let (authority, other) = (Authority::new("etcd's"), Authority::new("another"));
    let mut etcd = Etcd::start_with_tls(&authority, &["--client-cert-auth", "--bcrypt-cost=4"]);
    etcd.add_user("brokers", "/shardlog");
    etcd.require_logins();
    let mut cluster = Cluster::stopped_on(etcd, 1, &[("etcd.compaction.interval.ms", "50")]);
    let broker = &mut cluster[1];

    let expired = authority.issue_expired("brokers").keystore;
    broker.set(TRUSTSTORE, other.truststore()).set(KEYSTORE, &expired);
    assert_refused(broker, &[KEYSTORE, &expired, "expired", "renew"]);
    assert_kept_out(broker.unset(KEYSTORE), "add its issuer to etcd.ssl.truststore.location");
    assert_kept_out(broker.set(TRUSTSTORE, authority.truststore()), "check that etcd.ssl.keystore.location");

    let keystore = authority.issue("nobody").keystore;
    broker.set(KEYSTORE, &keystore).spawn();
    wait_to_be_told(broker, "readwrite on etcd.prefix");
    std::fs::rename(authority.issue("brokers").keystore, &keystore).unwrap();
    broker.wait_until_ready();
    cluster.create_topic("events", 1, 1, &[]);
    assert!(cluster.etcd.contents().keys().any(|key| key.starts_with("/shardlog/")));
    wait_to_be_told(&cluster[1], "--auto-compaction-retention");
}

#[test]
fn a_password_outlasts_its_tokens_and_serves_a_migration() {
    let authority = Authority::new("etcd's");
    let etcd = Etcd::start_with_tls(&authority, &["--auth-token-ttl=1", "--bcrypt-cost=4"]);
    let (endpoints, truststore) = (etcd.endpoints(), authority.truststore());
    etcd.add_user("brokers", "/shardlog");
    let mut cluster = Cluster::stopped_on(etcd, 1, &[]);
    cluster[1].unset("etcd.endpoints").launch();
    let topic = cluster.create_topic("events", 1, 1, &[]);
    cluster.append(&topic, 0, &Batch::of(["kept"]));
    cluster[1].stop();

    cluster.etcd.require_logins();
    cluster[1].set("etcd.endpoints", endpoints).set(TRUSTSTORE, truststore);
    assert!(migrate(&cluster).stderr.contains("set etcd.username and etcd.password"));
    cluster[1].set("etcd.username", "brokers").set("etcd.password", "wrong-secret");
    let refused = migrate(&cluster).stderr;
    assert!(refused.contains("correct etcd.username") && !refused.contains("-secret"), "{refused}");
    cluster[1].set("etcd.password", "brokers-secret");
    migrate(&cluster).success();
    cluster.launch();

    // Asking whether a token has expired would keep it alive. etcd looks once a second.
    std::thread::sleep(Duration::from_millis(2500));
    cluster.create_topic("after-expiry", 1, 1, &[]);
    cluster.etcd.kill();
    wait_for_eq("store_reachable", || metric(&cluster[1], "store_reachable"), 0.0);
    cluster.etcd.launch();
    wait_for_eq("store_reachable", || metric(&cluster[1], "store_reachable"), 1.0);
    cluster.create_topic("after-restart", 1, 1, &[]);
    assert_eq!(cluster.read_values(&topic, 0), ["kept"]);
    assert!(!cluster[1].output().contains("-secret"));
}

#[test]
fn a_broker_that_has_the_password_goes_on_when_etcd_starts_to_ask_for_it() {
    let etcd = Etcd::start();
    etcd.add_user("brokers", "/shardlog");
    let login = [("etcd.username", "brokers"), ("etcd.password", "brokers-secret")];
    let mut cluster = Cluster::stopped_on(etcd, 1, &login);
    cluster.launch();
    wait_to_be_told(&cluster[1], "etcd lets anyone in");
    cluster.etcd.require_logins();
    cluster.create_topic("events", 1, 1, &[]);
}
