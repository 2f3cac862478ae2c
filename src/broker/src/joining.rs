//! Ties a broker's config, directories and data plane to the cluster service.

use std::sync::Arc;
use std::time::Instant;

use shardlog_cluster::store::EtcdStore;
use shardlog_cluster::{Endpoint, Generation, Image, Options, Plane, Policy, Registration, Standing};

use crate::config::{Address, Config};
use crate::data_dir::{DataDirs, SeenWrites};
use crate::listen::Acceptor;
use crate::monitor::Monitor;
use crate::plane::DataPlane;
use crate::serve::Cause;

pub fn policy(config: &Config) -> Policy {
    Policy {
        node_id: config.node_id,
        default_partitions: config.num_partitions,
        default_replication_factor: config.default_replication_factor,
        offsets_replication_factor: config.groups.topic.replication_factor,
        transactions_replication_factor: config.transactions.topic.replication_factor,
        settings: config.settings.clone(),
        first_user: config.security.first_user.clone(),
    }
}

pub fn options(config: &Config, dirs: &DataDirs) -> Options {
    Options {
        listener: config.inter_broker_listener.clone(),
        security: config.inter_broker.clone(),
        lease_ttl: config.session_timeout,
        controlled_shutdown: config.cluster.controlled_shutdown,
        preferred_interval: config.cluster.leader_imbalance_check_interval,
        history: config.cluster.etcd_compaction_interval,
        lock: dirs.lock_name(),
    }
}

pub fn registration(
    config: &Config,
    listeners: &[Acceptor],
    shards: usize,
    generation: Generation,
) -> Registration {
    let endpoints = config.listeners.iter().zip(listeners).map(|(listener, bound)| {
        let Address { mut host, port } = listener.advertised.clone();
        if host.is_empty() {
            host =
                nix::unistd::gethostname().map_or("localhost".into(), |name| name.to_string_lossy().into());
        }
        (listener.name.clone(), Endpoint { host, port: if port == 0 { bound.address.port } else { port } })
    });
    Registration {
        generation,
        incarnation: random(),
        stopping: false,
        shards,
        rack: config.rack.clone(),
        endpoints: endpoints.collect(),
    }
}

/// From the kernel, so that brokers started alike and at once still differ.
pub fn random() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

/// The data plane, and those that follow what it serves.
pub(crate) struct Served<'a> {
    pub plane: &'a DataPlane,
    pub monitor: &'a Monitor,
    pub etcd: Option<(EtcdStore, SeenWrites)>,
}

impl Plane for Served<'_> {
    type Error = Cause;

    async fn apply(&self, image: Arc<Image>, me: Option<Standing>) -> Result<(), Cause> {
        if let Some((etcd, seen)) = &self.etcd {
            let (writes, issued, seen) = (etcd.writes(), image.issued, seen.clone());
            tokio::task::spawn_blocking(move || seen.record(writes, issued));
        }
        self.plane.apply(image.clone(), me).await?;
        self.monitor.set_image(image);
        Ok(())
    }

    async fn is_incomplete(&self) -> bool {
        self.plane.has_logs_to_retry().await
    }

    fn set_lease(&self, until: Option<Instant>) {
        self.plane.set_lease(until);
    }

    async fn ping(&self) {
        self.plane.ping().await;
    }
}
