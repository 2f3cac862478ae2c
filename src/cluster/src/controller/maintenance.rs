//! Brokers in maintenance: they follow and stay in sync, but lead only what no other in-sync replica can.
//!
//! The list is a dynamic default of the brokers. So it outlives any broker and controller, can be changed while the
//! broker is down, and is a key like any other to a version that does not know it.

use shardlog_wire::{BrokerId, ErrorCode};

use super::draft::Draft;
use super::{Controller, Refusal};
use crate::config::{MAINTENANCE_KEY, split_list};
use crate::record::Key;
use crate::{Holder, Image, Settings};

impl Image {
    fn maintained(&self) -> impl Iterator<Item = BrokerId> {
        let list = self.dynamic_settings(None).get(MAINTENANCE_KEY).map_or("", String::as_str);
        split_list(list).filter_map(|id| id.parse().ok().map(BrokerId))
    }

    pub fn is_in_maintenance(&self, broker: BrokerId) -> bool {
        self.maintained().any(|id| id == broker)
    }
}

impl Draft<'_> {
    /// Who should take over, if the leader is in maintenance. It stays in the ISR, so nothing becomes less safe.
    pub fn relief(&self) -> Option<Holder> {
        let (image, new) = (self.rules.image, &self.new);
        new.leader.filter(|&leader| image.is_in_maintenance(leader))?;
        self.first_electable(&new.replicas, &new.isr).filter(|next| !image.is_in_maintenance(next.broker))
    }
}

/// Checks the list among the dynamic settings of `broker`, and drops it once it is empty.
pub(super) fn tidy(broker: Option<BrokerId>, settings: &mut Settings) -> Result<(), Refusal> {
    match settings.get(MAINTENANCE_KEY) {
        Some(list) if list.trim().is_empty() => _ = settings.remove(MAINTENANCE_KEY),
        Some(_) if broker.is_some() => {
            let why = format!(
                "{MAINTENANCE_KEY} is a default of all brokers. Change it with `shardlog cluster maintenance`."
            );
            return Err(Refusal::new(ErrorCode::InvalidRequest, why));
        }
        _ => {}
    }
    Ok(())
}

impl Controller<'_> {
    /// For a broker that leaves the cluster: the next to have its id starts afresh.
    pub(super) fn end_maintenance(&mut self, broker: BrokerId) {
        let image = &self.view.image;
        if image.is_in_maintenance(broker) {
            let others =
                Vec::from_iter(image.maintained().filter(|&id| id != broker).map(|id| id.to_string()));
            let mut settings = image.dynamic_settings(None).clone();
            settings.remove(MAINTENANCE_KEY);
            settings.extend((!others.is_empty()).then(|| (MAINTENANCE_KEY.to_owned(), others.join(","))));
            self.plan.put(Key::BrokerSettings(None), &settings);
        }
    }
}
