//! Other people's clients and Kafka's tools against a broker that lets nobody in without a login.

mod keytool;
mod locked;
mod tools;

use std::process::Command;

use shardlog_harness::drivers::Client;
use shardlog_harness::{Record, now_ms, run, wait_until};

use keytool::Stores;
use locked::{Locked, java_login};

use crate::kafka_tools::try_tool;

/// Each way in, with its user. A user may touch only the topic of its own way, so a round trip shows
/// under which name the broker let the client in.
const WAYS: [(&str, &str); 5] = [
    ("SSL", "ann"),
    ("PLAIN", "bob"),
    ("SCRAM-SHA-256", "cat"),
    ("SCRAM-SHA-512", "dan"),
    ("OAUTHBEARER", "eve"),
];

/// `settings` gives the client's for a way in and a user.
fn round_trips(locked: &Locked, client: Client, settings: impl Fn(&str, &str) -> String) {
    let mut root = locked.connect_as_root();
    let mut files = Vec::new();
    for (number, (way, user)) in WAYS.into_iter().enumerate() {
        root.create_topic(&format!("way-{number}"), 1, &[]);
        locked.admit(user, way, &format!("way-{number}"));
        files.push(locked.write(user, &(locked.reach(way) + &settings(way, user))));
    }
    // The second spans several TLS records.
    let records = [Record::new("small"), Record { offset: 1, ..Record::new("0123456789".repeat(10_000)) }];
    let records = records.map(|record| record.at(now_ms()));
    let read = client.round_trips(&locked.broker.address(), "way-", &files, &records);
    assert!(read == WAYS.iter().flat_map(|_| records.clone()).map(|record| (0, record)).collect::<Vec<_>>());
    assert!(locked.provider.issued() > 0);
    assert!(!locked.broker.output().contains("-secret"));
}

fn round_trips_with_pem(client: Client) {
    let locked = Locked::start(&[]);
    round_trips(&locked, client, |way, user| {
        let own = locked.authority.issue(user);
        let login = match way {
            "SSL" => format!("ssl.certificate.location={}\nssl.key.location={}", own.certificate, own.key),
            "OAUTHBEARER" => format!(
                "sasl.oauthbearer.method=oidc\nsasl.oauthbearer.token.endpoint.url={}\n\
                 sasl.oauthbearer.client.id={user}\nsasl.oauthbearer.client.secret={user}-secret",
                locked.provider.token_url()
            ),
            _ => format!("sasl.username={user}\nsasl.password={user}-secret"),
        };
        format!("ssl.ca.location={}\n{login}\n", locked.authority.truststore())
    });
}

#[test]
fn librdkafka_gets_in_every_way() {
    round_trips_with_pem(Client::Librdkafka);
}

#[test]
fn franz_go_gets_in_every_way() {
    round_trips_with_pem(Client::FranzGo);
}

#[test]
fn java_gets_in_every_way_with_the_stores_of_keytool() {
    let stores = Stores::new();
    let (trusted, own) = (stores.truststore(), stores.keystore("ann", "EC"));
    let locked = Locked::start(&[
        ("ssl.keystore.location", &stores.keystore("broker", "RSA")),
        ("ssl.keystore.password", Stores::PASSWORD),
        ("ssl.truststore.location", &trusted),
        ("ssl.truststore.password", Stores::PASSWORD),
    ]);
    round_trips(&locked, Client::Java, |way, user| {
        let password = Stores::PASSWORD;
        let login = match way {
            "SSL" => format!("ssl.keystore.location={own}\nssl.keystore.password={password}\n"),
            "OAUTHBEARER" => format!(
                "sasl.jaas.config={OAUTH}.OAuthBearerLoginModule required;\n\
                 sasl.login.callback.handler.class={OAUTH}.OAuthBearerLoginCallbackHandler\n\
                 sasl.oauthbearer.token.endpoint.url={}\n\
                 sasl.oauthbearer.client.credentials.client.id={user}\n\
                 sasl.oauthbearer.client.credentials.client.secret={user}-secret\n",
                locked.provider.token_url()
            ),
            "SCRAM-SHA-256" => java_login(way, user) + "ssl.protocol=TLSv1.2\n",
            _ => java_login(way, user),
        };
        format!("ssl.truststore.location={trusted}\nssl.truststore.password={password}\n{login}")
    });
}

const OAUTH: &str = "org.apache.kafka.common.security.oauthbearer";

#[test]
fn a_jks_store_is_refused_with_a_command_that_converts_it() {
    let stores = Stores::new();
    let jks = stores.jks();
    let mut locked =
        Locked::stopped(&[("ssl.keystore.location", &jks), ("ssl.keystore.password", Stores::PASSWORD)]);
    let refused = run(&locked.broker.command(), "");
    assert_eq!(refused.status.code(), Some(1), "{refused:?}");
    let (_, advised) = refused.stderr.split_once("with: keytool ").expect(&refused.stderr);
    let passwords = ["-srcstorepass", Stores::PASSWORD, "-deststorepass", Stores::PASSWORD];
    run(Command::new("keytool").args(advised.split_whitespace()).args(passwords), "").success();
    locked.broker.set("ssl.keystore.location", jks + ".p12").launch();
}

#[test]
fn java_logs_in_again_on_an_open_connection() {
    let locked = Locked::start(&[("listener.name.secure.connections.max.reauth.ms", "500")]);
    let topic = locked.connect_as_root().create_topic("events", 1, &[]);
    locked.admit("cat", "SCRAM-SHA-256", "events");
    let file = locked.java_file("SCRAM-SHA-256", "cat");
    let args = "--topic events --num-records 150 --record-size 10 --throughput 50 --print-metrics";
    let mut runs = 0;
    // After a slow start the tool sends all that it owes at once, within one login.
    wait_until("a run that logs in again", || {
        let output =
            try_tool("ProducerPerformance", &format!("{args} --command-config {file}"), "").success();
        let total = |name: &str| -> f64 {
            let start = format!("producer-metrics:{name}-total:");
            let line = output.lines().find(|line| line.starts_with(&start));
            line.and_then(|line| line.rsplit(' ').next()?.parse().ok()).expect(&output)
        };
        assert_eq!([total("failed-reauthentication"), total("record-error")], [0.0; 2]);
        runs += 1;
        total("successful-reauthentication") >= 1.0
    });
    assert_eq!(locked.connect_as_root().end_offset(&topic, 0), 150 * runs);
}
