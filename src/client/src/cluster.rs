//! One client's view of the brokers: their addresses, its connections to them, and how it retries.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use shardlog_wire::messages::MetadataRequest;
use shardlog_wire::messages::metadata_request::MetadataRequestTopic;
use tokio::time::{sleep, timeout};

use crate::connection::Connection;
use crate::error::{check, omitted};
use crate::metadata::Route;
use crate::{BrokerId, ClientConfig, Error, ErrorCode, Result, TopicInfo, TopicPartition, lock, text};

/// The head start of each candidate over the next, when any broker will do.
const STAGGER: Duration = Duration::from_millis(100);

/// A broker answers a connection's requests in order, so those that it may hold get their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    Prompt,
    Records,
    Group,
}

#[derive(Debug)]
pub(crate) struct Cluster {
    pub config: ClientConfig,
    bootstrap: Vec<String>,
    brokers: Mutex<BTreeMap<BrokerId, String>>,
    connections: Mutex<HashMap<(String, Lane), Connection>>,
}

/// One answer to Metadata.
pub(crate) struct Metadata {
    pub controller: Option<BrokerId>,
    pub topics: BTreeMap<String, Result<TopicInfo>>,
}

impl Metadata {
    pub fn topic(&self, name: &str) -> Result<&TopicInfo> {
        let found = self.topics.get(name).ok_or_else(|| omitted(format_args!("topic {name:?}")))?;
        found.as_ref().map_err(Error::clone)
    }

    pub fn route(&self, partition: &TopicPartition) -> Result<Route> {
        self.topic(&partition.topic)?.route(partition.partition)
    }
}

/// `host:port`, with an IPv6 address in brackets.
pub fn address_of(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

impl Cluster {
    /// Fails at once if no bootstrap server answers: a wrong address should not look like a hang.
    pub async fn connect(mut config: ClientConfig) -> Result<Arc<Self>> {
        config.load_security().await?;
        let bootstrap = config.bootstrap()?;
        let cluster = Self { config, bootstrap, brokers: Mutex::default(), connections: Mutex::default() };
        cluster.any().await?;
        Ok(Arc::new(cluster))
    }

    pub async fn connection(&self, address: &str, lane: Lane) -> Result<Connection> {
        let key = (address.to_owned(), lane);
        let known = lock(&self.connections).get(&key).filter(|connection| !connection.is_closed()).cloned();
        if let Some(connection) = known {
            return Ok(connection);
        }
        let opened = Connection::open(address, &self.config).await?;
        let mut connections = lock(&self.connections);
        connections.retain(|_, connection| !connection.is_closed());
        Ok(connections.entry(key).or_insert(opened).clone())
    }

    pub async fn broker(&self, id: BrokerId, lane: Lane) -> Result<Connection> {
        let address = lock(&self.brokers).get(&id).cloned();
        let address = address
            .ok_or_else(|| Error::refused(ErrorCode::LeaderNotAvailable, format_args!("broker {id}")))?;
        self.connection(&address, lane).await
    }

    /// Notes an address that came with a new leader's name, ahead of the metadata.
    pub fn note_broker(&self, id: BrokerId, host: &str, port: i32) {
        lock(&self.brokers).insert(id, address_of(host, port));
    }

    /// The brokers of the last metadata.
    pub fn brokers(&self) -> Vec<BrokerId> {
        lock(&self.brokers).keys().copied().collect()
    }

    /// A connection to whichever broker has one or answers first.
    pub async fn any(&self) -> Result<Connection> {
        let open = lock(&self.connections)
            .iter()
            .find(|((_, lane), connection)| *lane == Lane::Prompt && !connection.is_closed())
            .map(|(_, connection)| connection.clone());
        if let Some(connection) = open {
            return Ok(connection);
        }
        let known: BTreeSet<_> = lock(&self.brokers).values().chain(&self.bootstrap).cloned().collect();
        let mut addresses = Vec::from_iter(known);
        fastrand::shuffle(&mut addresses);
        let attempts = addresses.iter().zip(0..).map(|(address, place)| async move {
            pause(STAGGER * place).await;
            self.connection(address, Lane::Prompt).await
        });
        let (mut attempts, mut failures) = (FuturesUnordered::from_iter(attempts), Vec::new());
        while let Some(outcome) = attempts.next().await {
            match outcome {
                Ok(connection) => return Ok(connection),
                Err(error) => failures.push(error),
            }
        }
        // A broker that is down must not hide that the others refuse us.
        Err(failures.into_iter().max_by_key(Error::is_authentication).expect("there is a bootstrap server"))
    }

    /// Asks about these topics, and notes the brokers' addresses.
    pub async fn metadata(&self, topics: &[impl AsRef<str>]) -> Result<Metadata> {
        self.describe(Some(topics.iter().map(AsRef::as_ref).collect()), false).await
    }

    /// Asks about some topics or all. With `create`, a broker that is set to creates the missing ones.
    pub async fn describe(&self, topics: Option<BTreeSet<&str>>, create: bool) -> Result<Metadata> {
        self.describe_at(&self.any().await?, topics, create).await
    }

    pub async fn describe_at(
        &self,
        broker: &Connection,
        topics: Option<BTreeSet<&str>>,
        create: bool,
    ) -> Result<Metadata> {
        let topic = |name| MetadataRequestTopic::default().with_name(Some(text(name).into()));
        let topics = topics.map(|names| names.into_iter().map(topic).collect());
        let request = MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(create);
        let response = broker.call(&request, 12).await?;
        check(response.error_code, None, "metadata")?;
        if response.brokers.is_empty() {
            return Err(Error::refused(ErrorCode::LeaderNotAvailable, "a cluster with no brokers"));
        }
        let brokers = response.brokers.iter();
        *lock(&self.brokers) = brokers
            .map(|broker| (BrokerId(broker.node_id.0), address_of(&broker.host, broker.port)))
            .collect();
        let topics = response.topics.iter().filter_map(|topic| {
            topic.name.as_ref().map(|name| (name.to_string(), TopicInfo::from_wire(name, topic)))
        });
        Ok(Metadata { controller: BrokerId::from_wire(response.controller_id.0), topics: topics.collect() })
    }

    /// Repeats `attempt` while its errors are retriable, within the API timeout. `what` ends "gave up".
    pub async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        what: &'static str,
        attempt: impl FnMut() -> F,
    ) -> Result<T> {
        self.retry_while(Error::is_retriable, self.config.api_timeout, what, attempt).await
    }

    pub async fn retry_while<T, F: Future<Output = Result<T>>>(
        &self,
        retriable: fn(&Error) -> bool,
        limit: Duration,
        what: &'static str,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let mut last = None;
        let attempts = async {
            let mut failures = 0u32;
            loop {
                match attempt().await {
                    Err(error) if retriable(&error) => last = Some(error),
                    outcome => return outcome,
                }
                failures = failures.saturating_add(1);
                sleep(self.config.backoff(failures)).await;
            }
        };
        let outcome = timeout(limit, attempts).await;
        outcome.unwrap_or_else(|_| Err(Error::timed_out(what, limit, last)))
    }
}

/// Unlike `sleep`, does not wait for the timer's next tick when there is nothing to wait for.
pub(crate) async fn pause(duration: Duration) {
    if !duration.is_zero() {
        sleep(duration).await;
    }
}
