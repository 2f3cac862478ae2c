//! Start-up and stop, and the control thread in between: the controller, accepting, HTTP and signals.
//! Records never pass through it.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use futures_util::future::join_all;
use shardlog_cluster::store::{EmbeddedStore, StoreError};
use shardlog_cluster::{ControllerService, Endpoint, Image, Policy, Registration};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Address, Config, one_line};
use crate::data_dir::{DataDirError, DataDirs};
use crate::http;
use crate::listen::{Acceptor, BindError, SocketOptions};
use crate::monitor::{Monitor, Phase};
use crate::plane::{DataPlane, PlaneError};

const HTTP_OPTIONS: SocketOptions =
    SocketOptions { backlog: 128, send_buffer_bytes: None, receive_buffer_bytes: None };

/// Why a broker did not start, or had to stop: one line, with the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{}", one_line(.0))]
pub struct ServeError(Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("the metadata store {} cannot be used: {cause}; check the disk, or restore the file", path.display())]
    Store { path: PathBuf, cause: StoreError },
    #[error(transparent)]
    Plane(#[from] PlaneError),
    #[error("the control thread cannot start: {0}; check the limit on open files (`ulimit -n`)")]
    Control(io::Error),
}

/// What a broker that has begun to serve says about itself, in a few lines.
pub struct Ready<'a> {
    config: &'a Config,
    image: &'a Image,
    listeners: &'a [Acceptor],
    http: Option<Address>,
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
    let mut stop = Box::pin(stop_signal().map_err(Cause::Control)?);
    // Ports come first: if one is taken nothing has been touched, and clients queue while logs are opened.
    let options = SocketOptions {
        backlog: config.socket_listen_backlog,
        send_buffer_bytes: config.socket_send_buffer_bytes,
        receive_buffer_bytes: config.socket_receive_buffer_bytes,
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
        let address = acceptor.address.clone();
        tokio::spawn(http::serve(acceptor, monitor.clone()));
        address
    });

    // The locks must last as long as the process: after an error, shards may still be writing.
    let mut dirs = std::mem::ManuallyDrop::new(DataDirs::open(&config.log_dirs, config.node_id)?);
    let mut controller = join_cluster(&config, &mut dirs, &listeners).await?;
    let plane = Arc::new(DataPlane::start(config.clone(), controller.handle())?);
    let apply = async |image: Arc<Image>| {
        plane
            .apply(
                image.clone(),
                image.brokers.get(&config.node_id).map(|it| shardlog_cluster::Standing {
                    broker: it.id,
                    epoch: it.epoch,
                    generation: it.generation,
                }),
            )
            .await
            .map(|()| monitor.set_image(image))
    };
    let image = controller.image();
    tokio::select! {
        opened = apply(image.clone()) => opened?,
        // Recovery may take long, and can be begun again from any point.
        () = &mut stop => return Ok(()),
    }

    monitor.set_plane(plane.clone());
    monitor.set_phase(Phase::Ready);
    on_ready(&Ready {
        config: &config,
        image: &image,
        listeners: &listeners,
        http,
        shard_cpus: plane.shard_cpus(),
    });
    let served = tokio::select! {
        served = controller.run(apply, stop) => served,
        _ = join_all(listeners.iter().enumerate().map(|(index, it)| accept(it, index, &plane))) => Ok(()),
    };

    monitor.set_phase(Phase::Stopping);
    // From here on connections are refused, and so are requests to the controller, which shards may await.
    drop((listeners, controller));
    let stopped = plane.stop().await;
    served.and(stopped)?;
    tracing::info!("stopped");
    Ok(())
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

async fn join_cluster(
    config: &Config,
    dirs: &mut DataDirs,
    listeners: &[Acceptor],
) -> Result<ControllerService<EmbeddedStore>, Cause> {
    let path = dirs.store_path();
    let unusable = |cause| Cause::Store { path: path.clone(), cause };
    let policy = Policy {
        node_id: config.node_id,
        default_partitions: config.num_partitions,
        default_replication_factor: config.default_replication_factor,
        offsets_replication_factor: config.groups.offsets_topic_replication_factor,
        settings: config.settings.clone(),
    };
    let store = EmbeddedStore::open(&path).map_err(unusable)?;
    let mut controller = ControllerService::open(store, policy).await.map_err(unusable)?;
    dirs.check_cluster(&controller.image().cluster_id)?;
    controller.join(&registration(config, listeners)).await.map_err(unusable)?;
    dirs.claim(&controller.image().cluster_id)?;
    Ok(controller)
}

fn registration(config: &Config, listeners: &[Acceptor]) -> Registration {
    let endpoints = config.listeners.iter().zip(listeners).map(|(listener, bound)| {
        let Address { mut host, port } = listener.advertised.clone();
        if host.is_empty() {
            host =
                nix::unistd::gethostname().map_or("localhost".into(), |name| name.to_string_lossy().into());
        }
        (listener.name.clone(), Endpoint { host, port: if port == 0 { bound.address.port } else { port } })
    });
    Registration {
        incarnation: fastrand::u64(..),
        rack: config.rack.clone(),
        endpoints: endpoints.collect(),
        ..Registration::default()
    }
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
            writeln!(f, "  http      http://{http}/metrics")?;
        }
        let cpus: indexmap::IndexSet<_> = self.shard_cpus.iter().map(usize::to_string).collect();
        writeln!(f, "  shards    {}, on CPUs {}", self.shard_cpus.len(), Vec::from_iter(cpus).join(","))?;
        for dir in &config.log_dirs {
            writeln!(f, "  data      {}", std::path::absolute(dir).as_ref().unwrap_or(dir).display())?;
        }
        Ok(())
    }
}
