//! Health checks, metrics, the console and the JSON API, on the control thread.

mod assets;
mod console;
mod guard;
mod monitoring;
mod refusal;
mod shards;
mod tls;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Router, middleware};
use guard::Guard;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus_client::encoding::prometheus_text;
pub(crate) use tls::Tls;
use tokio::task::JoinHandle;

use crate::config::Config;
use crate::listen::Acceptor;
use crate::monitor::Monitor;
use crate::readiness;

/// Past this the oldest is closed, so that idle connections cannot lock a health check out.
const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_HEAD_BYTES: usize = 16 << 10;
const MAX_BODY_BYTES: usize = 16 << 10;
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn serve(
    acceptor: Acceptor,
    tls: Option<Tls>,
    monitor: Arc<Monitor>,
    config: Arc<Config>,
) -> Infallible {
    let guard = Arc::new(Guard {
        token: config.http_token.clone(),
        is_on_loopback: acceptor.is_on_loopback(),
        host: acceptor.address.host.clone(),
        has_authorizer: config.security.authorizer.is_some(),
    });
    let routes = Router::new()
        .route("/health/live", get(async || "live\n"))
        .route("/health/ready", get(ready))
        .route("/metrics", get(metrics))
        .merge(monitoring::routes())
        .merge(shards::routes())
        .merge(assets::routes())
        .merge(console::routes(monitor.clone(), config.clone()))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .route_layer(middleware::from_fn_with_state(guard, guard::check))
        .fallback(async || {
            (StatusCode::NOT_FOUND, "try /, /metrics, /health/live, /health/ready or /api/cluster\n")
        })
        .layer(middleware::map_response(guard::confine))
        .with_state(monitor);
    let mut protocol = http1::Builder::new();
    protocol.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_REQUEST_HEAD_BYTES);
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let stream = acceptor.accept().await;
        // TLS writes a reply in several pieces.
        _ = stream.set_nodelay(true);
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            // Its descriptor is free only once it has run.
            _ = oldest.await;
        }
        let (protocol, tls, service) =
            (protocol.clone(), tls.clone(), TowerToHyperService::new(routes.clone()));
        connections.push_back(tokio::spawn(async move {
            match tls {
                None => protocol.serve_connection(TokioIo::new(stream), service).await.ok(),
                Some(tls) => {
                    protocol.serve_connection(TokioIo::new(tls.accept(stream).await?), service).await.ok()
                }
            }
        }));
    }
}

async fn ready(State(monitor): State<Arc<Monitor>>) -> impl IntoResponse {
    match readiness::obstacle(&monitor) {
        None => (StatusCode::OK, "ready\n".to_owned()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

async fn metrics(State(monitor): State<Arc<Monitor>>) -> Result<impl IntoResponse, StatusCode> {
    let mut text = String::new();
    prometheus_text::encode(&mut text, &monitor.scrape().await)
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}
