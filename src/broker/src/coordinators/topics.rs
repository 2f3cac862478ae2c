//! The metadata, as the coordinators ask for it.

use std::time::Duration;

use shardlog_coordinator::{Name, Timing, Topics};
use shardlog_wire::TopicId;

use crate::plane::View;

impl Topics for View {
    fn find(&self, name: &str) -> Option<(TopicId, i32)> {
        self.route(name).map(|route| (route.topic.id, route.topic.partitions.len() as i32))
    }

    fn name_of(&self, id: TopicId) -> Option<Name> {
        self.route_by_id(id).map(|route| route.topic.name.clone())
    }

    fn names(&self) -> Box<dyn Iterator<Item = &Name> + '_> {
        Box::new(self.routes().map(|route| &route.topic.name))
    }

    fn is_visible(&self, topic: &str, viewer: &str) -> bool {
        self.shows(topic, viewer)
    }

    fn version(&self) -> u64 {
        self.topics_version
    }

    fn timing_of(&self, group: &str, usual: Timing) -> Timing {
        let Some(settings) = self.image.group_settings(group) else { return usual };
        let millis = |key| settings.get(key).and_then(|text| text.parse().ok()).map(Duration::from_millis);
        Timing {
            heartbeat_interval: millis("consumer.heartbeat.interval.ms").unwrap_or(usual.heartbeat_interval),
            session_timeout: millis("consumer.session.timeout.ms").unwrap_or(usual.session_timeout),
        }
    }
}
