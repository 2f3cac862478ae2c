//! What a broker tells systemd.

use std::os::unix::net::UnixDatagram;

use shardlog_harness::{Broker, PATIENCE, Process};

#[test]
fn it_asks_for_time_to_recover_and_says_when_it_serves_and_when_it_stops() {
    let (broker, dir) = (Broker::stopped(), tempfile::tempdir().unwrap());
    let path = dir.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear_until = |last: &str| {
        let (mut heard, mut message) = (String::new(), [0; 256]);
        while !heard.contains(last) {
            let length = systemd.recv(&mut message).unwrap();
            heard += str::from_utf8(&message[..length]).unwrap();
        }
        heard
    };
    let mut process = Process::spawn(broker.command().env("NOTIFY_SOCKET", &path), "");
    assert!(hear_until("READY=1\n").contains("EXTEND_TIMEOUT_USEC="));
    assert_eq!(broker.http_get("/health/ready").status, 200);
    process.terminate().success();
    hear_until("STOPPING=1\n");
}
