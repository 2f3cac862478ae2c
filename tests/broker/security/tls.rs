//! TLS listeners, and their certificates.

use std::io::Write;
use std::net::TcpStream;

use shardlog_harness::pki::{Authority, Identity};
use shardlog_harness::{Batch, request, run, wait_until};

use super::*;

fn stopped(authority: &Authority, broker: &Identity, more: &[(&str, &str)]) -> Guarded {
    let stores =
        [("ssl.keystore.location", &*broker.keystore), ("ssl.truststore.location", &authority.truststore())];
    Guarded::stopped("SSL", &[&stores, more].concat())
}

fn connect(it: &Guarded, authority: &Authority, client: Option<&Identity>) -> Option<Connection> {
    Connection::try_open(&it.address(), Some(authority.session(client)))
}

#[test]
fn records_of_every_size_come_back_whole_while_the_connection_moves_between_shards() {
    let authority = Authority::new("ca");
    let mut it = stopped(&authority, &authority.issue("broker"), &[("shard.count", "2")]);
    it.broker.launch();
    let mut client = connect(&it, &authority, None).unwrap();
    let topic = client.create_topic("t", 2, &[]);
    let batches = [1, 16_300, 16_400, 70_000, 131_000, 900_000].map(|len| Batch::of([vec![len as u8; len]]));

    // Whichever shard the connection began on, one of the partitions draws it away.
    for partition in 0..2 {
        let produce = |batch: &Batch| request::produce(&topic, [(partition, batch.encode())]);
        let (frames, pending): (Vec<_>, Vec<_>) =
            batches.iter().cycle().take(60).map(|it| client.frame(9, &produce(it))).unzip();
        client.send_bytes(&frames.concat());
        pending
            .into_iter()
            .for_each(|it| assert_eq!(client.receive(it).responses[0].partition_responses[0].error_code, 0));
    }
    let began = std::time::Instant::now();
    wait_until("the connection to move", || {
        let partition = began.elapsed().as_secs() as i32 / 3 % 2;
        (0..10).for_each(|_| _ = client.append(&topic, partition, &batches[0]));
        it.broker.metrics().sum("shardlog_shard_connections_moved_total", &[]) > 0.0
    });

    // More than the socket holds, so that the broker has to wait for room.
    let mut fetch = request::fetch(&topic, [(0, 0), (1, 0)]);
    fetch.topics[0].partitions.iter_mut().for_each(|partition| partition.partition_max_bytes = 12 << 20);
    let pending = client.send(&fetch);
    client.wait_for_first_byte();
    let (over_tls, plain) = (client.receive(pending), it.broker.connect().call(&fetch));
    for (got, expected) in over_tls.responses[0].partitions.iter().zip(&plain.responses[0].partitions) {
        let [got, expected] = [got, expected].map(|it| it.records.clone().unwrap());
        let len = got.len().min(expected.len());
        assert!(len >= 1 << 20 && got[..len] == expected[..len]);
    }
}

#[test]
fn a_client_certificate_names_the_user_and_a_bad_or_stalled_handshake_holds_nobody_up() {
    let (authority, other) = (Authority::new("ca"), Authority::new("other"));
    let rules = ("ssl.principal.mapping.rules", "RULE:^CN=(.*)$/$1/L");
    let mut it = stopped(
        &authority,
        &authority.issue("broker"),
        &[AUTHORIZER, rules, ("ssl.client.auth", "required")],
    );
    it.broker.launch();
    let mut stalled = Vec::from_iter((0..20).map(|_| TcpStream::connect(it.address()).unwrap()));
    stalled.iter_mut().for_each(|stream| stream.write_all(b"\x16\x03\x01\x02\x00\x01").unwrap());

    for client in [None, Some(other.issue("Ann")), Some(authority.issue_expired("Old"))] {
        assert!(connect(&it, &authority, client.as_ref()).is_none());
    }
    assert!(Connection::try_open(&it.address(), None).is_none());
    assert!(Connection::try_open(&it.broker.address(), Some(authority.session(None))).is_none());
    wait_until("each to be explained", || {
        let output = it.broker.output();
        output.matches("the TLS handshake failed").count() == 4
            && output.contains("TLS came where plain text was due")
    });

    let topic = it.broker.connect().create_topic("t", 1, &[]);
    it.create_acls([allow("ann", WRITE, TOPIC, "t")]);
    let codes = ["Ann", "Bob"].map(|name| {
        let mut client = connect(&it, &authority, Some(&authority.issue(name))).unwrap();
        client.produce(&topic, 0, &Batch::of(["v"])).error_code
    });
    assert_eq!(codes, [0, 29]);
}

#[test]
fn a_replaced_certificate_is_taken_up_and_a_broken_one_is_not() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let identity = old.issue("broker");
    let mut it = stopped(&old, &identity, &[]);
    it.broker.launch();
    let mut connected = connect(&it, &old, None).unwrap();

    std::fs::write(&identity.keystore, "half written").unwrap();
    wait_until("a complaint", || it.broker.output().contains("listener OUTER keeps its old certificates"));
    assert!(connect(&it, &old, None).is_some());

    std::fs::copy(new.issue("broker").keystore, &identity.keystore).unwrap();
    wait_until("the new certificate", || connect(&it, &new, None).is_some());
    connected.create_topic("t", 1, &[]);
}

#[test]
fn a_store_that_cannot_be_used_stops_the_start_with_its_name_and_a_remedy() {
    let authority = Authority::new("ca");
    let read = |path: &str| std::fs::read(path).unwrap();
    let (first, second) = (authority.issue("first"), authority.issue("second"));
    for (name, content, complaint) in [
        ("expired.pem", read(&authority.issue_expired("old").keystore), "expired"),
        ("mismatched.pem", [read(&first.key), read(&second.certificate)].concat(), "key"),
        ("store.jks", b"\xfe\xed\xfe\xed\0\0\0\x02\0\0\0\0".to_vec(), "keytool -importkeystore"),
        ("empty.pem", Vec::new(), "PEM"),
    ] {
        let keystore = authority.path(name);
        std::fs::write(&keystore, content).unwrap();
        let it = stopped(&authority, &first, &[("ssl.keystore.location", &keystore)]);
        let refused = run(&it.broker.command(), "");
        assert_eq!(
            (refused.status.code(), refused.stderr.lines().count()),
            (Some(1), 1),
            "{}",
            refused.stderr
        );
        assert!(
            ["listener OUTER", name, complaint].iter().all(|it| refused.stderr.contains(it)),
            "{}",
            refused.stderr
        );
    }
}
