//! The broker: configuration, connections, request handlers and replicas.
