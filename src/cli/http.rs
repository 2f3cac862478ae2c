//! The broker's JSON API, for the commands that Kafka's protocol has no request for.

use std::cell::OnceCell;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use serde_json::Value;
use shardlog_client::is_security_key;
use shardlog_security::tls::explain_within;
use ureq::http::request::Builder;
use ureq::http::uri::Authority;
use ureq::http::{Request, header};
use ureq::tls::TlsConfig;

use super::command_config::{CommandConfig, warn_of_unused};

const TOKEN_VARIABLE: &str = "SHARDLOG_HTTP_TOKEN";
const MAX_REPLY_BYTES: u64 = 256 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// A move waits for a checkpoint that is under way.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Args)]
pub struct Http {
    /// The broker's http.listener, after https:// if it has TLS. Its http.token, if any, is taken from
    /// SHARDLOG_HTTP_TOKEN
    #[arg(long = "http", global = true, value_name = "HOST:PORT", default_value = "127.0.0.1:9644")]
    #[arg(value_parser = address)]
    pub address: Address,
    #[command(flatten)]
    file: CommandConfig,
    #[arg(skip)]
    tls: OnceCell<TlsConfig>,
}

#[derive(Clone)]
pub struct Address {
    authority: Authority,
    has_tls: bool,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.authority.fmt(f)
    }
}

fn address(text: &str) -> Result<Address, &'static str> {
    let secure = text.strip_prefix("https://");
    let text = secure.or(text.strip_prefix("http://")).unwrap_or(text).trim_end_matches('/');
    let is_plain = |address: &Authority| address.port().is_some() && !text.contains('@');
    let authority = text.parse().ok().filter(is_plain).ok_or("expected HOST:PORT or https://HOST:PORT")?;
    Ok(Address { authority, has_tls: secure.is_some() })
}

fn with_token(request: Builder) -> Result<Builder> {
    let Some(token) = std::env::var_os(TOKEN_VARIABLE).filter(|token| !token.is_empty()) else {
        return Ok(request);
    };
    let token = token.to_string_lossy();
    let is_plain = token.trim().chars().all(|c| c.is_ascii_graphic());
    ensure!(is_plain, "{TOKEN_VARIABLE} may hold only ASCII letters, digits and punctuation");
    Ok(request.header(header::AUTHORIZATION, format!("Bearer {}", token.trim())))
}

impl Http {
    pub fn get(&self, path: &str) -> Result<Value> {
        self.call(with_token(Request::get(self.url(path)))?.body(())?, READ_TIMEOUT)
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Value> {
        let request = Request::post(self.url(path)).header(header::CONTENT_TYPE, "application/json");
        self.call(with_token(request)?.body(body.to_string())?, CHANGE_TIMEOUT)
    }

    fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", if self.address.has_tls { "https" } else { "http" }, self.address)
    }

    /// From the file's `ssl.*` keys; without a trust store, the system's authorities.
    fn tls(&self) -> Result<TlsConfig> {
        if let Some(tls) = self.tls.get() {
            return Ok(tls.clone());
        }
        let properties = self.file.properties()?;
        // The same file serves the commands that speak Kafka's protocol.
        warn_of_unused(properties.keys().filter(|key| !is_security_key(key) && *key != "bootstrap.servers"));
        let tls =
            if self.address.has_tls { shardlog_security::https(&properties)? } else { TlsConfig::default() };
        Ok(self.tls.get_or_init(|| tls).clone())
    }

    fn call(&self, request: Request<impl ureq::AsSendBody>, timeout: Duration) -> Result<Value> {
        // The token is for this address alone.
        let direct = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let timed =
            direct.timeout_connect(Some(READ_TIMEOUT)).timeout_global(Some(timeout)).tls_config(self.tls()?);
        let address = &self.address;
        let failed = |error: ureq::Error| {
            let refusal = match &error {
                ureq::Error::Rustls(cause) => explain_within(cause),
                ureq::Error::Io(cause) => explain_within(cause),
                _ => None,
            };
            let remedy = "give the broker's http.listener in --http, after https:// if it has TLS";
            match refusal {
                Some(cause) => anyhow!("the TLS handshake with {address} failed: {cause}"),
                None => anyhow!("no answer from {address}: {error}; {remedy}"),
            }
        };
        let mut reply = timed.build().new_agent().run(request).map_err(failed)?;
        let body = reply.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec().map_err(failed)?;
        let foreign = || format!("{address} does not answer as shardlog's http.listener does; check --http");
        let answer: Value = serde_json::from_slice(&body).ok().with_context(foreign)?;
        if !reply.status().is_success() {
            bail!("{}", answer["error"].as_str().with_context(foreign)?);
        }
        Ok(answer)
    }
}
