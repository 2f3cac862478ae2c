//! A client's token: read from a file, or got with client credentials (RFC 6749, 4.4), and renewed.

use std::sync::Mutex;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::endpoint::{Backoff, Endpoint};
use super::{json_part, millis};
use crate::settings::Settings;
use crate::{Properties, Result, error, lock, now_ms, quoted};

const URL: &str = "sasl.oauthbearer.token.endpoint.url";

pub(crate) struct Tokens {
    source: Source,
    /// Apart from `backoff`, which is held during a fetch, so that a login never waits for one.
    current: Mutex<Token>,
    backoff: Mutex<Backoff>,
}

struct Source {
    endpoint: Endpoint,
    /// The `Authorization` header and the form, unless the endpoint is a file.
    request: Option<(String, String)>,
    /// The share of a token's life after which it is renewed.
    window: f64,
}

struct Token {
    text: String,
    renew_ms: i64,
    expires_ms: i64,
}

impl Tokens {
    /// Blocks to get the first token.
    pub fn load(settings: Settings<'_>, options: &Properties) -> Result<Self> {
        settings.only_classes(
            "sasl.oauthbearer.jwt.retriever.class",
            &[
                "oauthbearer.DefaultJwtRetriever",
                "oauthbearer.ClientCredentialsJwtRetriever",
                "oauthbearer.FileJwtRetriever",
            ],
        )?;
        for key in ["sasl.oauthbearer.assertion.file", "sasl.oauthbearer.assertion.private.key.file"] {
            settings.refuse(key, "use a client id and secret, or a token in a file")?;
        }
        let url = settings.get(URL).ok_or_else(|| {
            error!("OAUTHBEARER needs a signed token; set {URL} to a provider's https: URL, or a token's file: URL")
        })?;
        let endpoint = Endpoint::new(settings, URL, url, options)?;
        let request = if endpoint.is_file() { None } else { Some(request(settings, options)?) };
        const WINDOW: &str = "sasl.login.refresh.window.factor";
        let window = settings.get(WINDOW).unwrap_or("0.8");
        let window = (window.parse().ok().filter(|share| (0.5..=1.0).contains(share)))
            .ok_or_else(|| error!("{WINDOW} is {}; give a number from 0.5 to 1", quoted(window)))?;
        let backoff = Mutex::new(Backoff::read(settings, "sasl.login.retry.backoff")?);
        let source = Source { endpoint, request, window };
        Ok(Self { current: Mutex::new(source.fetch()?), source, backoff })
    }

    /// Blocks only if the token has expired.
    pub fn get(&self) -> Result<String> {
        let has_expired = |token: &Token| token.expires_ms <= now_ms();
        if has_expired(&lock(&self.current)) {
            self.renew(has_expired)?;
        }
        Ok(lock(&self.current).text.clone())
    }

    /// Blocks to renew the token if that is due. A file is read every time, as others replace it.
    pub fn refresh(&self) -> Result<()> {
        self.renew(|token| self.source.endpoint.is_file() || token.renew_ms <= now_ms())
    }

    /// A broker refused the token: have the next refresh get another.
    pub fn note_refusal(&self) {
        lock(&self.current).renew_ms = i64::MIN;
    }

    fn renew(&self, is_due: impl Fn(&Token) -> bool) -> Result<()> {
        let mut backoff = lock(&self.backoff);
        if !is_due(&lock(&self.current)) {
            return Ok(());
        }
        if let Some(error) = backoff.waiting().filter(|_| !self.source.endpoint.is_file()) {
            return Err(error.clone());
        }
        let fetched = self.source.fetch();
        backoff.note(fetched.as_ref().err());
        *lock(&self.current) = fetched?;
        Ok(())
    }
}

impl Source {
    fn fetch(&self) -> Result<Token> {
        let asked_ms = now_ms();
        let request = self.request.as_ref().map(|(header, form)| (header.as_str(), form.as_str()));
        let body = self.endpoint.fetch(request)?;
        let (text, lifetime_ms) = if self.endpoint.is_file() {
            (String::from_utf8_lossy(&body).trim().to_owned(), None)
        } else {
            let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
            let text = reply["access_token"].as_str().or(reply["id_token"].as_str());
            (text.unwrap_or_default().to_owned(), millis(&reply["expires_in"]))
        };
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(error!(
                "{} gave no token; check that it is the right file or URL",
                self.endpoint.name
            ));
        }
        // A token that tells no end is still renewed now and then.
        const ASSUMED_LIFETIME_MS: i64 = 3_600_000;
        let claimed_ms =
            text.split('.').nth(1).and_then(json_part).and_then(|claims| millis(claims.get("exp")?));
        let expires_ms =
            claimed_ms.unwrap_or(asked_ms.saturating_add(lifetime_ms.unwrap_or(ASSUMED_LIFETIME_MS)));
        let renew_ms =
            asked_ms.saturating_add((expires_ms.saturating_sub(asked_ms) as f64 * self.window) as i64);
        Ok(Token { text, renew_ms, expires_ms })
    }
}

fn request(settings: Settings<'_>, options: &Properties) -> Result<(String, String)> {
    let either = |key, option: &str| settings.get(key).or(options.get(option).map(String::as_str));
    let required = |key, option| {
        either(key, option).ok_or_else(|| {
            error!("{URL} needs client credentials; set {key}, or {option} in sasl.jaas.config")
        })
    };
    let id = required("sasl.oauthbearer.client.credentials.client.id", "clientId")?;
    let secret = required("sasl.oauthbearer.client.credentials.client.secret", "clientSecret")?;
    const ENCODE: &str = "sasl.oauthbearer.header.urlencode";
    settings.only(ENCODE, &["false", "true"])?;
    let pair = match settings.get(ENCODE) {
        Some(value) if value.eq_ignore_ascii_case("true") => {
            format!("{}:{}", form_encode(id), form_encode(secret))
        }
        _ => format!("{id}:{secret}"),
    };
    let scope =
        either("sasl.oauthbearer.scope", "scope").map(|scope| format!("&scope={}", form_encode(scope)));
    let form = format!("grant_type=client_credentials{}", scope.unwrap_or_default());
    Ok((format!("Basic {}", STANDARD.encode(pair)), form))
}

fn form_encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
