//! Where keys or tokens come from: a `file:`, `http:` or `https:` URL.

use std::sync::Arc;
use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;
use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::settings::{Settings, read_file};
use crate::tls::{explain, explain_within, stores};
use crate::{Properties, Result, SecurityError, error, quoted};

const LARGEST_REPLY: u64 = 1 << 20;

pub(super) struct Endpoint {
    /// The key, and the URL without the parts that may be secret.
    pub name: String,
    place: Place,
}

enum Place {
    File(String),
    Http(Agent, Uri),
}

impl Endpoint {
    /// As in Kafka, `ssl.*` among the login module's `options` says whom HTTPS trusts.
    pub fn new(settings: Settings<'_>, key: &str, url: &str, options: &Properties) -> Result<Self> {
        let key = settings.name(key);
        if let Some(path) = url.strip_prefix("file:") {
            let path = path.strip_prefix("//localhost").or(path.strip_prefix("//")).unwrap_or(path);
            let path = percent_decode_str(path).decode_utf8_lossy().into_owned();
            return Ok(Self { name: format!("{key}: {path}"), place: Place::File(path) });
        }
        let unusable =
            || error!("{key} is not a URL that can be used; begin it with https://, http:// or file:");
        let uri: Uri = url.parse().map_err(|_| unusable())?;
        let (Some(scheme @ ("http" | "https")), Some(host)) = (uri.scheme_str(), uri.host()) else {
            return Err(unusable());
        };
        let port = uri.port().map(|port| format!(":{port}")).unwrap_or_default();
        let name = format!("{key}: {scheme}://{host}{port}{}", uri.path());
        let connect = settings.millis("sasl.login.connect.timeout.ms", 5_000)?;
        let read = settings.millis("sasl.login.read.timeout.ms", 5_000)?;
        let mut config = Agent::config_builder()
            .timeout_connect(Some(connect))
            .timeout_global(Some(connect + read))
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(0)
            .proxy(None);
        if scheme == "https" {
            let tls = tls(Settings::new(options)).map_err(|cause| error!("in sasl.jaas.config, {cause}"))?;
            config = config.tls_config(tls);
        }
        Ok(Self { name, place: Place::Http(config.build().new_agent(), uri) })
    }

    pub fn is_file(&self) -> bool {
        matches!(self.place, Place::File(_))
    }

    /// Blocks. With `post`, an `Authorization` header and a form are sent to an HTTP endpoint.
    pub fn fetch(&self, post: Option<(&str, &str)>) -> Result<Vec<u8>> {
        let name = &self.name;
        match (&self.place, post) {
            (Place::File(path), _) => read_file(path).map_err(|cause| {
                error!("{name} cannot be read: {cause}; check the path and its permissions")
            }),
            (Place::Http(agent, uri), None) => self.body(agent.get(uri).call()),
            (Place::Http(agent, uri), Some((authorization, form))) => self.body(
                agent
                    .post(uri)
                    .header("Authorization", authorization)
                    .header("Accept", "application/json")
                    .content_type("application/x-www-form-urlencoded")
                    .send(form),
            ),
        }
    }

    fn body(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Vec<u8>> {
        let mut response = response.map_err(|cause| self.unreachable(cause))?;
        let body = response.body_mut().with_config().limit(LARGEST_REPLY).read_to_vec();
        if response.status().is_success() {
            return body.map_err(|cause| self.unreachable(cause));
        }
        // Only RFC 6749's code: the rest of a reply may repeat what was sent.
        let reply = body.ok().and_then(|body| serde_json::from_slice::<serde_json::Value>(&body).ok());
        let code = reply.as_ref().and_then(|reply| reply["error"].as_str());
        let code = code
            .filter(|code| ["invalid_", "unauthorized_", "unsupported_"].iter().any(|p| code.starts_with(p)));
        let code = code.map(|code| format!(" ({})", quoted(code))).unwrap_or_default();
        let remedy = match response.status().as_u16() {
            300..400 => "give the URL that it redirects to",
            400 | 401 | 403 => "check the client's id, secret and scope",
            _ => "check the URL and the identity provider",
        };
        Err(error!("{} answered {}{code}; {remedy}", self.name, response.status()))
    }

    fn unreachable(&self, cause: ureq::Error) -> SecurityError {
        let tls = match &cause {
            ureq::Error::Rustls(tls) => Some(explain(tls)),
            ureq::Error::Io(io) => explain_within(io),
            _ => None,
        };
        match tls {
            Some(tls) => error!("{}: {tls} (as an option in sasl.jaas.config)", self.name),
            None => {
                error!("{} cannot be fetched: {cause}; check the URL and the identity provider", self.name)
            }
        }
    }
}

/// What an HTTPS client needs to use the key store and trust store that `properties` name.
pub fn https(properties: &Properties) -> Result<TlsConfig> {
    tls(Settings::new(properties))
}

fn tls(settings: Settings<'_>) -> Result<TlsConfig> {
    let convert = |certificates: &stores::Certificates| -> Vec<_> {
        certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
    };
    let own = stores::identity(settings)?.map(|identity| {
        let key = PrivateKey::from_pem(identity.key_pem.as_bytes()).expect("it was just encoded");
        ClientCert::new_with_certs(&convert(&identity.certified.cert), key)
    });
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .root_certs(RootCerts::new_with_certs(&convert(&stores::trusted(settings)?)))
        .client_cert(own)
        .build())
}

/// Spaces out the tries at an endpoint that fails.
pub(super) struct Backoff {
    first: Duration,
    longest: Duration,
    failed: Option<(Instant, Duration, SecurityError)>,
}

impl Backoff {
    /// From `PREFIX.ms` and `PREFIX.max.ms`.
    pub fn read(settings: Settings<'_>, prefix: &str) -> Result<Self> {
        Ok(Self {
            first: settings.millis(&format!("{prefix}.ms"), 100)?,
            longest: settings.millis(&format!("{prefix}.max.ms"), 10_000)?,
            failed: None,
        })
    }

    /// The last error, while it is too soon to try again.
    pub fn waiting(&self) -> Option<&SecurityError> {
        self.failed.as_ref().filter(|(at, wait, _)| at.elapsed() < *wait).map(|(.., error)| error)
    }

    /// Notes how a try ended, and says whether that is news.
    pub fn note(&mut self, error: Option<&SecurityError>) -> bool {
        let before = self.failed.take();
        let wait = before.as_ref().map_or(self.first, |(_, wait, _)| *wait * 2).min(self.longest);
        self.failed = error.map(|error| (Instant::now(), wait, error.clone()));
        before.as_ref().map(|(.., error)| error) != error
    }
}
