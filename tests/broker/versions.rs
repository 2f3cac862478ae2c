//! Each advertised version of the data path's APIs works, from those of Kafka 1.0 to today's.

use bytes::Buf;
use shardlog_harness::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, FetchRequest, InitProducerIdRequest, ListOffsetsRequest,
    MetadataRequest, ProduceRequest,
};
use shardlog_harness::protocol::Decodable;
use shardlog_harness::request::{self, EARLIEST, LATEST};
use shardlog_harness::{Batch, Broker, Codec, Record, ResponseError, error, records_in, text};

#[test]
fn the_versions_of_old_and_new_clients_are_advertised() {
    let broker = Broker::start();
    let connection = broker.connect();
    // librdkafka before 2.11.1 does not compress unless Produce starts at 0.
    for (api, oldest, newest) in [
        (ApiKey::Produce, 0, 13),
        (ApiKey::Fetch, 4, 18),
        (ApiKey::ListOffsets, 1, 10),
        (ApiKey::Metadata, 0, 13),
        (ApiKey::ApiVersions, 0, 4),
        (ApiKey::CreateTopics, 2, 7),
        (ApiKey::DeleteTopics, 1, 6),
        (ApiKey::InitProducerId, 0, 5),
        (ApiKey::DescribeCluster, 0, 2),
    ] {
        let advertised = &connection.advertised()[&(api as i16)];
        assert!(advertised.contains(&oldest) && advertised.contains(&newest), "{api:?} is {advertised:?}");
    }
}

#[test]
fn api_versions_lists_the_same_at_every_version() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("test"))
        .with_client_software_version(text("1"));
    let newest = connection.call(&request);
    for version in connection.versions::<ApiVersionsRequest>() {
        let reply = connection.call_at(version, &request);
        assert_eq!((reply.error_code, &reply.api_keys), (0, &newest.api_keys), "v{version}");
    }
}

#[test]
fn a_client_from_the_future_is_told_which_version_to_ask_in() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let (mut frame, _) = connection.frame(3, &ApiVersionsRequest::default());
    frame[6..8].copy_from_slice(&999_i16.to_be_bytes());
    connection.send_bytes(&frame);

    let mut reply = connection.receive_frame().unwrap();
    reply.advance(4);
    let reply = ApiVersionsResponse::decode(&mut reply, 0).unwrap();
    assert_eq!(error(reply.error_code), Some(ResponseError::UnsupportedVersion));
    assert!(
        reply.api_keys.iter().any(|api| api.api_key == ApiKey::ApiVersions as i16 && api.max_version >= 4)
    );
    assert_eq!(connection.call_at(0, &ApiVersionsRequest::default()).error_code, 0, "the connection is kept");
}

#[test]
fn what_any_version_produced_every_version_fetches() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 2, &[]);
    let mut sent = Vec::new();
    for version in connection.versions::<ProduceRequest>() {
        // The larger ones leave by sendfile, between the bytes of the reply.
        let value = format!("v{version}").repeat(version as usize * 500);
        let batches = [0, 1].map(|partition| (partition, Batch::of([&value]).encode()));
        let reply = connection.call_at(version, &request::produce(&topic, batches));
        let results = reply.responses[0].partition_responses.iter().map(|p| (p.error_code, p.base_offset));
        assert_eq!(results.collect::<Vec<_>>(), [(0, sent.len() as i64); 2], "v{version}");
        sent.push(value);
    }

    for version in connection.versions::<FetchRequest>() {
        let mut reply = connection.call_at(version, &request::fetch(&topic, [(0, 0), (1, 10)]));
        assert_eq!(reply.responses[0].partitions.len(), 2);
        for (partition, from) in reply.responses.remove(0).partitions.into_iter().zip([0, 10]) {
            let end = sent.len() as i64;
            assert_eq!(
                (partition.error_code, partition.high_watermark, partition.last_stable_offset),
                (0, end, end)
            );
            assert_eq!(partition.preferred_read_replica.0, -1);
            let records = records_in(&Batch::decode_all(&partition.records.unwrap()));
            assert!(records.iter().map(Record::value_text).eq(sent[from..].iter().cloned()), "v{version}");
        }
    }
}

#[test]
fn every_version_lists_offsets_and_metadata_and_hands_out_producer_ids() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 3, &[]);
    for partition in 0..3 {
        connection.append(&topic, partition, &Batch::new([10, 20, 30].map(|time| Record::new("x").at(time))));
    }
    for version in connection.versions::<ListOffsetsRequest>() {
        let reply = connection
            .call_at(version, &request::list_offsets(&topic, [(0, EARLIEST), (1, LATEST), (2, 15)]));
        let found = reply.topics[0]
            .partitions
            .iter()
            .map(|p| (p.partition_index, p.error_code, p.offset, p.timestamp));
        let mut found: Vec<_> = found.collect();
        found.sort();
        assert_eq!(found, [(0, 0, 0, -1), (1, 0, 3, -1), (2, 0, 1, 20)], "v{version}");
    }
    for version in connection.versions::<MetadataRequest>() {
        let reply = connection.call_at(version, &request::metadata(&["events"]));
        let leaders: Vec<_> =
            reply.topics[0].partitions.iter().map(|partition| partition.leader_id).collect();
        assert_eq!(leaders, [reply.brokers[0].node_id; 3], "v{version}");
        assert_eq!(reply.topics[0].topic_id == topic.id, version >= 10, "v{version}");
    }
    let mut ids = vec![connection.producer_id()];
    for version in connection.versions::<InitProducerIdRequest>() {
        let reply =
            connection.call_at(version, &InitProducerIdRequest::default().with_transactional_id(None));
        assert_eq!((reply.error_code, reply.producer_epoch), (0, 0), "v{version}");
        assert!(!ids.contains(&reply.producer_id.0));
        ids.push(reply.producer_id.0);
    }
}

#[test]
fn zstd_is_refused_from_versions_that_predate_it() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let topic = connection.create_topic("events", 1, &[]);
    let request = request::produce(&topic, [(0, Batch::of(["x"]).compressed(Codec::Zstd).encode())]);
    let mut outcome =
        |version| error(connection.call_at(version, &request).responses[0].partition_responses[0].error_code);
    assert_eq!(outcome(6), Some(ResponseError::UnsupportedCompressionType));
    assert_eq!(outcome(7), None);
}
