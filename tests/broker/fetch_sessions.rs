//! Incremental fetch sessions (KIP-227): after the first fetch, only changes travel.

use shardlog_harness::messages::fetch_request::ForgottenTopic;
use shardlog_harness::messages::{FetchRequest, FetchResponse};
use shardlog_harness::{Batch, Broker, Connection, ResponseError, Topic, error, request, text};

/// The first version with sessions, the last with topic names, and the newest.
const VERSIONS: [i16; 3] = [7, 12, 18];

struct Session {
    connection: Connection,
    topic: Topic,
    version: i16,
    id: i32,
    epoch: i32,
}

impl Session {
    /// A session over partitions 0 to 2 of a new topic of four.
    fn open(broker: &Broker, version: i16) -> Self {
        let mut connection = broker.connect();
        let topic = connection.create_topic(&format!("v{version}"), 4, &[]);
        (0..4).for_each(|partition| assert_eq!(connection.end_offset(&topic, partition), 0));
        let request = request::fetch(&topic, [(0, 0), (1, 0), (2, 0)]).with_session_epoch(0);
        let reply = connection.call_at(version, &request);
        assert_eq!(changes(&reply), [(0, 0), (1, 0), (2, 0)]);
        assert_ne!(reply.session_id, 0);
        Self { connection, topic, version, id: reply.session_id, epoch: 0 }
    }

    /// The session's next request, which moves or adds these partitions.
    fn next(&mut self, moved: &[(i32, i64)]) -> FetchRequest {
        self.epoch += 1;
        let mut request = request::fetch(&self.topic, moved.iter().copied());
        request.topics.retain(|topic| !topic.partitions.is_empty());
        request.with_session_id(self.id).with_session_epoch(self.epoch)
    }

    fn call(&mut self, request: &FetchRequest) -> FetchResponse {
        self.connection.call_at(self.version, request)
    }

    fn fetch(&mut self, moved: &[(i32, i64)]) -> Vec<(i32, usize)> {
        let request = self.next(moved);
        changes(&self.call(&request))
    }

    fn write(&mut self, partition: i32) {
        self.connection.append(&self.topic, partition, &Batch::of(["x"]));
    }
}

/// The partitions in a reply, each with its number of batches.
fn changes(reply: &FetchResponse) -> Vec<(i32, usize)> {
    assert_eq!(error(reply.error_code), None);
    let partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|p| (p.partition_index, Batch::decode_all(p.records.as_ref().unwrap()).len())).collect()
}

#[test]
fn a_session_returns_only_the_partitions_that_changed() {
    let broker = Broker::start();
    for version in VERSIONS {
        let mut session = Session::open(&broker, version);
        assert_eq!(session.fetch(&[]), []);
        session.write(1);
        session.write(3);
        assert_eq!(session.fetch(&[]), [(1, 1)]);
        assert_eq!(session.fetch(&[]), [(1, 1)], "the position moves only when the consumer says so");
        assert_eq!(session.fetch(&[(1, 1)]), []);
        assert_eq!(session.fetch(&[(3, 1)]), [(3, 0)], "a partition that was just added is always reported");
    }
}

#[test]
fn a_forgotten_partition_is_left_out() {
    let broker = Broker::start();
    for version in VERSIONS {
        let mut session = Session::open(&broker, version);
        session.write(0);
        session.write(2);
        let Topic { name, id } = &session.topic;
        let forgotten =
            ForgottenTopic::default().with_topic(text(name)).with_topic_id(*id).with_partitions(vec![0]);
        let request = session.next(&[]).with_forgotten_topics_data(vec![forgotten]);
        assert_eq!(changes(&session.call(&request)), [(2, 1)]);
        assert_eq!(session.fetch(&[(2, 1)]), []);
    }
}

#[test]
fn a_wrong_epoch_or_a_closed_session_is_an_error() {
    let broker = Broker::start();
    let mut session = Session::open(&broker, 12);
    let first = session.next(&[]);
    assert_eq!(error(session.call(&first).error_code), None);
    assert_eq!(error(session.call(&first).error_code), Some(ResponseError::InvalidFetchSessionEpoch));

    let second = session.next(&[]);
    assert_eq!(session.call(&second.clone().with_session_epoch(-1)).session_id, 0);
    assert_eq!(error(session.call(&second).error_code), Some(ResponseError::FetchSessionIdNotFound));
}

#[test]
fn no_partition_starves_under_a_small_max_bytes() {
    let broker = Broker::start();
    let mut session = Session::open(&broker, 18);
    (0..3).for_each(|partition| session.write(partition));
    let mut served = Vec::new();
    for _ in 0..6 {
        let request = session.next(&[]).with_max_bytes(1);
        served.extend(
            changes(&session.call(&request)).iter().filter(|(_, batches)| *batches > 0).map(|(p, _)| *p),
        );
    }
    assert_eq!(served, [0, 1, 2, 0, 1, 2]);
}

#[test]
fn an_empty_request_waits_on_all_of_the_sessions_partitions() {
    let broker = Broker::start();
    let mut session = Session::open(&broker, 18);
    let mut moved = Vec::new();
    for partition in 0..3 {
        let request = session.next(&moved).with_min_bytes(1).with_max_wait_ms(i32::MAX);
        let pending = session.connection.send_at(session.version, &request);
        session.connection.assert_waiting();
        broker.connect().append(&session.topic, partition, &Batch::of(["x"]));
        assert_eq!(changes(&session.connection.receive(pending)), [(partition, 1)]);
        moved = vec![(partition, 1)];
    }
}
