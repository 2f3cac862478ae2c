//! How a broker gets into etcd: TLS, a client certificate, a password.

use std::error::Error as _;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Error, Identity, TlsOptions};
use shardlog_security::tls::PemStores;
use shardlog_security::{Properties, SecurityError};

use super::members::says;

/// Checking a password costs etcd tens of milliseconds of CPU, so a wrong one is not repeated at once.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// The default is plain HTTP without a login.
#[derive(Clone, Default)]
pub struct EtcdAccess {
    stores: Option<Arc<PemStores>>,
    login: Option<Arc<Login>>,
}

struct Login {
    user: String,
    password: String,
    has_warned: AtomicBool,
}

impl EtcdAccess {
    /// The keys that [`Self::with_tls`] takes. The broker has each with `etcd.` in front.
    pub const TLS_KEYS: [&str; 5] = [
        "ssl.key.password",
        "ssl.keystore.location",
        "ssl.keystore.password",
        "ssl.truststore.location",
        "ssl.truststore.password",
    ];

    /// For `https://` endpoints. Blocks to read the stores.
    pub fn with_tls(self, properties: &Properties) -> Result<Self, SecurityError> {
        let stores = PemStores::load(properties).map_err(|error| SecurityError(in_etcds_keys(error.0)))?;
        Ok(Self { stores: Some(Arc::new(stores)), ..self })
    }

    pub fn with_login(self, user: &str, password: &str) -> Self {
        let login =
            Login { user: user.into(), password: password.into(), has_warned: AtomicBool::new(false) };
        Self { login: Some(Arc::new(login)), ..self }
    }

    /// Uses the stores as they are on disk now, and logs in.
    pub(super) async fn connect(&self, endpoint: &str, mut options: ConnectOptions) -> Result<Client, Error> {
        if let Some(stores) = self.stores.as_ref().filter(|_| endpoint.starts_with("https://")) {
            options = options.with_tls(tls_options(stores).await);
        }
        let Some(login) = &self.login else { return Client::connect([endpoint], Some(options)).await };
        // A token ends when it is idle for some minutes, and when etcd restarts.
        let logging_in =
            options.clone().with_user(&login.user, &login.password).with_auto_token_refresh(true);
        match Client::connect([endpoint], Some(logging_in)).await {
            // So that brokers can get the password before etcd asks for it. Once it does, a request
            // fails, which drops this client, and the next one logs in.
            Err(error) if says(&error, "authentication is not enabled") => {
                if !login.has_warned.swap(true, Ordering::Relaxed) {
                    tracing::warn!(
                        "etcd.username is set, but etcd lets anyone in; run `etcdctl auth enable`"
                    );
                }
                Client::connect([endpoint], Some(options)).await
            }
            Err(error) if says(&error, WRONG_PASSWORD) => {
                tokio::time::sleep(PAUSE_AFTER_REFUSAL).await;
                Err(error)
            }
            outcome => outcome,
        }
    }
}

impl fmt::Debug for EtcdAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.login.as_ref().map(|login| &login.user);
        f.debug_struct("EtcdAccess").field("tls", &self.stores.is_some()).field("user", &user).finish()
    }
}

async fn tls_options(stores: &Arc<PemStores>) -> TlsOptions {
    let reloading = stores.clone();
    let reload = move || {
        if let Err(error) = reloading.reload() {
            tracing::warn!("{}; the earlier one stays in use", in_etcds_keys(error.0));
        }
    };
    _ = tokio::task::spawn_blocking(reload).await;
    let pem = stores.current();
    let options = TlsOptions::new().ca_certificate(Certificate::from_pem(&pem.trusted));
    match &pem.identity {
        Some((chain, key)) => options.identity(Identity::from_pem(chain, key)),
        None => options,
    }
}

const WRONG_PASSWORD: &str = "authentication failed";
pub(super) const NOT_PERMITTED: &str = "permission denied";

/// The cause and the remedy, if the error is about getting in.
pub(super) fn explain(error: &Error) -> Option<String> {
    let words = if says(error, WRONG_PASSWORD) {
        "it refused the login; correct etcd.username and etcd.password"
    } else if says(error, "user name is empty") {
        "it wants a login; set etcd.username and etcd.password, or etcd.ssl.keystore.location"
    } else if says(error, NOT_PERMITTED) {
        "permission denied; give the broker's etcd user a role with readwrite on etcd.prefix"
    } else {
        let Error::GRpcStatus(status) = error else { return None };
        return shardlog_security::tls::explain_within(status).map(in_etcds_keys);
    };
    Some(words.to_owned())
}

/// What to add to the cause when a member takes a new connection and then hangs up. That is all that
/// shows of a refused client certificate in TLS 1.3, and of plain HTTP at a port with TLS.
pub(super) fn hint(error: &Error, endpoint: &str) -> &'static str {
    let Error::GRpcStatus(status) = error else { return "" };
    let mut causes = std::iter::successors(status.source(), |&cause| cause.source()).peekable();
    let never_connected = |cause: String| cause.contains("tcp connect error") || cause.contains("dns error");
    if causes.peek().is_none()
        || explain(error).is_some()
        || causes.map(ToString::to_string).any(never_connected)
    {
        ""
    } else if endpoint.starts_with("https://") {
        "; if it wants a client certificate, check that etcd.ssl.keystore.location has one that it trusts"
    } else {
        "; if it has TLS, write https://"
    }
}

fn in_etcds_keys(message: String) -> String {
    let message =
        message.replace("security.protocol matches the listener's", "etcd.endpoints has etcd's scheme");
    EtcdAccess::TLS_KEYS.iter().fold(message, |message, key| message.replace(key, &format!("etcd.{key}")))
}
