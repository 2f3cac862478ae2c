//! Administration: topics, their settings and offsets, groups, transactions, brokers, replicas,
//! users, ACLs and quotas. Start at [`Admin`].

mod acls;
mod brokers;
mod configs;
mod groups;
mod maintenance;
mod quotas;
mod replicas;
mod throttle;
mod topics;
mod transactions;
mod users;

use std::sync::Arc;

use shardlog_wire::Request;

use crate::cluster::{Cluster, Lane};
use crate::config::wire_millis;
use crate::connection::Connection;
use crate::{ClientConfig, Result};
pub use acls::{Acl, AclFilter, Operation, PatternFilter, PatternType, Permission, ResourceType};
pub use brokers::{BrokerInfo, ClusterInfo};
pub use configs::{ConfigChange, ConfigEntry, ConfigResource, ConfigSource};
pub use groups::{GroupInfo, GroupListing, MemberInfo};
pub use quotas::{Quota, QuotaEntity, QuotaName};
pub use replicas::{Election, FactorChange, Outcomes, Reassignment};
pub use topics::NewTopic;
pub use transactions::{Abort, ProducerInfo, TransactionFilter, TransactionInfo, TransactionListing};
pub use users::{ScramCredential, ScramHash};

/// Changes and describes a cluster. Each call finds the broker that it needs, and retries within
/// [`ClientConfig::api_timeout`]. A change that fails with a timeout, or is cancelled, may have been made.
///
/// ```no_run
/// use shardlog_client::admin::{Admin, NewTopic};
/// use shardlog_client::ClientConfig;
///
/// # async fn example() -> shardlog_client::Result<()> {
/// let admin = Admin::connect(ClientConfig::new("127.0.0.1:9092")).await?;
/// admin.create_topic(&NewTopic::new("orders").partitions(6).config("retention.ms", "86400000")).await?;
/// for topic in admin.list_topics().await? {
///     println!("{} has {} partitions", topic.name, topic.partitions.len());
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Admin {
    cluster: Arc<Cluster>,
}

impl Admin {
    /// Fails without retrying if no bootstrap server can be reached.
    pub async fn connect(config: ClientConfig) -> Result<Self> {
        Ok(Self { cluster: Cluster::connect(config).await? })
    }

    fn timeout_ms(&self) -> i32 {
        wire_millis(self.cluster.config.request_timeout)
    }

    /// Sends `request` to the controller until `read` takes its response, or fails for good. `what` ends "gave up".
    async fn ask_controller<R: Request, T>(
        &self,
        what: &'static str,
        request: &R,
        max_version: i16,
        read: impl Fn(R::Response) -> Result<T>,
    ) -> Result<T> {
        let attempt = || async { read(self.controller().await?.call(request, max_version).await?) };
        self.cluster.retry(what, attempt).await
    }

    /// Descriptions are asked of it too, since other brokers hear of a change later.
    async fn controller(&self) -> Result<Connection> {
        match self.cluster.describe(Some([].into()), false).await?.controller {
            Some(id) => self.cluster.broker(id, Lane::Prompt).await,
            None => self.cluster.any().await,
        }
    }
}
