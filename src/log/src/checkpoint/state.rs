//! What a checkpoint holds, and the format of its file.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use shardlog_wire::{LeaderEpoch, Offset, ProducerId};

use crate::compaction::Progress;
use crate::epochs::Epochs;
use crate::producers::ProducerState;
use crate::segment::Summary;
use crate::transactions::{TransactionSummary, Transactions};
use crate::{Directory, Error, Mark};

pub(crate) const FILE: &str = "shardlog.checkpoint";
/// The file is this, a version byte, the [`State`] in postcard's encoding, and a CRC-32C of all those.
const MAGIC: &[u8] = b"SLCP";
/// Any change to [`State`] or a type in it needs a new version, and a reader for the old.
const VERSION: u8 = 1;
/// The same, with an [`Appendix`] after the state. Only a log that has met transactions is stored so.
const VERSION_WITH_TRANSACTIONS: u8 = 2;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub start: Offset,
    pub committed: Mark,
    pub segments: Vec<Summary>,
    pub epochs: Epochs,
    pub producers: Vec<(ProducerId, ProducerState)>,
    pub compaction: Progress,
    #[serde(skip)]
    pub transactions: Transactions,
}

/// The fields that [`State`] and its parts leave out. The lists are in the order of its own.
#[derive(Serialize, Deserialize)]
struct Appendix {
    transactions: Transactions,
    segments: Vec<TransactionSummary>,
    coordinator_epochs: Vec<Option<LeaderEpoch>>,
}

impl State {
    fn appendix(&self) -> Option<Appendix> {
        let has_met_any = self.transactions != Transactions::default()
            || self.segments.iter().any(|summary| summary.transactions.since.is_some());
        has_met_any.then(|| Appendix {
            transactions: self.transactions.clone(),
            segments: self.segments.iter().map(|summary| summary.transactions).collect(),
            coordinator_epochs: self.producers.iter().map(|(_, state)| state.coordinator_epoch).collect(),
        })
    }

    fn decode(encoded: &[u8], version: u8) -> postcard::Result<Self> {
        let (mut state, rest): (Self, _) = postcard::take_from_bytes(encoded)?;
        if version == VERSION_WITH_TRANSACTIONS {
            let Appendix { transactions, segments, coordinator_epochs } = postcard::from_bytes(rest)?;
            state.transactions = transactions;
            state.segments.iter_mut().zip(segments).for_each(|(summary, it)| summary.transactions = it);
            for ((_, producer), epoch) in state.producers.iter_mut().zip(coordinator_epochs) {
                producer.coordinator_epoch = epoch;
            }
        }
        Ok(state)
    }

    /// Blocks.
    pub fn read(directory: &Directory) -> Result<Option<Self>, Error> {
        let path = directory.path().join(FILE);
        let Some(bytes) = directory.storage.read(&path)? else { return Ok(None) };
        Self::parse(&bytes, path).map(Some)
    }

    pub fn parse(bytes: &[u8], path: PathBuf) -> Result<Self, Error> {
        let checked =
            bytes.split_last_chunk().filter(|(rest, crc)| crc32c::crc32c(rest) == u32::from_be_bytes(**crc));
        let fault = match checked.and_then(|(rest, _)| rest.strip_prefix(MAGIC)?.split_first()) {
            Some((&version @ (VERSION | VERSION_WITH_TRANSACTIONS), encoded)) => {
                match Self::decode(encoded, version) {
                    Ok(state) => return Ok(state),
                    Err(error) => error.to_string(),
                }
            }
            Some((&version, _)) => return Err(Error::NewerFormat { path, version }),
            None => "it does not match its CRC".to_owned(),
        };
        Err(Error::damaged(path, 0, fault))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let encoded = match self.appendix() {
            None => postcard::to_extend(self, [MAGIC, &[VERSION]].concat()),
            Some(it) => postcard::to_extend(&(self, it), [MAGIC, &[VERSION_WITH_TRANSACTIONS]].concat()),
        };
        let mut bytes = encoded.expect("it is plain data");
        bytes.extend_from_slice(&crc32c::crc32c(&bytes).to_be_bytes());
        bytes
    }
}
