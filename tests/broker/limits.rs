//! Past each limit of `docs/limits.md` comes a refusal that says why, from a broker whose memory is capped.

use shardlog_harness::ResponseError::{MessageTooLarge, PolicyViolation};
use shardlog_harness::messages::MetadataRequest;
use shardlog_harness::messages::metadata_request::MetadataRequestTopic;
use shardlog_harness::request::{self, creatable_topic, create_topics};
use shardlog_harness::{Batch, Broker, Codec, Connection, Record, error, text, wait_for, wait_until};

/// All that it may allocate, touched or not, and its threads' stacks. Past that it aborts.
const MEMORY_BYTES: u64 = 512 << 20;

fn capped(settings: &[(&str, &str)]) -> Broker {
    let mut broker = Broker::stopped();
    settings.iter().for_each(|(key, value)| _ = broker.set(key, value));
    broker.set("shard.count", 2).limit("data", MEMORY_BYTES).limit("nofile", 400).launch();
    broker
}

#[track_caller]
fn assert_hangs_up(broker: &Broker, frame: &[u8], reason: &str) {
    let mut connection = broker.connect();
    connection.send_bytes(frame);
    connection.assert_closed();
    wait_until(reason, || broker.output().contains(reason));
}

#[test]
fn a_request_that_is_too_long_ends_its_connection() {
    assert_hangs_up(&capped(&[]), &104_857_601u32.to_be_bytes(), "the limit is 104857600");
}

#[test]
fn a_request_of_too_many_fields_ends_its_connection() {
    let broker = capped(&[]);
    let topics = vec![MetadataRequestTopic::default().with_name(Some(text(""))); 500_001];
    let (frame, _) = broker.connect().frame(1, &MetadataRequest::default().with_topics(Some(topics)));
    assert_hangs_up(&broker, &frame, "more than 500000 fields");
}

#[test]
fn a_produce_request_of_too_many_partitions_ends_its_connection() {
    let broker = capped(&[]);
    let topic = broker.connect().create_topic("t", 1, &[]);
    let produce = request::produce(&topic, (0..100_000).map(|index| (index, Default::default())));
    assert_hangs_up(
        &broker,
        &broker.connect().frame(9, &produce).0,
        "more than 100000 topics and partitions",
    );
}

#[test]
fn a_batch_that_decompresses_to_too_much_is_refused_in_every_codec() {
    let broker = capped(&[]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("t", 1, &[("max.message.bytes", "10000000")]);
    let huge = vec![0; (100 << 20) + 1];
    for &codec in &Codec::ALL[1..] {
        let bomb = Batch::of(["x"]).compressed(codec).encode_around(&codec.compress(&huge));
        let reply = connection.call(&request::produce(&topic, [(0, bomb)]));
        let refused = &reply.responses[0].partition_responses[0];
        assert_eq!(error(refused.error_code), Some(MessageTooLarge), "{codec:?}");
        assert!(refused.error_message.as_ref().is_some_and(|why| why.contains("104857600")), "{refused:?}");
    }
    assert_eq!(connection.append(&topic, 0, &Batch::of(["x"])), 0);
}

#[test]
fn large_requests_that_would_not_fit_in_memory_together_take_turns() {
    let broker = capped(&[]);
    let topic = broker.connect().create_topic("t", 1, &[]);
    let produce = request::produce(&topic, [(0, Batch::new([Record::new(vec![0; 45 << 20])]).encode())]);
    let frame = broker.connect().frame(9, &produce).0;
    let small = request::produce(&topic, []);
    std::thread::scope(|scope| {
        for _ in 0..14 {
            scope.spawn(|| {
                let mut connection = broker.connect();
                // It has the correlation id of the one frame that all send.
                let pending = connection.frame(9, &small).1;
                connection.send_bytes(&frame);
                let code = connection.receive(pending).responses[0].partition_responses[0].error_code;
                assert_eq!(error(code), Some(MessageTooLarge));
            });
        }
        assert_eq!(broker.connect().append(&topic, 0, &Batch::of(["small"])), 0);
    });
}

#[test]
fn too_many_partitions_at_once_are_refused() {
    let broker = capped(&[]);
    for count in [10_001, i32::MAX] {
        let reply =
            broker.connect().call(&create_topics(vec![creatable_topic("t", count, &[])])).topics.remove(0);
        assert_eq!(error(reply.error_code), Some(PolicyViolation));
        assert!(reply.error_message.is_some_and(|why| why.contains("number of partitions")));
    }
}

#[test]
fn without_a_free_fetch_session_a_fetch_is_served_in_full() {
    let broker = capped(&[("max.incremental.fetch.session.cache.slots", "2")]);
    let topic = broker.connect().create_topic("t", 1, &[]);
    broker.connect().append(&topic, 0, &Batch::of(["x"]));
    let gets_session = |connection: &mut Connection| {
        let reply = connection.call(&request::fetch(&topic, [(0, 0)]).with_session_epoch(0));
        assert_eq!(Batch::decode_all(reply.responses[0].partitions[0].records.as_ref().unwrap()).len(), 1);
        reply.session_id != 0
    };
    let mut connections = [(); 3].map(|()| broker.connect());
    assert_eq!(connections.each_mut().map(gets_session), [true, true, false]);
    drop(connections);
    wait_until("a session to be free", || gets_session(&mut broker.connect()));
}

#[test]
fn connections_cannot_take_the_descriptors_that_logs_need() {
    let broker = capped(&[]);
    let mut first = broker.connect();
    let flood = Vec::from_iter((0..400).map_while(|_| Connection::try_open(&broker.address(), None)));
    assert!((50..100).contains(&flood.len()), "{} were let in", flood.len());
    wait_until("the reason", || broker.output().contains("too many connections for the limit on open files"));

    let topic = first.create_topic("t", 500, &[]);
    (0..500).for_each(|partition| assert_eq!(first.append(&topic, partition, &Batch::of(["x"])), 0));
    drop(flood);
    let mut later = wait_for("room", || Connection::try_open(&broker.address(), None));
    assert_eq!(later.read_values(&topic, 0), ["x"]);
}
