//! A load generator for any Kafka broker.
