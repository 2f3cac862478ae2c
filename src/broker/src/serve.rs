//! Start-up and stop, and the control thread in between: the controller, accepting, HTTP and signals.
//! Records never pass through it.

use std::convert::Infallible;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::{fmt, io};

use futures_util::future::join_all;
use shardlog_cluster::store::{EmbeddedStore, EtcdStore, Store, StoreError};
use shardlog_cluster::{ControllerService, Generation, Image, Plane, ServiceError};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Address, Config, one_line};
use crate::data_dir::{DataDirError, DataDirs, Metadata, Position};
use crate::joining::{self, Served};
use crate::listen::{Acceptor, BindError, SocketOptions};
use crate::monitor::Monitor;
use crate::plane::{DataPlane, PlaneError};
use crate::{http, security, systemd};

const HTTP_OPTIONS: SocketOptions = SocketOptions {
    backlog: 128,
    send_buffer_bytes: None,
    receive_buffer_bytes: None,
    congestion_control: None,
};

/// Why a broker did not start, or had to stop: one line, with the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{}", one_line(.0))]
pub struct ServeError(Cause);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("the metadata store {} cannot be used: {cause}; check the disk, or restore the file", path.display())]
    Store { path: PathBuf, cause: StoreError },
    #[error(transparent)]
    Service(#[from] ServiceError),
    #[error(transparent)]
    Plane(#[from] PlaneError),
    #[error(transparent)]
    HttpTls(#[from] shardlog_security::SecurityError),
    #[error("the control thread cannot start: {0}; check the limit on open files (`ulimit -n`)")]
    Control(io::Error),
}

/// What a broker that has begun to serve says about itself, in a few lines.
pub struct Ready<'a> {
    config: &'a Config,
    image: &'a Image,
    listeners: &'a [Acceptor],
    /// The URL of its HTTP listener.
    http: Option<String>,
    shard_cpus: &'a [usize],
}

/// Runs a broker on the calling thread until SIGTERM or SIGINT, and then stops it cleanly. The process
/// should exit when this returns.
pub fn serve(config: Config, on_ready: impl FnOnce(&Ready)) -> Result<(), ServeError> {
    let ignored = config.ignored_keys();
    if !ignored.is_empty() {
        tracing::warn!(
            "these settings have no meaning in shardlog, and are ignored: {}",
            ignored.join(", ").escape_debug()
        );
    }
    shardlog_shards::host::survive_file_size_limit();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime =
        runtime.enable_all().thread_name("store").build().map_err(Cause::Control).map_err(ServeError)?;
    runtime.block_on(run(Arc::new(config), on_ready)).map_err(ServeError)
}

async fn run(config: Arc<Config>, on_ready: impl FnOnce(&Ready)) -> Result<(), Cause> {
    let stop = stop_signal().map_err(Cause::Control)?;
    let tls = http::Tls::load(&config)?;
    tls.iter().cloned().try_for_each(security::keep_renewing_https).map_err(Cause::Control)?;
    // Ports come first: if one is taken nothing has been touched, and clients queue while logs are opened.
    let options = SocketOptions {
        backlog: config.socket_listen_backlog,
        send_buffer_bytes: config.socket_send_buffer_bytes,
        receive_buffer_bytes: config.socket_receive_buffer_bytes,
        congestion_control: config.socket_congestion_control.as_deref(),
    };
    let bind = |address| Acceptor::bind("listeners", address, options);
    let listeners = config.listeners.iter().map(|it| bind(&it.address)).collect::<Result<Vec<_>, _>>()?;
    let http = config
        .http_listener
        .as_ref()
        .map(|at| Acceptor::bind("http.listener", at, HTTP_OPTIONS))
        .transpose()?;
    let monitor = Arc::new(Monitor::default());
    let http = http.map(|acceptor| {
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, acceptor.address);
        tokio::spawn(http::serve(acceptor, tls, monitor.clone(), config.clone()));
        url
    });

    let cluster = &config.cluster;
    let metadata = if cluster.etcd_endpoints.is_empty() { Metadata::Embedded } else { Metadata::Etcd };
    // The locks must last as long as the process: after an error, shards may still be writing.
    let dirs = Box::leak(Box::new(DataDirs::open(&config.log_dirs, config.node_id, metadata)?));
    crate::plane::release_reserves(&config.log_dirs);
    let path = dirs.store_path();
    let node = Node { config: config.clone(), listeners, http, monitor, dirs, metadata };
    if metadata == Metadata::Etcd {
        return node.run(cluster.etcd(), stop, on_ready).await;
    }
    let store = EmbeddedStore::open(&path).map_err(ServiceError::Store);
    async { node.run(store?, stop, on_ready).await }.await.map_err(|cause| match cause {
        Cause::Service(ServiceError::Store(cause)) if !matches!(cause, StoreError::NewerFormat(_)) => {
            Cause::Store { path, cause }
        }
        other => other,
    })
}

/// A broker that has its ports and its directories.
struct Node {
    config: Arc<Config>,
    listeners: Vec<Acceptor>,
    http: Option<String>,
    monitor: Arc<Monitor>,
    dirs: &'static mut DataDirs,
    metadata: Metadata,
}

impl Node {
    async fn run(
        self,
        store: impl Store,
        stop: impl Future<Output = ()>,
        on_ready: impl FnOnce(&Ready),
    ) -> Result<(), Cause> {
        let Node { config, listeners, http, monitor, dirs, metadata } = self;
        let (mut stop, etcd) = (pin!(stop), store.etcd().cloned());
        let admitted = async {
            systemd::joining();
            let (policy, options) = (joining::policy(&config), joining::options(&config, dirs));
            let mut service = ControllerService::open(store, policy, options).await?;
            dirs.check_cluster(&service.image().cluster_id)?;
            let producer_ids = service.image().issued.producer_ids;
            let check =
                |etcd: &EtcdStore| dirs.check_writes(Position { writes: etcd.writes(), producer_ids });
            let etcd = etcd.map(|etcd| check(&etcd).map(|seen| (etcd, seen))).transpose()?;
            service.prepare().await?;
            dirs.claim(&service.image().cluster_id, metadata)?;
            Ok::<_, Cause>((service, etcd))
        };
        let (mut service, etcd) = tokio::select! {
            admitted = admitted => admitted?,
            () = &mut stop => return Ok(()),
        };

        let controller = service.handle();
        let plane = Arc::new(DataPlane::start(config.clone(), controller.clone())?);
        let (served, last_run) = (Served { plane: &plane, monitor: &monitor, etcd }, dirs.take_clean_stop()?);
        tokio::select! {
            opened = systemd::recovering(served.apply(service.image(), None)) => opened?,
            // Recovery may take long, and can be begun again from any point.
            () = &mut stop => return Ok(()),
        }
        let generation = last_run
            .filter(|_| !plane.found_logs_lost())
            .unwrap_or_else(|| Generation::new(dirs.disk_id(), joining::random()));
        let registration = joining::registration(&config, &listeners, plane.shard_cpus().len(), generation);

        let serve_clients = async {
            let image = controller.joined().await;
            tokio::spawn(plane.clone().keep_watching_disks());
            tokio::spawn(plane.clone().keep_recounting_dirty());
            tokio::spawn(plane.clone().keep_balancing());
            tokio::spawn(plane.clone().keep_relocating());
            monitor.set_ready(plane.clone(), controller.clone());
            on_ready(&Ready {
                config: &config,
                image: &image,
                listeners: &listeners,
                http,
                shard_cpus: plane.shard_cpus(),
            });
            systemd::serving();
            join_all(listeners.iter().enumerate().map(|(index, it)| accept(it, index, &plane))).await
        };
        let stop = async {
            stop.await;
            systemd::stopping();
            monitor.set_stopping();
        };
        let outcome = tokio::select! {
            outcome = service.run(registration, &served, stop) => outcome,
            _ = serve_clients => Ok(()),
        };

        monitor.set_stopping();
        drop(listeners);
        let outcome = outcome.and(plane.stop().await.map_err(Cause::Plane));
        if outcome.is_ok()
            && let Err(error) = dirs.mark_clean_stop(generation)
        {
            tracing::warn!("the next start will take this stop for a crash: {}", one_line(&error));
        }
        service.leave().await;
        outcome.inspect(|()| tracing::info!("stopped"))
    }
}

/// Signals are caught from this call on, however late the future is polled.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn accept(acceptor: &Acceptor, listener: usize, plane: &DataPlane) -> Infallible {
    loop {
        match acceptor.accept().await.into_std() {
            Ok(socket) => plane.adopt(socket, listener),
            Err(error) => tracing::debug!("a connection was dropped as it was accepted: {error}"),
        }
    }
}

impl fmt::Display for Ready<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ready { config, image, .. } = self;
        let version = env!("CARGO_PKG_VERSION");
        writeln!(
            f,
            "shardlog {version} is ready: broker {} of cluster {}",
            config.node_id, image.cluster_id
        )?;
        for (listener, bound) in config.listeners.iter().zip(self.listeners) {
            write!(f, "  listener  {}://{}", listener.name, bound.address)?;
            let endpoint = image.brokers.get(&config.node_id).and_then(|me| me.endpoints.get(&listener.name));
            match endpoint.map(|it| Address { host: it.host.clone(), port: it.port }) {
                Some(advertised) if advertised != bound.address => {
                    writeln!(f, ", advertised as {advertised}")?
                }
                _ => writeln!(f)?,
            }
        }
        if let Some(http) = &self.http {
            writeln!(f, "  console   {http}/")?;
            writeln!(f, "  http      {http}/metrics")?;
        }
        if let endpoints @ [_, ..] = &config.cluster.etcd_endpoints[..] {
            writeln!(
                f,
                "  etcd      {}, under {}",
                endpoints.join(","),
                config.cluster.etcd_prefix.escape_debug()
            )?;
        }
        let cpus: indexmap::IndexSet<_> = self.shard_cpus.iter().map(usize::to_string).collect();
        writeln!(f, "  shards    {}, on CPUs {}", self.shard_cpus.len(), Vec::from_iter(cpus).join(","))?;
        for dir in &config.log_dirs {
            writeln!(f, "  data      {}", std::path::absolute(dir).as_ref().unwrap_or(dir).display())?;
        }
        Ok(())
    }
}
