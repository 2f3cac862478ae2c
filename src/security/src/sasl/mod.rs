//! The broker's side of a SASL login. Read [`Logins`] first.

mod bearer;
mod plain;
mod scram;

use std::fmt;
use std::sync::Arc;

use crate::oauth::Validator;
use crate::scram::{Credential, Hash, unescape_name};
use crate::settings::Settings;
use crate::{Mechanism, Properties, Result, error, jaas, quoted};

/// The mechanisms of one listener, with their passwords and keys.
pub struct Logins {
    mechanisms: Vec<Mechanism>,
    passwords: plain::Passwords,
    validator: Option<Validator>,
}

impl Logins {
    /// Blocks to fetch the keys that sign tokens.
    pub fn load(properties: &Properties) -> Result<Self> {
        const KEY: &str = "sasl.enabled.mechanisms";
        let settings = Settings::new(properties);
        let mut logins = Self { mechanisms: Vec::new(), passwords: Default::default(), validator: None };
        for name in settings.list(KEY) {
            let mechanism = Mechanism::parse(name).ok_or_else(|| {
                error!("{KEY} has {}, which cannot be honoured; use {}", quoted(name), Mechanism::CHOICES)
            })?;
            if logins.mechanisms.contains(&mechanism) {
                continue;
            }
            let settings = settings.of(mechanism);
            settings.check_sasl_classes()?;
            // Without a mechanism's prefix, the text may be meant for another of them.
            let is_anothers = |&other: &Mechanism| jaas::options(Settings::new(properties), other).is_ok();
            let options = match jaas::options(settings, mechanism) {
                Err(_) if settings.name(jaas::KEY) == jaas::KEY && Mechanism::ALL.iter().any(is_anothers) => {
                    None
                }
                options => options?,
            };
            match mechanism {
                Mechanism::Plain => logins.passwords = plain::Passwords::read(options)?,
                Mechanism::OAuthBearer => {
                    logins.validator = Some(Validator::load(settings, options.unwrap_or_default())?);
                }
                Mechanism::ScramSha256 | Mechanism::ScramSha512 => {}
            }
            logins.mechanisms.push(mechanism);
        }
        if logins.mechanisms.is_empty() {
            return Err(error!(
                "{KEY} is not set, and its default, GSSAPI, cannot be honoured; list {}",
                Mechanism::CHOICES
            ));
        }
        Ok(logins)
    }

    pub fn mechanisms(&self) -> &[Mechanism] {
        &self.mechanisms
    }

    /// Starts a login, if the mechanism is enabled.
    pub fn begin(self: &Arc<Self>, mechanism: Mechanism) -> Option<Exchange> {
        self.mechanisms.contains(&mechanism).then(|| Exchange {
            logins: self.clone(),
            mechanism,
            state: State::Fresh,
        })
    }

    /// Blocks to fetch the keys that sign tokens, if that is due: call it about once a second. On an
    /// error the old keys stay in use, and the same error is not given twice in a row.
    pub fn refresh_keys(&self) -> Result<()> {
        self.validator.as_ref().map_or(Ok(()), Validator::refresh)
    }
}

impl fmt::Debug for Logins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Logins").field("mechanisms", &self.mechanisms).finish_non_exhaustive()
    }
}

/// One login in progress. It never blocks.
pub struct Exchange {
    logins: Arc<Logins>,
    mechanism: Mechanism,
    state: State,
}

enum State {
    Fresh,
    Challenged(Box<scram::Challenged>),
    /// RFC 7628 has the client acknowledge a refusal before the login fails.
    Refused(LoginError),
    Over,
}

/// What to send to the client.
#[derive(Clone, PartialEq, Eq)]
pub enum Step {
    Challenge(Vec<u8>),
    /// `expires_ms` is when the credential ends, and is always after the login's `now_ms`.
    Done {
        reply: Vec<u8>,
        user: String,
        expires_ms: Option<i64>,
    },
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Challenge(_) => f.write_str("Challenge"),
            Self::Done { user, expires_ms, .. } => write!(f, "Done({user:?}, {expires_ms:?})"),
        }
    }
}

/// A refused login.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{logged}")]
pub struct LoginError {
    /// For the client, which learns nothing from it about who exists.
    pub told: String,
    /// The real cause, for the log.
    pub logged: String,
}

impl LoginError {
    fn credentials(mechanism: Mechanism, logged: String) -> Self {
        Self {
            told: format!("Authentication failed: invalid credentials for SASL mechanism {mechanism}"),
            logged,
        }
    }

    /// For a fault in the client's own message, which it may know all about.
    fn open(cause: impl fmt::Display) -> Self {
        Self { told: format!("Authentication failed: {cause}"), logged: cause.to_string() }
    }

    fn malformed(mechanism: Mechanism) -> Self {
        Self::open(format_args!("the client's {mechanism} message is malformed"))
    }

    fn impersonation() -> Self {
        Self::open("the authorization id must be empty or the user's own name")
    }
}

impl Exchange {
    pub fn mechanism(&self) -> Mechanism {
        self.mechanism
    }

    /// Why the login is bound to fail, once the client has been sent a refusal as a challenge. Some
    /// clients hang up then, and the last step never comes.
    pub fn refusal(&self) -> Option<&LoginError> {
        match &self.state {
            State::Refused(error) => Some(error),
            _ => None,
        }
    }

    /// Takes the client's next message. `find` looks up a user's SCRAM credential.
    pub fn step(
        &mut self,
        token: &[u8],
        find: &dyn Fn(&str, Hash) -> Option<Credential>,
        now_ms: i64,
    ) -> Result<Step, LoginError> {
        let state = std::mem::replace(&mut self.state, State::Over);
        let message = str::from_utf8(token).map_err(|_| LoginError::malformed(self.mechanism));
        match (state, self.mechanism.hash(), &self.logins.validator) {
            (State::Over, ..) => Err(LoginError::open("the login is already over")),
            (State::Refused(error), ..) => Err(error),
            (State::Challenged(challenged), ..) => challenged.finish(message?, find),
            (State::Fresh, Some(hash), _) => {
                let (challenged, challenge) = scram::Challenged::start(hash, message?, find)?;
                self.state = State::Challenged(Box::new(challenged));
                Ok(Step::Challenge(challenge.into_bytes()))
            }
            (State::Fresh, None, Some(validator)) if self.mechanism == Mechanism::OAuthBearer => {
                let (step, refusal) = bearer::check(validator, message?, now_ms)?;
                self.state = refusal.map_or(State::Over, State::Refused);
                Ok(step)
            }
            (State::Fresh, None, _) => self.logins.passwords.check(message?),
        }
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange").field("mechanism", &self.mechanism).finish_non_exhaustive()
    }
}

/// Splits off the GS2 header (RFC 5801) that SCRAM and OAUTHBEARER begin with, giving the
/// authorization id and the rest. Channel binding is not offered, so a demand for it is malformed.
fn split_gs2(message: &str) -> Option<(Option<String>, &str)> {
    let rest = message.strip_prefix("n,").or_else(|| message.strip_prefix("y,"))?;
    match rest.split_once(',')? {
        ("" | "a=", rest) => Some((None, rest)),
        (id, rest) => Some((Some(unescape_name(id.strip_prefix("a=")?)?), rest)),
    }
}
