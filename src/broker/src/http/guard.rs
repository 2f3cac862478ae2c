//! Who may change anything over HTTP.
//!
//! A browser lets any page send requests to any address, so being on loopback does not show that the user meant
//! it. It does say where the page came from, in `Origin`, and what name the page used, in `Host`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::Refusal;

pub(crate) struct Guard {
    pub token: Option<String>,
    /// Whether the listener is.
    pub is_on_loopback: bool,
}

pub(super) async fn check(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if !request.method().is_safe() {
        guard.admit(request.headers())?;
    }
    Ok(next.run(request).await)
}

impl Guard {
    fn admit(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let forbid = |why: &str| Err(Refusal(StatusCode::FORBIDDEN, why.into()));
        let host = text(header::HOST).unwrap_or_default();
        let is_own =
            |origin: &str| origin.split_once("://").is_some_and(|(_, at)| at.eq_ignore_ascii_case(host));
        if !text(header::ORIGIN).is_none_or(is_own) {
            return forbid("a page from another origin may not change anything");
        }
        let given = text(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        match &self.token {
            Some(token) if given.is_some_and(|(_, given)| is_same_secret(given.trim(), token)) => Ok(()),
            Some(_) => Err(Refusal(
                StatusCode::UNAUTHORIZED,
                "this needs the broker's http.token; give it in SHARDLOG_HTTP_TOKEN, or as `Authorization: Bearer`"
                    .into(),
            )),
            None if !self.is_on_loopback => {
                forbid("http.listener is not on loopback, so changes need a token; set http.token on the broker")
            }
            // Another site's name may have been pointed at this machine.
            None if !names_loopback(host) => {
                forbid("without http.token, changes must be addressed to localhost or a loopback address")
            }
            None => Ok(()),
        }
    }
}

fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}

/// Takes as long wherever the two differ.
fn is_same_secret(given: &str, secret: &str) -> bool {
    subtle::ConstantTimeEq::ct_eq(given.as_bytes(), secret.as_bytes()).into()
}
