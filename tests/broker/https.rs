//! TLS on the HTTP listener.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use shardlog_harness::pki::Authority;
use shardlog_harness::{Broker, Finished, run, shardlog, wait_until};

fn list_shards(broker: &Broker, properties: &str) -> Finished {
    let file = broker.dir().join("client.properties");
    fs::write(&file, properties).unwrap();
    let url = format!("https://{}", broker.http_address());
    run(shardlog().args(["shards", "list", "--http", &url, "--command-config"]).arg(file), "")
}

fn trusting(authority: &Authority) -> String {
    format!("ssl.truststore.location={}\n", authority.truststore())
}

fn launch(broker: &mut Broker) {
    broker.spawn();
    let line = format!("console   https://{}/\n", broker.http_address());
    wait_until("the start-up lines", || broker.output().contains(&line));
}

#[test]
fn https_is_served_past_stalled_handshakes_with_the_latest_good_certificate() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let (mut broker, keystore) = (Broker::stopped(), old.issue("broker").keystore);
    launch(broker.set("http.ssl.keystore.location", &keystore));

    let mut stalled = Vec::from_iter((0..40).map(|_| TcpStream::connect(broker.http_address()).unwrap()));
    stalled.iter_mut().for_each(|stream| _ = stream.write(&[22, 3, 1]));
    list_shards(&broker, &trusting(&old)).success();
    assert!(!list_shards(&broker, &trusting(&new)).status.success());
    let (mut plain, mut reply) = (TcpStream::connect(broker.http_address()).unwrap(), Vec::new());
    plain.write_all(b"GET /health/live HTTP/1.0\r\n\r\n").unwrap();
    _ = plain.read_to_end(&mut reply);
    assert!(!reply.starts_with(b"HTTP"));

    fs::write(&keystore, "half a file").unwrap();
    wait_until("a complaint", || {
        broker.output().contains("keeps its old certificates: http.ssl.keystore.location")
    });
    list_shards(&broker, &trusting(&old)).success();
    fs::copy(new.issue("broker").keystore, &keystore).unwrap();
    wait_until("the new certificate", || list_shards(&broker, &trusting(&new)).status.success());
}

#[test]
fn client_certificates_can_be_demanded() {
    let (authority, mut broker) = (Authority::new("ca"), Broker::stopped());
    broker.set("http.ssl.keystore.location", authority.issue("broker").keystore);
    launch(
        broker
            .set("http.ssl.client.auth", "required")
            .set("http.ssl.truststore.location", authority.truststore()),
    );
    assert!(!list_shards(&broker, &trusting(&authority)).status.success());
    let identity = format!("ssl.keystore.location={}", authority.issue("ann").keystore);
    list_shards(&broker, &(trusting(&authority) + &identity)).success();
}

#[test]
fn a_setting_that_cannot_be_honoured_fails_a_start_and_a_check() {
    for (line, named) in [
        ("http.ssl.keystore.location=absent.pem", "http.ssl.keystore.location"),
        ("http.ssl.keystore.password=s3cret", "set http.ssl.keystore.location"),
        ("http.ssl.keystore.locaton=s3cret", "http.ssl.keystore.locaton is a security setting"),
    ] {
        let mut broker = Broker::stopped();
        broker.set_file(line);
        let check = run(shardlog().args(["config", "check"]).arg(broker.dir().join("server.properties")), "");
        for Finished { status, stdout, stderr } in [run(&broker.command(), ""), check] {
            let said = stdout + &stderr;
            assert!(!status.success() && said.contains(named) && !said.contains("s3cret"), "{line}: {said}");
        }
    }
}
