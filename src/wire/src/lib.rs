//! Kafka's framing, guarded decoding, record batches and compression.
