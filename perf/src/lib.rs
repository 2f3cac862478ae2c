//! Micro-benchmarks, and the comparison with Apache Kafka.
