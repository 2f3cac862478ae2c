//! How the JSON API says no.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::monitor::Monitor;
use crate::plane::DataPlane;

pub(super) type Answer<T = serde_json::Value> = Result<Json<T>, Refusal>;

/// The API's answer to what it will not do, with the reason.
pub(super) struct Refusal(pub StatusCode, pub String);

pub(super) fn bad_request(why: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, why.to_string())
}

pub(super) fn not_found(why: impl ToString) -> Refusal {
    Refusal(StatusCode::NOT_FOUND, why.to_string())
}

pub(super) fn unavailable(why: impl ToString) -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, why.to_string())
}

/// Refuses until the broker serves.
pub(super) fn plane(monitor: &Monitor) -> Result<Arc<DataPlane>, Refusal> {
    monitor.plane().ok_or_else(|| unavailable("the broker is starting; try again"))
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

macro_rules! from_rejections {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for Refusal {
            fn from(rejection: $rejection) -> Self {
                Self(rejection.status(), rejection.body_text())
            }
        }
    )*};
}

from_rejections!(JsonRejection, PathRejection, QueryRejection);
