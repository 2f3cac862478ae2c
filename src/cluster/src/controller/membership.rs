//! Taking office.

use super::Controller;
use super::plan::Write;
use crate::record::{Key, Registration};
use crate::store::Lease;

impl Controller<'_> {
    /// Registers this broker and makes it the controller, of a cluster named `new_cluster_id` if there is
    /// none yet. The plan's guards make it fail if there is a controller by then.
    pub fn take_office(&mut self, registration: &Registration, lease: Lease, new_cluster_id: &str) {
        let me = self.policy.node_id;
        let is_new = self.view.image.cluster_id.is_empty();
        let writes = [
            Write::put(Key::Broker(me), registration, Some(lease)),
            Write::put(Key::Controller, &me, Some(lease)),
        ];
        self.plan.together(
            writes.into_iter().chain(is_new.then(|| Write::put(Key::Cluster, &new_cluster_id, None))),
        );
    }
}
