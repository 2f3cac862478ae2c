//! A malformed frame closes its own connection, and harms no other.

use shardlog_harness::messages::{ApiKey, ApiVersionsRequest};
use shardlog_harness::{Batch, Broker, request};

/// A frame with a version 1 header and no client id.
fn frame(api: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let length = 10 + body.len() as u32;
    [&length.to_be_bytes()[..], &api.to_be_bytes(), &version.to_be_bytes(), &[0, 0, 0, 1, 0xff, 0xff], body]
        .concat()
}

#[test]
fn each_kind_of_malformed_frame_closes_its_connection_alone() {
    let broker = Broker::start();
    let mut bystander = broker.connect();
    let topic = bystander.create_topic("events", 1, &[]);
    let (metadata, produce) = (ApiKey::Metadata as i16, ApiKey::Produce as i16);
    let cases = [
        ("an empty frame", vec![0; 4]),
        ("a negative length", vec![0xff; 8]),
        ("a length over socket.request.max.bytes", (101_u32 << 20).to_be_bytes().to_vec()),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("half a header", vec![0, 0, 0, 3, 0, 3, 0]),
        ("an unknown API", frame(9_999, 0, &[])),
        ("a negative API", frame(-1, 0, &[])),
        ("an unknown version", frame(metadata, 999, &[0; 5])),
        ("a negative version", frame(metadata, -1, &[0; 4])),
        ("a version that Kafka 4 dropped", frame(produce, 2, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0])),
        ("no body", frame(produce, 3, &[])),
        ("an array of two billion", frame(metadata, 1, &[0x7f, 0xff, 0xff, 0xff])),
        ("a compact array of two billion", frame(metadata, 9, &[0, 0xff, 0xff, 0xff, 0xff, 0x07])),
        ("an endless varint", frame(metadata, 9, &[0xff; 20])),
        ("a string past the end", frame(metadata, 1, &[0, 0, 0, 1, 0x7f, 0xff, b'a'])),
    ];
    for (offset, (case, bytes)) in (0..).zip(cases) {
        let mut connection = broker.connect();
        connection.send_bytes(&bytes);
        assert_eq!(connection.receive_frame(), None, "{case}");
        assert_eq!(bystander.append(&topic, 0, &Batch::of([case])), offset);
    }
}

#[test]
fn a_frame_may_arrive_a_byte_at_a_time_and_stalls_no_one_meanwhile() {
    let broker = Broker::start_with(&[("shard.count", "1")]);
    let (mut slow, mut other) = (broker.connect(), broker.connect());
    let topic = other.create_topic("events", 1, &[]);
    let (frame, pending) = slow.frame(9, &request::produce(&topic, [(0, Batch::of(["slow"]).encode())]));
    for (sent, byte) in (0..).zip(&frame) {
        assert_eq!(other.append(&topic, 0, &Batch::of(["other"])), sent);
        slow.send_bytes(&[*byte]);
    }
    assert_eq!(slow.receive(pending).responses[0].partition_responses[0].base_offset, frame.len() as i64);
}

#[test]
fn frames_that_are_announced_but_never_sent_starve_no_one() {
    let broker = Broker::start();
    let topic = broker.connect().create_topic("events", 1, &[]);
    let mut idlers: Vec<_> = (0..50).map(|_| broker.connect()).collect();
    for idler in &mut idlers {
        idler.send_bytes(&[&(100_u32 << 20).to_be_bytes()[..], &[0, 0, 0, 9]].concat());
    }
    let mut connection = broker.connect();
    assert_eq!(connection.append(&topic, 0, &Batch::of(["small"])), 0);
    assert_eq!(connection.append(&topic, 0, &Batch::of([vec![0; 1_000_000]])), 1);
}

#[test]
fn half_a_produce_request_stores_nothing() {
    let broker = Broker::start();
    let (mut quitter, mut connection) = (broker.connect(), broker.connect());
    let topic = connection.create_topic("events", 1, &[]);
    let (frame, _) = quitter.frame(9, &request::produce(&topic, [(0, Batch::of(["half"]).encode())]));
    quitter.send_bytes(&frame[..frame.len() - 1]);
    drop(quitter);
    connection.append(&topic, 0, &Batch::of(["whole"]));
    assert_eq!(connection.read_values(&topic, 0), ["whole"]);
}

#[test]
fn randomly_damaged_requests_never_stop_the_broker() {
    let mut broker = Broker::start_with(&[("auto.create.topics.enable", "false")]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 2, &[]);
    let produce = request::produce(&topic, [0, 1].map(|partition| (partition, Batch::of(["x"]).encode())));
    let fetch = request::fetch(&topic, [(0, 0), (1, 0)]).with_session_epoch(0);
    let list_offsets = request::list_offsets(&topic, [(0, 5), (1, request::MAX_TIMESTAMP)]);
    let mut frames = Vec::new();
    frames.extend([3, 9, 13].map(|version| connection.frame(version, &produce).0));
    frames.extend([7, 12, 18].map(|version| connection.frame(version, &fetch).0));
    frames.extend([1, 10].map(|version| connection.frame(version, &list_offsets).0));
    frames.extend([1, 13].map(|version| connection.frame(version, &request::metadata(&["events"])).0));

    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..3_000 {
        let mut frame = rng.choice(&frames).unwrap().clone();
        // Past the length and the API key; a run of one byte makes extreme numbers.
        let at = rng.usize(6..frame.len());
        let (byte, run) = (rng.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap(), rng.choice([1, 1, 4, 8]).unwrap());
        frame.iter_mut().skip(at).take(run).for_each(|damaged| *damaged = byte);
        // The damage may ask for no reply or for a long wait, so nothing waits for one.
        broker.connect().send_bytes(&frame);
    }
    assert_eq!(connection.call_at(0, &ApiVersionsRequest::default()).error_code, 0);
    assert!(connection.read_values(&topic, 0).iter().all(|value| value == "x"));
    broker.stop();
}
