//! Cluster metadata, the controller and its store.
