//! What the broker shows of itself: its phase, and its metrics.

use std::sync::{Arc, Mutex, MutexGuard};

use prometheus_client::registry::Registry;
use shardlog_cluster::{ControllerHandle, Image};

use crate::locked;
use crate::metrics::cluster::Changes;
use crate::metrics::{self, Gatherer};
use crate::plane::DataPlane;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Logs are being opened and recovered.
    #[default]
    Starting,
    Ready,
    /// The cluster has given this broker's partitions to others.
    Fenced,
    Stopping,
}

#[derive(Clone, Default)]
struct State {
    phase: Phase,
    image: Arc<Image>,
    plane: Option<Arc<DataPlane>>,
    controller: Option<ControllerHandle>,
    changes: Changes,
}

pub struct Monitor {
    started_ms: i64,
    state: Mutex<State>,
    gatherer: Gatherer,
}

impl Default for Monitor {
    fn default() -> Monitor {
        Monitor {
            started_ms: shardlog_wire::now_ms(),
            state: Mutex::default(),
            gatherer: Gatherer::default(),
        }
    }
}

impl Monitor {
    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.state)
    }

    pub fn phase(&self) -> Phase {
        match &*self.state() {
            State { phase: Phase::Ready, controller: Some(it), .. } if it.health().is_fenced => Phase::Fenced,
            state => state.phase,
        }
    }

    pub fn set_ready(&self, plane: Arc<DataPlane>, controller: ControllerHandle) {
        let mut state = self.state();
        (state.plane, state.controller) = (Some(plane), Some(controller));
        if state.phase == Phase::Starting {
            state.phase = Phase::Ready;
        }
    }

    pub fn set_stopping(&self) {
        self.state().phase = Phase::Stopping;
    }

    pub fn set_image(&self, image: Arc<Image>) {
        let state = &mut *self.state();
        if let Some(plane) = &state.plane {
            state.changes.count(&state.image, &image, plane.resources().config.node_id);
        }
        state.image = image;
    }

    pub(crate) fn image(&self) -> Arc<Image> {
        self.state().image.clone()
    }

    pub(crate) fn health(&self) -> shardlog_cluster::Health {
        self.state().controller.as_ref().map(ControllerHandle::health).unwrap_or_default()
    }

    /// `None` until the broker is ready.
    pub(crate) fn plane(&self) -> Option<Arc<DataPlane>> {
        self.state().plane.clone()
    }

    pub async fn scrape(&self) -> Registry {
        let is_ready = crate::readiness::obstacle(self).is_none();
        let State { image, plane, controller, changes, .. } = self.state().clone();
        let mut registry = Registry::default();
        metrics::process::add(registry.sub_registry_with_prefix("process"), self.started_ms);

        let own = registry.sub_registry_with_prefix("shardlog");
        metrics::add_broker(own, is_ready, plane.as_deref());
        metrics::cluster::add(own, &image, controller.map(|it| it.health()).unwrap_or_default(), changes);
        self.gatherer.add(own, plane).await;
        registry
    }
}
