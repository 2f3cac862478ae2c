//! The public keys that sign tokens (a JWKS, RFC 7517), kept fresh.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jsonwebtoken::{Algorithm, DecodingKey};
use serde_json::Value;

use super::endpoint::{Backoff, Endpoint};
use crate::settings::Settings;
use crate::{Result, error, lock};

/// Anyone can send an unknown key id, so it may cause a fetch only this often.
const UNKNOWN_ID_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Key {
    pub id: Option<String>,
    pub algorithms: Vec<Algorithm>,
    pub public: DecodingKey,
}

pub(super) struct KeySet {
    endpoint: Endpoint,
    interval: Duration,
    /// Apart from `schedule`, so that a login never waits for a fetch.
    keys: Mutex<Arc<[Key]>>,
    saw_unknown_id: AtomicBool,
    schedule: Mutex<Schedule>,
}

struct Schedule {
    fetched: Instant,
    fetched_for_unknown_id: Option<Instant>,
    backoff: Backoff,
}

impl KeySet {
    pub fn load(endpoint: Endpoint, settings: Settings<'_>) -> Result<Self> {
        let interval = settings.millis("sasl.oauthbearer.jwks.endpoint.refresh.ms", 3_600_000)?;
        let backoff = Backoff::read(settings, "sasl.oauthbearer.jwks.endpoint.retry.backoff")?;
        let keys = fetch(&endpoint)?;
        if keys.is_empty() {
            return Err(error!(
                "{} has no key that can check a signature; add an RSA, P-256, P-384 or Ed25519 public key",
                endpoint.name
            ));
        }
        Ok(Self {
            endpoint,
            interval,
            keys: Mutex::new(keys),
            saw_unknown_id: AtomicBool::new(false),
            schedule: Mutex::new(Schedule { fetched: Instant::now(), fetched_for_unknown_id: None, backoff }),
        })
    }

    pub fn current(&self) -> Arc<[Key]> {
        lock(&self.keys).clone()
    }

    /// The provider may have a new key: have the next refresh look.
    pub fn note_unknown_id(&self) {
        self.saw_unknown_id.store(true, Ordering::Relaxed);
    }

    pub fn refresh(&self) -> Result<()> {
        let mut schedule = lock(&self.schedule);
        let for_unknown_id = self.saw_unknown_id.load(Ordering::Relaxed)
            && schedule.fetched_for_unknown_id.is_none_or(|at| at.elapsed() >= UNKNOWN_ID_INTERVAL);
        let is_due = for_unknown_id || schedule.fetched.elapsed() >= self.interval;
        if !self.endpoint.is_file() && (!is_due || schedule.backoff.waiting().is_some()) {
            return Ok(());
        }
        let fetched = fetch(&self.endpoint);
        let is_news = schedule.backoff.note(fetched.as_ref().err());
        match fetched {
            // Even an empty set: that is how a provider withdraws its last key.
            Ok(keys) => *lock(&self.keys) = keys,
            Err(error) => return if is_news { Err(error) } else { Ok(()) },
        }
        schedule.fetched = Instant::now();
        if for_unknown_id {
            schedule.fetched_for_unknown_id = Some(schedule.fetched);
            self.saw_unknown_id.store(false, Ordering::Relaxed);
        }
        Ok(())
    }
}

fn fetch(endpoint: &Endpoint) -> Result<Arc<[Key]>> {
    let set: Value = serde_json::from_slice(&endpoint.fetch(None)?).unwrap_or_default();
    let keys = set["keys"].as_array().ok_or_else(|| {
        error!(
            "{} is not a JWKS; it must be JSON with a list of \"keys\", as at a provider's jwks_uri",
            endpoint.name
        )
    })?;
    Ok(keys.iter().filter_map(key).collect())
}

/// Shared secrets and keys for encryption are passed over.
fn key(jwk: &Value) -> Option<Key> {
    use Algorithm::{ES256, ES384, EdDSA, PS256, PS384, PS512, RS256, RS384, RS512};
    let field = |name: &str| jwk[name].as_str();
    if field("use").is_some_and(|purpose| purpose != "sig")
        || jwk["key_ops"].as_array().is_some_and(|uses| !uses.iter().any(|purpose| purpose == "verify"))
    {
        return None;
    }
    let (mut algorithms, public) = match (field("kty")?, field("crv")) {
        ("RSA", _) => {
            let public = DecodingKey::from_rsa_components(field("n")?, field("e")?);
            (vec![RS256, RS384, RS512, PS256, PS384, PS512], public)
        }
        ("EC", Some("P-256")) => (vec![ES256], DecodingKey::from_ec_components(field("x")?, field("y")?)),
        ("EC", Some("P-384")) => (vec![ES384], DecodingKey::from_ec_components(field("x")?, field("y")?)),
        ("OKP", Some("Ed25519")) => (vec![EdDSA], DecodingKey::from_ed_components(field("x")?)),
        _ => return None,
    };
    if let Some(only) = field("alg") {
        algorithms = vec![only.parse().ok().filter(|only| algorithms.contains(only))?];
    }
    Some(Key { id: field("kid").map(str::to_owned), algorithms, public: public.ok()? })
}
