//! Checking a token's signature and claims (RFC 7519).

use jsonwebtoken::Algorithm;
use serde_json::{Map, Value};

use super::endpoint::Endpoint;
use super::keys::KeySet;
use super::{json_part, millis};
use crate::settings::Settings;
use crate::{Properties, Result, error, quoted};

const URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
const AUDIENCE: &str = "sasl.oauthbearer.expected.audience";
const ISSUER: &str = "sasl.oauthbearer.expected.issuer";
const SUBJECT: &str = "sasl.oauthbearer.sub.claim.name";

pub(crate) struct Validator {
    keys: KeySet,
    audiences: Vec<String>,
    issuer: Option<String>,
    subject_claim: String,
    skew_ms: i64,
}

impl Validator {
    pub fn load(settings: Settings<'_>, options: Properties) -> Result<Self> {
        settings.only_classes(
            "sasl.oauthbearer.jwt.validator.class",
            &["oauthbearer.DefaultJwtValidator", "oauthbearer.BrokerJwtValidator"],
        )?;
        if options.keys().any(|option| option.starts_with("unsecuredValidator")) {
            return Err(error!(
                "the unsecuredValidator options in sasl.jaas.config cannot be honoured, as only signed tokens \
                 are accepted; remove them"
            ));
        }
        let url = settings.get(URL).ok_or_else(|| {
            error!(
                "OAUTHBEARER accepts only signed tokens; set {URL} to the file: or https: URL of their keys"
            )
        })?;
        Ok(Self {
            audiences: settings.list(AUDIENCE).into_iter().map(str::to_owned).collect(),
            issuer: settings.get(ISSUER).map(str::to_owned),
            subject_claim: settings.get(SUBJECT).unwrap_or("sub").to_owned(),
            skew_ms: i64::from(settings.number("sasl.oauthbearer.clock.skew.seconds", 30)?) * 1000,
            keys: KeySet::load(Endpoint::new(settings, URL, url, &options)?, settings)?,
        })
    }

    pub fn refresh(&self) -> Result<()> {
        self.keys.refresh()
    }

    /// The user and when the token ends, or the cause for the log.
    pub fn validate(&self, token: &str, now_ms: i64) -> Result<(String, i64), String> {
        let claims = self.signed_claims(token)?;
        let user = claims.get(&self.subject_claim).and_then(Value::as_str).map(str::trim);
        let user = user.filter(|user| !user.is_empty()).ok_or_else(|| {
            format!("the token has no {} claim to name the user; see {SUBJECT}", quoted(&self.subject_claim))
        })?;
        let ends_ms = self
            .check_parties(&claims)
            .and_then(|()| self.check_times(&claims, now_ms))
            .map_err(|cause| format!("the token of {} {cause}", quoted(user)))?;
        Ok((user.to_owned(), ends_ms))
    }

    fn signed_claims(&self, token: &str) -> Result<Map<String, Value>, String> {
        const NOT_JWT: &str = "the token is not a JSON Web Token";
        const LONGEST: usize = 64 << 10;
        if token.len() > LONGEST {
            return Err("the token is longer than 64 KiB".to_owned());
        }
        let (signed, signature) = token.rsplit_once('.').ok_or(NOT_JWT)?;
        let (header, claims) = signed.split_once('.').ok_or(NOT_JWT)?;
        let header = json_part(header).ok_or(NOT_JWT)?;
        if header.contains_key("crit") {
            return Err("the token has critical header extensions, of which none is supported".to_owned());
        }
        let named = header.get("alg").and_then(Value::as_str).ok_or(NOT_JWT)?;
        let algorithm =
            named.parse::<Algorithm>().ok().filter(|_| !named.starts_with("HS")).ok_or_else(|| {
                format!(
                    "the token's algorithm is {}; it must be signed with an RSA, EC or Ed25519 key",
                    quoted(named)
                )
            })?;

        let id = header.get("kid").and_then(Value::as_str);
        let keys = self.keys.current();
        let mut candidates = keys.iter().filter(|key| id.is_none() || key.id.as_deref() == id).peekable();
        if candidates.peek().is_none() {
            self.keys.note_unknown_id();
            return Err(format!("the token's key {} is not at {URL}", quoted(id.unwrap_or_default())));
        }
        let is_signed = candidates.filter(|key| key.algorithms.contains(&algorithm)).any(|key| {
            jsonwebtoken::crypto::verify(signature, signed.as_bytes(), &key.public, algorithm)
                .unwrap_or(false)
        });
        if !is_signed {
            return Err(format!("the token's signature is not by a key at {URL}"));
        }
        Ok(json_part(claims).ok_or(NOT_JWT)?)
    }

    fn check_parties(&self, claims: &Map<String, Value>) -> Result<(), String> {
        let issuer = claims.get("iss").and_then(Value::as_str);
        if self.issuer.is_some() && self.issuer.as_deref() != issuer {
            return Err(format!("is from {}, which is not {ISSUER}", quoted(issuer.unwrap_or_default())));
        }
        let audiences = match claims.get("aud") {
            // A token that names its audience is for nobody else, even if none is expected.
            None if self.audiences.is_empty() => return Ok(()),
            None => &[],
            Some(Value::Array(several)) => several.as_slice(),
            Some(one) => std::slice::from_ref(one),
        };
        let audiences: Vec<_> = audiences.iter().filter_map(Value::as_str).collect();
        if !self.audiences.iter().any(|expected| audiences.contains(&expected.as_str())) {
            return Err(format!("is for {}, which is not in {AUDIENCE}", quoted(&audiences.join(","))));
        }
        Ok(())
    }

    fn check_times(&self, claims: &Map<String, Value>, now_ms: i64) -> Result<i64, String> {
        let expires_ms = claims.get("exp").and_then(millis).ok_or("has no expiry")?;
        let tolerated_ms = expires_ms.saturating_add(self.skew_ms);
        if tolerated_ms <= now_ms {
            return Err(format!("expired {} s ago", now_ms.saturating_sub(expires_ms) / 1000));
        }
        let has_begun =
            |start| millis(start).is_some_and(|start| start <= now_ms.saturating_add(self.skew_ms));
        if !claims.get("nbf").is_none_or(has_begun) {
            return Err("is not valid yet; check the clocks".to_owned());
        }
        Ok(if expires_ms > now_ms { expires_ms } else { tolerated_ms })
    }
}
