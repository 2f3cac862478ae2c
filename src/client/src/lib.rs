//! A client for shardlog and Apache Kafka.
