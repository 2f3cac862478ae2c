//! The server's side of OAUTHBEARER (RFC 7628).

use super::{LoginError, Step, split_gs2};
use crate::Mechanism;
use crate::oauth::Validator;

const REFUSAL: &str = r#"{"status":"invalid_token"}"#;

/// A bad token gets a challenge, and an error for when the client has acknowledged it.
pub(super) fn check(
    validator: &Validator,
    message: &str,
    now_ms: i64,
) -> Result<(Step, Option<LoginError>), LoginError> {
    let (acting_as, token) = parse(message).ok_or_else(|| LoginError::malformed(Mechanism::OAuthBearer))?;
    match validator.validate(token, now_ms) {
        Ok((user, _)) if acting_as.is_some_and(|id| id != user) => Err(LoginError::impersonation()),
        Ok((user, expires_ms)) => {
            Ok((Step::Done { reply: Vec::new(), user, expires_ms: Some(expires_ms) }, None))
        }
        Err(logged) => {
            Ok((Step::Challenge(REFUSAL.into()), Some(LoginError { told: REFUSAL.into(), logged })))
        }
    }
}

/// Extensions are passed over, as by Kafka's own validator.
fn parse(message: &str) -> Option<(Option<String>, &str)> {
    let (acting_as, rest) = split_gs2(message)?;
    let mut pairs = rest.strip_prefix('\x01')?.strip_suffix("\x01\x01")?.split('\x01');
    let (scheme, token) = pairs.find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some((acting_as, token.trim_start()))
}
