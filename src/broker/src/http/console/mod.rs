//! The JSON API behind the console: the whole cluster, as any one broker can show it. Start at [`Console`].
//!
//! Leaders and replicas come from the metadata image. Sizes, offsets, groups and records are asked of the brokers
//! that have them, this one too, through the inter-broker listener. That work grows with the cluster, so it runs on
//! a `console` thread of low priority, which the first such request starts. Nothing is asked while nobody looks.

mod batches;
mod brokers;
mod cluster;
mod groups;
mod live;
mod paging;
mod reassignments;
mod records;
mod sizes;
mod topics;

use std::sync::Arc;
use std::time::Duration;
use std::{future, io, thread};

use axum::Router;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use shardlog_client::Admin;
use shardlog_cluster::{Image, Topic};
use shardlog_shards::host::Urgency;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Mutex, OnceCell, Semaphore};

use super::refusal::{Answer, Refusal, bad_request, not_found, plane, unavailable};
use crate::config::Config;
use crate::monitor::Monitor;

/// Others wait their turn.
const REQUESTS_AT_ONCE: usize = 8;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

type Params<T> = Result<Query<T>, QueryRejection>;
type TopicName = Result<Path<String>, PathRejection>;

struct Console {
    monitor: Arc<Monitor>,
    config: Arc<Config>,
    thread: OnceCell<Handle>,
    turns: Arc<Semaphore>,
    admin: OnceCell<Admin>,
    sizes: Mutex<Option<Arc<sizes::Sizes>>>,
    /// Held while records are read, as one batch may be as large as a request.
    reading: Mutex<()>,
}

pub(super) fn routes<S>(monitor: Arc<Monitor>, config: Arc<Config>) -> Router<S> {
    let console = Arc::new(Console {
        monitor,
        config,
        thread: OnceCell::new(),
        turns: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)),
        admin: OnceCell::new(),
        sizes: Mutex::default(),
        reading: Mutex::default(),
    });
    Router::new()
        .route("/api/cluster", get(cluster::describe))
        .route("/api/cluster/unhealthy", get(cluster::unhealthy))
        .route("/api/cluster/disks", get(sizes::disks))
        .route("/api/topics", get(topics::list))
        .route("/api/topics/{topic}", get(topics::describe))
        .route("/api/topics/{topic}/partitions", get(topics::partitions))
        .route("/api/topics/{topic}/records", get(records::read))
        .route("/api/groups", get(groups::list))
        .route("/api/group", get(groups::describe))
        .route("/api/reassignments", get(reassignments::list))
        .route_layer(middleware::from_fn_with_state(console.clone(), on_own_thread))
        // These take locks that the control thread needs, which a thread of low priority might hold for long.
        .route("/api/traffic", get(live::traffic))
        .route("/api/shards/summary", get(live::shards))
        .with_state(console)
}

async fn on_own_thread(
    State(console): State<Arc<Console>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let thread = console.thread.get_or_try_init(async || start_thread()).await.map_err(|error| {
        unavailable(format!("the console's thread cannot start: {error}; check `ulimit -n` and `ulimit -u`"))
    })?;
    let turn = console.turns.clone().acquire_owned().await;
    let work = thread.spawn(async move {
        let _turn = turn;
        tokio::time::timeout(REQUEST_TIMEOUT, next.run(request)).await
    });
    let response = work.await.ok().and_then(Result::ok);
    response.ok_or_else(|| unavailable("the brokers took too long to answer; try again"))
}

fn start_thread() -> io::Result<Handle> {
    let mut builder = Builder::new_current_thread();
    // A runtime cannot be dropped on another's thread, as it would be if the thread failed to start.
    let runtime = std::mem::ManuallyDrop::new(builder.enable_all().thread_name("console").build()?);
    let handle = runtime.handle().clone();
    thread::Builder::new().name("console".into()).spawn(move || {
        Urgency::Background.adopt();
        runtime.block_on(future::pending::<()>());
    })?;
    Ok(handle)
}

impl Console {
    fn image(&self) -> Result<Arc<Image>, Refusal> {
        plane(&self.monitor).map(|_| self.monitor.image())
    }
}

fn find_topic(image: &Image, name: TopicName) -> Result<&Arc<Topic>, Refusal> {
    let Path(name) = name?;
    image.topic(&name).ok_or_else(|| not_found(format!("there is no topic {name:?}")))
}
