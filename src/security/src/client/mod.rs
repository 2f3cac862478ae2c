//! How a client connects and logs in. Read [`ClientSecurity`] first.

mod exchange;
mod scram;

use std::fmt;
use std::sync::Arc;

pub use exchange::ClientExchange;
use exchange::Login;

use crate::settings::Settings;
use crate::tls::ClientTls;
use crate::{Properties, Protocol, Result, error, quoted};

/// A client's `security.protocol`, stores and credentials. The default is plaintext. Clones share
/// one state, and only clones are equal.
#[derive(Clone, Default)]
pub struct ClientSecurity(Option<Arc<Secured>>);

struct Secured {
    protocol: Protocol,
    tls: Option<ClientTls>,
    login: Option<Arc<Login>>,
}

impl ClientSecurity {
    /// From a Java client's properties. Blocks to read the stores and to get a token.
    pub fn load(properties: &Properties) -> Result<Self> {
        let settings = Settings::new(properties);
        let name = settings.get("security.protocol").unwrap_or("PLAINTEXT");
        let protocol = Protocol::parse(name).ok_or_else(|| {
            error!("security.protocol is {}; use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL", quoted(name))
        })?;
        if protocol == Protocol::Plaintext {
            return Ok(Self(None));
        }
        for (librdkafkas, javas) in [
            ("ssl.ca.location", "ssl.truststore.location"),
            ("ssl.certificate.location", "ssl.keystore.location"),
            ("ssl.key.location", "ssl.keystore.location"),
            ("sasl.mechanisms", "sasl.mechanism"),
            ("sasl.username", "sasl.jaas.config"),
            ("sasl.password", "sasl.jaas.config"),
        ] {
            settings.refuse(librdkafkas, &format!("it is librdkafka's, so use Java's {javas}"))?;
        }
        let tls = protocol.has_tls().then(|| ClientTls::load(properties)).transpose()?;
        let login = protocol.has_sasl().then(|| Login::load(settings).map(Arc::new)).transpose()?;
        Ok(Self(Some(Arc::new(Secured { protocol, tls, login }))))
    }

    pub fn protocol(&self) -> Protocol {
        self.0.as_ref().map_or(Protocol::Plaintext, |secured| secured.protocol)
    }

    /// The TLS state for a new connection to `host`, if the protocol has TLS.
    pub fn tls(&self, host: &str) -> Result<Option<rustls::ClientConnection>> {
        self.client_tls().map(|tls| tls.connect(host)).transpose()
    }

    pub fn tls_config(&self) -> Option<Arc<rustls::ClientConfig>> {
        self.client_tls().map(ClientTls::config)
    }

    /// Blocks to reload stores that have changed, and to renew a token that is due. After an error
    /// the old ones stay in use.
    pub fn refresh(&self) -> Result<()> {
        let stores = self.client_tls().map_or(Ok(false), ClientTls::reload);
        let token = self.credentials().map_or(Ok(()), |login| login.refresh());
        stores.and(token)
    }

    /// Starts a login, if the protocol has one. Blocks only to replace a token that has expired.
    pub fn login(&self) -> Result<Option<ClientExchange>> {
        self.credentials().map(ClientExchange::new).transpose()
    }

    fn client_tls(&self) -> Option<&ClientTls> {
        self.0.as_ref()?.tls.as_ref()
    }

    fn credentials(&self) -> Option<&Arc<Login>> {
        self.0.as_ref()?.login.as_ref()
    }
}

impl PartialEq for ClientSecurity {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl Eq for ClientSecurity {}

impl fmt::Debug for ClientSecurity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientSecurity")
            .field("protocol", &self.protocol())
            .field("mechanism", &self.credentials().map(|login| login.mechanism()))
            .finish()
    }
}
