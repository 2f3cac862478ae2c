//! What coordinators must know of the cluster.

use shardlog_wire::TopicId;

use crate::{Name, Timing};

/// The cluster's topics as they are now, and the settings that single groups have.
pub trait Topics {
    /// A topic's id, and its number of partitions.
    fn find(&self, name: &str) -> Option<(TopicId, i32)>;

    fn name_of(&self, id: TopicId) -> Option<Name>;

    fn names(&self) -> Box<dyn Iterator<Item = &Name> + '_>;

    /// Whether a client, named as in [`Beat::viewer`](crate::Beat::viewer), may know of a topic.
    fn is_visible(&self, _topic: &str, _viewer: &str) -> bool {
        true
    }

    /// Changes when a topic comes, goes or grows, or when who may know of it changes.
    fn version(&self) -> u64;

    fn timing_of(&self, _group: &str, usual: Timing) -> Timing {
        usual
    }

    fn id_of(&self, name: &str) -> Option<TopicId> {
        self.find(name).map(|(id, _)| id)
    }
}
