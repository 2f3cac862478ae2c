//! The control batch that ends a transaction in one partition.

use super::{Accepted, Batch, BatchBuilder, BatchHeader, HEADER_BYTES, Producer, Records};
use crate::{LeaderEpoch, ProducerId};

/// No marker is smaller.
pub const MARKER_BYTES: usize = 78;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer: ProducerId,
    pub epoch: i16,
    pub commits: bool,
    /// Of the coordinator's own partition. An administrator may have none.
    pub coordinator_epoch: LeaderEpoch,
}

impl Marker {
    /// The whole batch, with base offset 0.
    pub fn encode(&self, timestamp: i64) -> Vec<u8> {
        let (key, mut value) = ([0, 0, 0, self.commits.into()], [0; 6]);
        value[2..].copy_from_slice(&self.coordinator_epoch.0.to_be_bytes());
        let mut builder = BatchBuilder::default();
        builder.push(timestamp, Some(&key), Some(&value), &[]);
        builder.set_transactional(true);
        let producer = Producer { id: self.producer, epoch: self.epoch, base_sequence: -1 };
        builder.finish(crate::Compression::None, Some(producer))
    }

    pub fn to_batch(&self, timestamp: i64) -> Accepted {
        let bytes = bytes::Bytes::from(self.encode(timestamp));
        let header = Batch::parse(&bytes).ok().flatten().expect("it was just built").header;
        Accepted { header, body: bytes.slice(HEADER_BYTES..) }
    }

    /// `None` for any other batch, and for a marker that compaction has emptied.
    #[inline]
    pub fn read(header: &BatchHeader, body: &[u8]) -> Option<Self> {
        let Producer { id: producer, epoch, .. } = header.producer().filter(|_| header.is_control())?;
        let record = Records::new(header, body).next()?.ok()?;
        let commits = match record.key?.get(2..4)? {
            [0, 0] => false,
            [0, 1] => true,
            _ => return None,
        };
        let coordinator_epoch = LeaderEpoch(i32::from_be_bytes(*record.value?.get(2..)?.first_chunk()?));
        Some(Self { producer, epoch, commits, coordinator_epoch })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_reads_back_and_has_kafkas_size() {
        for commits in [false, true] {
            let marker =
                Marker { producer: ProducerId(7), epoch: 3, commits, coordinator_epoch: LeaderEpoch(9) };
            let Accepted { header, body } = marker.to_batch(1000);
            assert_eq!(Marker::read(&header, &body), Some(marker));
            assert!(header.is_transactional() && header.size() == MARKER_BYTES);
        }
    }
}
