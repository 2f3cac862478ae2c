//! What a pass must know of transactions: which batches were aborted, and which markers still end something.

use foldhash::{HashMap, HashSet};
use shardlog_wire::batch::BatchHeader;
use shardlog_wire::{Offset, ProducerId};

use crate::transactions::Aborts;
use crate::{Error, Wait};

/// How much of the log one lookup covers.
const WINDOW_BYTES: usize = 1 << 20;

/// Follows a walk through the log, in order.
pub(super) struct Outcomes {
    aborts: Aborts,
    /// For the offsets in `covered`: each producer's aborted transactions, as their first and last offsets, in order.
    window: HashMap<ProducerId, Vec<(Offset, Offset)>>,
    covered: std::ops::Range<Offset>,
    /// The producers that have a batch left since their last markers.
    pub unfinished: HashSet<ProducerId>,
    pub keeps_markers: bool,
}

impl Outcomes {
    pub fn new(aborts: Aborts) -> Self {
        Self {
            aborts,
            window: HashMap::default(),
            covered: Offset(0)..Offset(0),
            unfinished: HashSet::default(),
            keeps_markers: false,
        }
    }

    /// For a batch of records. Blocks.
    pub fn is_aborted(&mut self, header: &BatchHeader) -> Result<bool, Error> {
        let (Some(producer), offset) = (header.producer(), header.base_offset) else { return Ok(false) };
        if !header.is_transactional() {
            return Ok(false);
        }
        if !self.covered.contains(&offset) {
            let (found, until) = self.aborts.find(offset, WINDOW_BYTES, Wait::Yes)?;
            (self.window, self.covered) = (HashMap::default(), offset..until);
            found
                .iter()
                .for_each(|it| self.window.entry(it.producer).or_default().push((it.first, it.marker)));
        }
        let spans = self.window.get(&producer.id).map_or(&[][..], Vec::as_slice);
        Ok(spans
            .get(spans.partition_point(|&(_, marker)| marker < offset))
            .is_some_and(|&(first, _)| first <= offset))
    }
}
