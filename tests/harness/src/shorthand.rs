//! One-line round trips about one topic or partition, at the newest versions.

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{DeleteTopicsRequest, InitProducerIdRequest};

use crate::request::{self, EARLIEST, LATEST, TIMEOUT_MS};
use crate::{Batch, Connection, Record, Topic, error, records_in, text, wait_for, wait_until};

impl Connection {
    /// Creates a topic, which must succeed.
    #[track_caller]
    pub fn create_topic(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Topic {
        let request = request::create_topics(vec![request::creatable_topic(name, partitions, configs)]);
        let created = self.call(&request).topics.remove(0);
        assert_eq!(error(created.error_code), None, "{:?}", created.error_message);
        Topic { name: name.into(), id: created.topic_id }
    }

    /// Deletes a topic, which must succeed.
    #[track_caller]
    pub fn delete_topic(&mut self, name: &str) {
        let topic = DeleteTopicState::default().with_name(Some(text(name)));
        let request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic]);
        assert_eq!(error(self.call(&request).responses[0].error_code), None);
    }

    /// A topic's metadata, without creating it.
    #[track_caller]
    pub fn metadata(&mut self, name: &str) -> MetadataResponseTopic {
        self.call(&request::metadata(&[name]).with_allow_auto_topic_creation(false)).topics.remove(0)
    }

    /// Waits for a topic that someone else creates.
    #[track_caller]
    pub fn topic(&mut self, name: &str) -> Topic {
        wait_until(&format!("topic {name}"), || self.metadata(name).error_code == 0);
        Topic { name: name.into(), id: self.metadata(name).topic_id }
    }

    #[track_caller]
    pub fn produce(&mut self, topic: &Topic, partition: i32, batch: &Batch) -> PartitionProduceResponse {
        let mut reply = self.call(&request::produce(topic, [(partition, batch.encode())]));
        reply.responses[0].partition_responses.remove(0)
    }

    /// Produces, which must succeed, and returns the base offset.
    #[track_caller]
    pub fn append(&mut self, topic: &Topic, partition: i32, batch: &Batch) -> i64 {
        let reply = self.produce(topic, partition, batch);
        assert_eq!(error(reply.error_code), None, "{:?}", reply.error_message);
        reply.base_offset
    }

    /// One fetch that does not wait.
    #[track_caller]
    pub fn fetch(&mut self, topic: &Topic, partition: i32, offset: i64) -> PartitionData {
        self.call(&request::fetch(topic, [(partition, offset)])).responses[0].partitions.remove(0)
    }

    /// Every batch from the log's start to its high watermark.
    #[track_caller]
    pub fn read_batches(&mut self, topic: &Topic, partition: i32) -> Vec<Batch> {
        let mut offset = self.start_offset(topic, partition);
        let mut batches = Vec::new();
        loop {
            let reply = self.fetch(topic, partition, offset);
            assert_eq!(error(reply.error_code), None, "fetching offset {offset}");
            if offset >= reply.high_watermark {
                return batches;
            }
            batches.extend(Batch::decode_all(&reply.records.unwrap_or_default()));
            let next = batches.last().map_or(offset, Batch::end_offset);
            assert!(next > offset, "nothing came from offset {offset} of {}", reply.high_watermark);
            offset = next;
        }
    }

    /// The records of [`read_batches`](Self::read_batches).
    #[track_caller]
    pub fn read_records(&mut self, topic: &Topic, partition: i32) -> Vec<Record> {
        records_in(&self.read_batches(topic, partition))
    }

    /// The values of [`read_records`](Self::read_records), as text.
    #[track_caller]
    pub fn read_values(&mut self, topic: &Topic, partition: i32) -> Vec<String> {
        self.read_records(topic, partition).iter().map(Record::value_text).collect()
    }

    #[track_caller]
    pub fn list_offset(
        &mut self,
        topic: &Topic,
        partition: i32,
        timestamp: i64,
    ) -> ListOffsetsPartitionResponse {
        self.call(&request::list_offsets(topic, [(partition, timestamp)])).topics[0].partitions.remove(0)
    }

    #[track_caller]
    pub fn start_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        self.offset_at(topic, partition, EARLIEST)
    }

    #[track_caller]
    pub fn end_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        self.offset_at(topic, partition, LATEST)
    }

    /// The first offset whose record is at least as new as `timestamp`, or -1.
    #[track_caller]
    pub fn offset_at(&mut self, topic: &Topic, partition: i32, timestamp: i64) -> i64 {
        let reply = self.list_offset(topic, partition, timestamp);
        assert_eq!(error(reply.error_code), None);
        reply.offset
    }

    /// A new id for an idempotent producer, whose epoch is 0.
    #[track_caller]
    pub fn producer_id(&mut self) -> i64 {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let reply = wait_for("a producer id", || {
            Some(self.call(&request))
                .filter(|reply| !error(reply.error_code).is_some_and(|e| e.is_retriable()))
        });
        assert_eq!((error(reply.error_code), reply.producer_epoch), (None, 0));
        reply.producer_id.0
    }
}
