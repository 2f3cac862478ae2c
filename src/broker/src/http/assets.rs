//! The console's page, scripts and styles, which are built into the binary from `src/broker/console`.

use axum::Router;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};
use axum::routing::get;

macro_rules! embed {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../../console/assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "api.js",
    "bytes.js",
    "chart.js",
    "dialog.js",
    "dom.js",
    "format.js",
    "live.js",
    "logo.svg",
    "main.js",
    "pages.css",
    "pages/clients.js",
    "pages/groups.js",
    "pages/overview.js",
    "pages/reassignments.js",
    "pages/records.js",
    "pages/shards.js",
    "pages/topics.js",
    "reading.js",
    "route.js",
    "shell.css",
    "traffic.js",
    "widgets.css",
    "widgets.js",
];

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let page = async || Html(include_str!("../../console/index.html"));
    Router::new().route("/", get(page)).route("/assets/{*name}", get(file))
}

async fn file(Path(wanted): Path<String>) -> Result<impl IntoResponse, StatusCode> {
    let &(name, text) = FILES.iter().find(|(name, _)| *name == wanted).ok_or(StatusCode::NOT_FOUND)?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, kind)], text))
}
