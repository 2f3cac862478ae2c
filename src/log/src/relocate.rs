//! Going on in a copy of the log's directory.

use std::sync::Arc;

use crate::segment::SegmentFiles;
use crate::{Directory, Log};

impl Log {
    /// Has the next [`write`](Self::write) start a new segment, so that little changes while a copy is finished.
    pub fn seal(&mut self) {
        self.request_roll();
    }

    /// `copy` must hold the same files, durably, and no job may be writing to the log's own. Returns what holds the
    /// old files open, which may block when it is dropped.
    pub fn relocate(&mut self, copy: Arc<Directory>) -> impl Send + use<> {
        let mut old = std::mem::take(&mut self.dropped);
        self.dropped = old.iter().map(|files| SegmentFiles::new(&copy, files.base)).collect();
        for segment in &mut self.segments {
            old.push(segment.files.clone());
            *segment = segment.with_files(SegmentFiles::new(&copy, segment.summary.base));
        }
        self.directory = copy;
        (self.opened.take(), old)
    }
}
