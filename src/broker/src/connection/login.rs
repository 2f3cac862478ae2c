//! Finds out who is on a connection: the TLS handshake, and then SASL. Until that is done nothing is served but
//! ApiVersions, frames are small, and there is a deadline. A client renews its login by doing it again (KIP-368).

use std::time::{Duration, Instant};

use bytes::Bytes;
use shardlog_security::Mechanism;
use shardlog_security::sasl::{Exchange, LoginError, Step};
use shardlog_shards::{Budget, Pool, task};
use shardlog_wire::frame::{PREFIX_BYTES, RequestHead, ResponseHead};
use shardlog_wire::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use shardlog_wire::{ApiKey, Encodable, ErrorCode, StrBytes, guard, now_ms};

use super::{Closed, Connection};
use crate::api::{self, sasl};
use crate::config::Door;
use crate::security::Identity;

const PATIENCE: Duration = Duration::from_secs(20);

/// A connection's SASL login.
#[derive(Clone, Copy)]
pub(super) struct Login {
    mechanism: Mechanism,
    /// From then on only another login is served.
    expires_ms: Option<i64>,
}

impl Login {
    #[inline]
    pub fn has_expired(self, now_ms: i64) -> bool {
        self.expires_ms.is_some_and(|at| at <= now_ms)
    }
}

/// Does a login's cryptography, off the shard.
pub(super) struct Helper<'a> {
    pool: &'a Pool,
    /// Shared by the connections from one address, so that a flood from there leaves the pool's queue short.
    turns: Budget,
}

impl Helper<'_> {
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.turns.take(1).await;
        self.pool.run(move || (job(), drop(turn)).0).await
    }
}

impl<'a> Connection<'a> {
    fn helper(&self) -> Helper<'a> {
        let resources = &self.shard.resources;
        let is_of_brokers = resources.config.is_kept_for_brokers(self.session.listener);
        let pool = if is_of_brokers { &resources.broker_login_pool } else { &resources.login_pool };
        Helper { pool, turns: self.session.pass.login_turns.clone() }
    }

    fn door(&self) -> &'a Door {
        &self.shard.resources.config.security.doors[self.session.listener]
    }

    /// Does nothing on a listener with neither TLS nor SASL.
    pub(super) async fn identify(&mut self) -> Result<(), Closed> {
        if self.door().tls.is_none() && self.door().logins.is_none() {
            return Ok(());
        }
        task::until(Instant::now() + PATIENCE, self.pass_door()).await.unwrap_or(Err(Closed::Expired))
    }

    /// From the SaslHandshake that is the next frame.
    pub(super) async fn renew_login(&mut self) -> Result<(), Closed> {
        task::until(Instant::now() + PATIENCE, self.log_in()).await.unwrap_or(Err(Closed::Expired))
    }

    async fn pass_door(&mut self) -> Result<(), Closed> {
        let (door, helper) = (self.door(), self.helper());
        if let Some(tls) = &door.tls {
            let session = self.transport.secure(tls.config(), &helper).await?;
            if door.logins.is_none() {
                let user =
                    tls.principal(session.peer_certificates()).map_err(|it| Closed::Handshake(it.0))?;
                self.become_user(&user);
            }
        }
        if door.logins.is_some() { self.log_in().await } else { Ok(()) }
    }

    fn become_user(&mut self, user: &str) {
        self.session.identity = Identity::new(user, self.session.peer.ip());
        self.cx.rights = crate::security::Rights::new(self.shard.clone(), self.session.identity.clone());
    }

    async fn log_in(&mut self) -> Result<(), Closed> {
        let door = self.door();
        let usual_limit = self.session.input.limit_frames(door.max_login_frame_bytes);
        let (mechanism, exchange, is_bare) = self.agree_on_mechanism().await?;
        let mut exchange = Some(exchange);
        while let Some(begun) = exchange.take() {
            // Some clients hang up on a refused token, where they should acknowledge the refusal.
            let refused = |error: &LoginError| Closed::Login(format!("{mechanism}: {}", error.logged));
            let frame = self.next_frame().await.map_err(|closed| begun.refusal().map_or(closed, refused))?;
            let (head, token) = if is_bare { (None, frame) } else { self.unwrap_token(frame).await? };
            let (image, (renews, user)) =
                (self.cx.image(), (self.session.login.is_some(), self.session.identity.user().to_owned()));
            let step = move || {
                let (mut begun, find) =
                    (begun, |user: &str, hash| image.user(user)?.credentials.get(&hash).cloned());
                (begun.step(&token, &find, now_ms()), begun)
            };
            let (reply, lifetime_ms) = match self.helper().run(step).await {
                (Ok(Step::Challenge(challenge)), begun) => {
                    exchange = Some(begun);
                    (challenge, None)
                }
                (Ok(Step::Done { user: new, .. }), _) if renews && new != user => {
                    let told = "Cannot change principals during re-authentication".to_owned();
                    let logged = format!("{user:?} tried to renew its login as {new:?}");
                    return self.refuse(head, mechanism, LoginError { told, logged }).await;
                }
                (Ok(Step::Done { reply, user, expires_ms }), _) => {
                    let now_ms = now_ms();
                    let longest = door.longest_session.map(|longest| now_ms + longest.as_millis() as i64);
                    let expires_ms = expires_ms.into_iter().chain(longest).min();
                    self.session.login = Some(Login { mechanism, expires_ms });
                    self.shard.counters.borrow_mut().logins += 1;
                    self.become_user(&user);
                    // 0 would mean for ever.
                    (reply, expires_ms.map(|at| at.saturating_sub(now_ms).max(1)))
                }
                (Err(error), _) => return self.refuse(head, mechanism, error).await,
            };
            match head {
                Some(head) => {
                    let response = SaslAuthenticateResponse::default()
                        .with_auth_bytes(reply.into())
                        .with_session_lifetime_ms(lifetime_ms.filter(|_| head.version > 0).unwrap_or(0));
                    self.reply(head, &response).await?
                }
                None => {
                    self.out.bytes.extend((reply.len() as u32).to_be_bytes().into_iter().chain(reply));
                    self.flush().await?
                }
            }
        }
        self.session.input.limit_frames(usual_limit);
        Ok(())
    }

    /// Also says whether tokens will come bare, as they do after version 0 of the handshake.
    async fn agree_on_mechanism(&mut self) -> Result<(Mechanism, Exchange, bool), Closed> {
        let logins = self.door().logins.as_ref().expect("only a SASL listener has logins");
        loop {
            let (head, message) = split(self.next_frame().await?)?;
            if head.api == ApiKey::ApiVersions {
                self.cx.version = head.version;
                api::greet(&self.cx, head, message, &mut self.out.bytes).await?;
                self.flush().await?;
                self.take_turns_after_request().await;
                continue;
            }
            if head.api != ApiKey::SaslHandshake || !sasl::HANDSHAKE_VERSIONS.contains(&head.version) {
                return self.reject_out_of_turn(head).await;
            }
            let asked = guard::decode::<SaslHandshakeRequest>(message, head.version)?.mechanism;
            let chosen = Mechanism::parse(&asked)
                .filter(|&chosen| self.session.login.is_none_or(|old| old.mechanism == chosen))
                .and_then(|chosen| Some((chosen, logins.begin(chosen)?, head.version == 0)));
            let offered = logins.mechanisms().iter().map(|it| StrBytes::from_static_str(it.name()));
            let code = if chosen.is_some() { 0 } else { ErrorCode::UnsupportedSaslMechanism.code() };
            let response = SaslHandshakeResponse::default().with_mechanisms(offered.collect());
            self.reply(head, &response.with_error_code(code)).await?;
            return chosen.ok_or_else(|| {
                let asked = &asked[..asked.floor_char_boundary(50)];
                Closed::Login(format!("the mechanism {asked:?} is not in sasl.enabled.mechanisms"))
            });
        }
    }

    async fn unwrap_token(&mut self, frame: Bytes) -> Result<(Option<ResponseHead>, Bytes), Closed> {
        let (head, message) = split(frame)?;
        if head.api != ApiKey::SaslAuthenticate || !sasl::AUTHENTICATE_VERSIONS.contains(&head.version) {
            return self.reject_out_of_turn(head).await;
        }
        Ok((Some(head), guard::decode::<SaslAuthenticateRequest>(message, head.version)?.auth_bytes))
    }

    async fn reject_out_of_turn<T>(&mut self, head: ResponseHead) -> Result<T, Closed> {
        if sasl::put_out_of_turn(head, &mut self.out.bytes)? {
            self.flush().await?;
        }
        Err(Closed::Login(format!(
            "it sent {:?} before it had logged in; set the client's security.protocol to {}",
            head.api,
            self.cx.config.listeners[self.session.listener].protocol.name()
        )))
    }

    /// The delay slows down both guessing, and clients that try again at once.
    async fn refuse(
        &mut self,
        head: Option<ResponseHead>,
        with: Mechanism,
        error: LoginError,
    ) -> Result<(), Closed> {
        task::sleep(self.cx.config.security.failed_login_delay).await;
        if let Some(head) = head {
            let response = SaslAuthenticateResponse::default()
                .with_error_code(ErrorCode::SaslAuthenticationFailed.code())
                .with_error_message(Some(error.told.into()));
            _ = self.reply(head, &response).await;
        }
        Err(Closed::Login(format!("{}: {}", with.name(), error.logged)))
    }

    async fn reply(&mut self, head: ResponseHead, response: &impl Encodable) -> Result<(), Closed> {
        head.put_response(&mut self.out.bytes, response)?;
        self.flush().await
    }

    /// Without its length.
    async fn next_frame(&mut self) -> Result<Bytes, Closed> {
        loop {
            if let Some(len) = self.session.input.whole_frame()? {
                // A copy, since it waits for a thread.
                return Ok(Bytes::copy_from_slice(&self.session.input.take(len)[PREFIX_BYTES..]));
            }
            self.receive(None).await?;
        }
    }
}

fn split(frame: Bytes) -> Result<(ResponseHead, Bytes), Closed> {
    let (head, message) = RequestHead::parse(&frame)?;
    Ok((head.response_head(), frame.slice_ref(message)))
}
