//! What coordinators must know of the cluster.

use shardlog_wire::TopicId;

use crate::{Name, Timing};

/// The cluster's topics as they are now, and the settings that single groups have.
pub trait Topics {
    /// A topic's id, and its number of partitions.
    fn find(&self, name: &str) -> Option<(TopicId, i32)>;

    fn name_of(&self, id: TopicId) -> Option<Name>;

    fn names(&self) -> Box<dyn Iterator<Item = &Name> + '_>;

    /// Changes when a topic comes, goes or grows.
    fn version(&self) -> u64;

    fn timing_of(&self, _group: &str, usual: Timing) -> Timing {
        usual
    }

    fn id_of(&self, name: &str) -> Option<TopicId> {
        self.find(name).map(|(id, _)| id)
    }
}
