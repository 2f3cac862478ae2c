//! Who may read and change what over HTTP.
//!
//! A browser lets any page send requests to any address, so being on loopback does not show that the user meant
//! it. It does say where the page came from, in `Origin`, and what name the page used, in `Host`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::refusal::Refusal;

/// The console's own files and API, and nothing inline. With no Trusted Types policy, no string can become markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(crate) struct Guard {
    pub token: Option<String>,
    /// Whether the listener is.
    pub is_on_loopback: bool,
    /// As `http.listener` gives it.
    pub host: String,
    pub has_authorizer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Access {
    /// Health checks and metrics.
    Probe,
    /// The console's files, which are the same on every broker.
    Asset,
    Read,
    Records,
    Change,
}

impl Access {
    /// `path` is as it was sent, which is how the router reads it too.
    fn of(method: &Method, path: &str) -> Access {
        match Vec::from_iter(path.split('/').skip(1))[..] {
            _ if !method.is_safe() => Access::Change,
            ["metrics"] | ["health", _] => Access::Probe,
            [""] | ["assets", ..] => Access::Asset,
            ["api", "topics", _, "records"] => Access::Records,
            _ => Access::Read,
        }
    }
}

pub(super) async fn check(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    guard.admit(Access::of(request.method(), request.uri().path()), request.headers())?;
    Ok(next.run(request).await)
}

/// Keeps a browser from running, framing or storing a reply in any way but the console's.
pub(super) async fn confine(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", CONTENT_POLICY),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

impl Guard {
    fn admit(&self, access: Access, headers: &HeaderMap) -> Result<(), Refusal> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let forbid = |why: &str| Err(Refusal(StatusCode::FORBIDDEN, why.into()));
        let host = text(header::HOST);
        let is_own = |origin: &str| {
            origin.split_once("://").is_some_and(|(_, at)| at.eq_ignore_ascii_case(host.unwrap_or_default()))
        };
        if access == Access::Change && !text(header::ORIGIN).is_none_or(is_own) {
            return forbid("a page from another origin may not change anything");
        }
        let given = text(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let has_token = self
            .token
            .as_ref()
            .zip(given)
            .is_some_and(|(token, (_, given))| is_same_secret(given.trim(), token));
        if has_token || access == Access::Probe {
            return Ok(());
        }
        // Another site's name may have been pointed at this machine. Browsers always send one.
        let is_misaddressed = self.is_on_loopback
            && match access {
                Access::Change => !host.and_then(name_in).is_some_and(|name| is_loopback(&name)),
                _ => !host.is_none_or(|host| {
                    name_in(host)
                        .is_some_and(|name| is_loopback(&name) || name.eq_ignore_ascii_case(&self.host))
                }),
            };
        let without_token = match access {
            Access::Change if self.token.is_some() => "",
            _ if is_misaddressed => {
                return forbid(
                    "http.listener is on loopback, so address it as localhost or by a loopback address",
                );
            }
            Access::Read | Access::Records | Access::Change if self.has_authorizer => {
                "the broker has an authorizer, so its API needs a token; set http.token on the broker"
            }
            Access::Records if !self.is_on_loopback => {
                "http.listener is not on loopback, so reading records needs a token; set http.token on the broker"
            }
            Access::Change if !self.is_on_loopback => {
                "http.listener is not on loopback, so changes need a token; set http.token on the broker"
            }
            _ => return Ok(()),
        };
        if self.token.is_none() {
            return forbid(without_token);
        }
        Err(Refusal(
            StatusCode::UNAUTHORIZED,
            "this needs the broker's http.token; give it in SHARDLOG_HTTP_TOKEN, or as `Authorization: Bearer`".into(),
        ))
    }
}

fn name_in(host: &str) -> Option<String> {
    Some(host.parse::<Authority>().ok()?.host().trim_matches(['[', ']']).to_owned())
}

fn is_loopback(name: &str) -> bool {
    name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// Takes as long wherever the two differ.
fn is_same_secret(given: &str, secret: &str) -> bool {
    subtle::ConstantTimeEq::ct_eq(given.as_bytes(), secret.as_bytes()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a probe, an asset, a read, records and a change.
    fn statuses(guard: &Guard, host: &str, token: &str) -> [u16; 5] {
        let headers = [(header::HOST, host.to_owned()), (header::AUTHORIZATION, format!("Bearer {token}"))];
        let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name, value.parse().unwrap())));
        [Access::Probe, Access::Asset, Access::Read, Access::Records, Access::Change]
            .map(|access| guard.admit(access, &headers).map_or_else(|refusal| refusal.0.as_u16(), |()| 200))
    }

    fn guard(is_on_loopback: bool, has_authorizer: bool, token: Option<&str>) -> Guard {
        Guard { token: token.map(str::to_owned), is_on_loopback, host: "box".into(), has_authorizer }
    }

    #[test]
    fn on_loopback_a_foreign_name_gets_only_probes() {
        let open = guard(true, false, None);
        for host in ["localhost:1", "127.0.0.1", "[::1]:9644"] {
            assert_eq!(statuses(&open, host, ""), [200; 5], "{host}");
        }
        for host in ["example.org:9644", "localhost.example.org", "127.0.0.1.example.org", ""] {
            assert_eq!(statuses(&open, host, ""), [200, 403, 403, 403, 403], "{host}");
        }
        assert_eq!(statuses(&open, "BOX:9644", ""), [200, 200, 200, 200, 403]);
        let locked = guard(true, false, Some("key"));
        assert_eq!(statuses(&locked, "localhost", ""), [200, 200, 200, 200, 401]);
        assert_eq!(statuses(&locked, "example.org", "kez"), [200, 403, 403, 403, 401]);
        assert_eq!(statuses(&locked, "example.org", "key"), [200; 5]);
    }

    #[test]
    fn off_loopback_records_and_changes_need_the_token() {
        assert_eq!(statuses(&guard(false, false, None), "localhost", ""), [200, 200, 200, 403, 403]);
        let locked = guard(false, false, Some("key"));
        assert_eq!(statuses(&locked, "example.org", ""), [200, 200, 200, 401, 401]);
        assert_eq!(statuses(&locked, "example.org", "key"), [200; 5]);
    }

    #[test]
    fn with_an_authorizer_the_whole_api_needs_the_token() {
        for is_on_loopback in [true, false] {
            assert_eq!(
                statuses(&guard(is_on_loopback, true, None), "localhost", ""),
                [200, 200, 403, 403, 403]
            );
            let locked = guard(is_on_loopback, true, Some("key"));
            assert_eq!(statuses(&locked, "localhost", "ke"), [200, 200, 401, 401, 401]);
            assert_eq!(statuses(&locked, "localhost", "key"), [200; 5]);
        }
    }
}
