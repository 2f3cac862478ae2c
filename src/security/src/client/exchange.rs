//! A client's credentials, and its side of a login with them.

use std::fmt;
use std::sync::Arc;

use super::scram::{Opened, Proved, ScramLogin};
use crate::oauth::Tokens;
use crate::settings::Settings;
use crate::{Mechanism, Properties, Result, error, jaas, quoted};

pub(super) enum Login {
    Plain { user: String, password: String },
    Scram(ScramLogin),
    Bearer { tokens: Box<Tokens>, extensions: String },
}

impl Login {
    pub fn load(settings: Settings<'_>) -> Result<Self> {
        let name = settings.get("sasl.mechanism").unwrap_or("GSSAPI");
        let mechanism = Mechanism::parse(name).ok_or_else(|| {
            error!(
                "sasl.mechanism is {}, which cannot be honoured; set it to {}",
                quoted(name),
                Mechanism::CHOICES
            )
        })?;
        let settings = settings.of(mechanism);
        settings.check_sasl_classes()?;
        let options = jaas::options(settings, mechanism)?.unwrap_or_default();
        if mechanism == Mechanism::OAuthBearer {
            let extensions = extensions(&options)?;
            return Ok(Self::Bearer { tokens: Box::new(Tokens::load(settings, &options)?), extensions });
        }
        let key = settings.name(jaas::KEY);
        if options.get("tokenauth").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Err(error!(
                "{key}: tokenauth cannot be honoured, as there are no delegation tokens; remove it"
            ));
        }
        let option =
            |name| options.get(name).filter(|value| !value.is_empty() && !value.contains('\0')).cloned();
        let (user, password) = option("username").zip(option("password")).ok_or_else(|| {
            let module = mechanism.login_module();
            error!("{mechanism} needs a user; set {key}={module} required username=\"...\" password=\"...\";")
        })?;
        Ok(match mechanism.hash() {
            Some(hash) => Self::Scram(ScramLogin::new(hash, user, password)),
            None => Self::Plain { user, password },
        })
    }

    pub fn mechanism(&self) -> Mechanism {
        match self {
            Self::Plain { .. } => Mechanism::Plain,
            Self::Scram(scram) => scram.hash.mechanism(),
            Self::Bearer { .. } => Mechanism::OAuthBearer,
        }
    }

    pub fn refresh(&self) -> Result<()> {
        match self {
            Self::Bearer { tokens, .. } => tokens.refresh(),
            Self::Plain { .. } | Self::Scram(_) => Ok(()),
        }
    }
}

/// The `extension_NAME` options, as they follow the token.
fn extensions(options: &Properties) -> Result<String> {
    let mut pairs = String::new();
    for (option, value) in options {
        let Some(name) = option.strip_prefix("extension_") else { continue };
        let is_name =
            !name.is_empty() && name != "auth" && name.bytes().all(|byte| byte.is_ascii_alphabetic());
        if !is_name || !value.bytes().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) {
            return Err(error!(
                "{} has an extension that cannot be sent; name it with letters, not `auth`, and give it \
                 printable ASCII",
                jaas::KEY
            ));
        }
        pairs.extend([name, "=", value, "\x01"]);
    }
    Ok(pairs)
}

/// One login in progress.
pub struct ClientExchange {
    login: Arc<Login>,
    first: Option<String>,
    state: State,
}

enum State {
    /// The first message is the whole of the credentials.
    Presented,
    Opened(Opened),
    Proved(Proved),
    Refused(String),
    Over,
}

impl ClientExchange {
    pub(super) fn new(login: &Arc<Login>) -> Result<Self> {
        let (state, first) = match &**login {
            Login::Plain { user, password } => (State::Presented, format!("\0{user}\0{password}")),
            Login::Scram(scram) => {
                let (opened, first) = scram.open();
                (State::Opened(opened), first)
            }
            Login::Bearer { tokens, extensions } => {
                (State::Presented, format!("n,,\x01auth=Bearer {}\x01{extensions}\x01", tokens.get()?))
            }
        };
        Ok(Self { login: login.clone(), first: Some(first), state })
    }

    pub fn mechanism(&self) -> Mechanism {
        self.login.mechanism()
    }

    /// Takes the server's last message, empty at first. Gives the next to send, or `None` once logged in.
    pub fn step(&mut self, from_server: &[u8]) -> Result<Option<Vec<u8>>> {
        if let Some(first) = self.first.take() {
            return Ok(Some(first.into_bytes()));
        }
        let message = String::from_utf8_lossy(from_server);
        match (std::mem::replace(&mut self.state, State::Over), &*self.login) {
            (State::Presented, Login::Bearer { tokens, .. }) if !message.is_empty() => {
                tokens.note_refusal();
                self.state = State::Refused(quoted(&message));
                Ok(Some(vec![1]))
            }
            (State::Presented, _) => Ok(None),
            (State::Opened(opened), Login::Scram(scram)) => {
                let (proved, reply) = scram.prove(opened, &message)?;
                self.state = State::Proved(proved);
                Ok(Some(reply.into_bytes()))
            }
            (State::Proved(proved), _) => proved.check(&message).map(|()| None),
            (State::Refused(status), _) => {
                Err(error!("the broker refused the token with {status}; its log has the cause"))
            }
            (State::Opened(_) | State::Over, _) => Err(error!("the login is already over")),
        }
    }
}

impl fmt::Debug for ClientExchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientExchange").field("mechanism", &self.mechanism()).finish_non_exhaustive()
    }
}
