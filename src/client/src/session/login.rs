//! A session's SASL login, and its renewal (KIP-368).

use std::fmt::Display;
use std::time::{Duration, Instant};

use shardlog_security::{ClientExchange, ClientSecurity};
use shardlog_wire::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use shardlog_wire::{ApiKey, ErrorCode, Malformed};

use super::{Phase, Reply, Session};
use crate::{Error, Result, text};

/// Kafka refuses to renew a login sooner.
const SHORTEST_RENEWAL: Duration = Duration::from_secs(1);

pub(super) struct Login {
    security: ClientSecurity,
    exchange: ClientExchange,
    /// When the last token was queued. The broker counts a login's lifetime from later.
    asked: Instant,
    renew_at: Option<Instant>,
}

impl Login {
    /// `None` if the protocol has no login.
    pub fn prepare(security: &ClientSecurity, address: &str) -> Result<Option<Box<Self>>> {
        let exchange = security.login().map_err(|cause| Error::login(address, cause))?;
        Ok(exchange.map(|exchange| {
            Box::new(Self { security: security.clone(), exchange, asked: Instant::now(), renew_at: None })
        }))
    }
}

impl Session {
    /// Whether the login is near its end, so that [`renew_login`](Self::renew_login) must come before the next
    /// request. An idle session need not renew.
    #[inline]
    pub fn must_renew_login(&self) -> bool {
        self.login.as_ref().and_then(|login| login.renew_at).is_some_and(|at| at <= Instant::now())
    }

    /// Queues a new login, until the end of which the session is not ready. Replies to earlier requests still come.
    /// It blocks only as [`secured`](Self::secured) does.
    pub fn renew_login(&mut self) -> Result<()> {
        let Some(login) = self.login.as_ref().filter(|_| self.is_ready()) else { return Ok(()) };
        self.login = Login::prepare(&login.security, &self.address)?;
        self.begin_login()
    }

    pub(super) fn begin_login(&mut self) -> Result<()> {
        let Some(login) = &self.login else {
            self.phase = Phase::Ready;
            return Ok(());
        };
        let request = SaslHandshakeRequest::default().with_mechanism(text(login.exchange.mechanism().name()));
        if self.versions.highest::<SaslHandshakeRequest>(1).ok() != Some(1) {
            return Err(self.refusal("the broker lacks version 1 of SaslHandshake"));
        }
        self.phase = Phase::LoggingIn;
        self.send(&request, 1).map(drop)
    }

    pub(super) fn continue_login(&mut self, reply: Reply) -> Result<()> {
        let answer = if reply.api == ApiKey::SaslHandshake {
            self.check_handshake(&reply.decode()?).map(|()| SaslAuthenticateResponse::default())?
        } else {
            reply.decode()?
        };
        if let Some(code) = ErrorCode::try_from_code(answer.error_code) {
            let message = answer.error_message.filter(|message| !message.is_empty());
            let message = message.map_or_else(|| code.to_string(), |message| message.to_string());
            let message = message.trim_end_matches('.').replace(char::is_control, " ");
            return Err(self.refusal(format_args!("{message}; check sasl.mechanism and sasl.jaas.config")));
        }
        let login = self.login.as_mut().ok_or_else(|| Malformed::new("no login was begun"))?;
        match login.exchange.step(&answer.auth_bytes).map_err(|cause| Error::login(&self.address, cause))? {
            Some(token) => {
                login.asked = Instant::now();
                let request = SaslAuthenticateRequest::default().with_auth_bytes(token.into());
                self.send(&request, self.versions.highest::<SaslAuthenticateRequest>(2)?)?;
            }
            None => {
                login.renew_at =
                    renewal(answer.session_lifetime_ms).and_then(|it| login.asked.checked_add(it));
                self.phase = Phase::Ready;
            }
        }
        Ok(())
    }

    fn check_handshake(&self, response: &SaslHandshakeResponse) -> Result<()> {
        let offered = response.mechanisms.iter().map(|name| name.escape_debug().to_string());
        let offered = Vec::from_iter(offered).join(", ");
        Err(match ErrorCode::try_from_code(response.error_code) {
            None => return Ok(()),
            Some(ErrorCode::UnsupportedSaslMechanism) if !offered.is_empty() => {
                self.refusal(format_args!("the listener takes only {offered}; set sasl.mechanism to suit"))
            }
            Some(code) => {
                self.refusal(format_args!("the listener expects no login ({code}); check security.protocol"))
            }
        })
    }

    fn refusal(&self, cause: impl Display) -> Error {
        Error::login(&self.address, cause)
    }
}

/// Spread, so that connections made together do not renew together, and late enough for a token to have been renewed.
fn renewal(lifetime_ms: i64) -> Option<Duration> {
    let lifetime = Duration::from_millis(u64::try_from(lifetime_ms).ok().filter(|&ms| ms > 0)?);
    Some(lifetime.mul_f64(0.85 + 0.05 * fastrand::f64()).max(SHORTEST_RENEWAL))
}
