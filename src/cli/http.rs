//! The broker's JSON API, for the commands that Kafka's protocol has no request for.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use serde_json::Value;
use ureq::http::uri::Authority;
use ureq::http::{Request, header};

const TOKEN_VARIABLE: &str = "SHARDLOG_HTTP_TOKEN";
const MAX_REPLY_BYTES: u64 = 256 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// A move waits for a checkpoint that is under way.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Args)]
pub struct Http {
    /// The broker's http.listener. Its http.token, if any, is taken from SHARDLOG_HTTP_TOKEN
    #[arg(long = "http", global = true, value_name = "HOST:PORT", default_value = "127.0.0.1:9644")]
    #[arg(value_parser = address)]
    pub address: Authority,
}

fn address(text: &str) -> Result<Authority, &'static str> {
    let text = text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/');
    let is_plain = |address: &Authority| address.port().is_some() && !text.contains('@');
    text.parse().ok().filter(is_plain).ok_or("expected HOST:PORT")
}

impl Http {
    pub fn get(&self, path: &str) -> Result<Value> {
        self.call(Request::get(self.url(path)).body(())?, READ_TIMEOUT)
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Value> {
        let mut request = Request::post(self.url(path)).header(header::CONTENT_TYPE, "application/json");
        if let Some(token) = std::env::var_os(TOKEN_VARIABLE).filter(|token| !token.is_empty()) {
            let token = token.to_string_lossy();
            let is_plain = token.trim().chars().all(|c| c.is_ascii_graphic());
            ensure!(is_plain, "{TOKEN_VARIABLE} may hold only ASCII letters, digits and punctuation");
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.trim()));
        }
        self.call(request.body(body.to_string())?, CHANGE_TIMEOUT)
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    fn call(&self, request: Request<impl ureq::AsSendBody>, timeout: Duration) -> Result<Value> {
        // The token is for this address alone.
        let direct = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let timed = direct.timeout_connect(Some(READ_TIMEOUT)).timeout_global(Some(timeout));
        let address = &self.address;
        let failed =
            |error| anyhow!("no answer from {address}: {error}; give the broker's http.listener in --http");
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
