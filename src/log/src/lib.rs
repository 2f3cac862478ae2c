//! Segments, indexes, producer state and recovery.
