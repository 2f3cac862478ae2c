//! The keys that [`ClientSecurity::load`](crate::ClientSecurity::load) reads.

use std::fmt;

use shardlog_security::Properties;

/// Their values, which `Debug` leaves out.
#[derive(Clone, Default)]
pub(crate) struct SecurityKeys(pub Properties);

impl fmt::Debug for SecurityKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

const KEYS: &str = "\
    security.protocol security.providers \
    ssl.keystore.location ssl.keystore.password ssl.keystore.type ssl.keystore.key ssl.keystore.certificate.chain \
    ssl.key.password ssl.truststore.location ssl.truststore.password ssl.truststore.type ssl.truststore.certificates \
    ssl.endpoint.identification.algorithm ssl.cipher.suites ssl.enabled.protocols ssl.protocol ssl.provider \
    ssl.engine.factory.class ssl.keymanager.algorithm ssl.trustmanager.algorithm ssl.secure.random.implementation \
    sasl.mechanism sasl.jaas.config sasl.login.class sasl.login.callback.handler.class \
    sasl.client.callback.handler.class sasl.login.connect.timeout.ms sasl.login.read.timeout.ms \
    sasl.login.refresh.window.factor sasl.login.retry.backoff.ms sasl.login.retry.backoff.max.ms \
    sasl.oauthbearer.token.endpoint.url sasl.oauthbearer.scope sasl.oauthbearer.header.urlencode \
    sasl.oauthbearer.client.credentials.client.id sasl.oauthbearer.client.credentials.client.secret \
    sasl.oauthbearer.jwt.retriever.class sasl.oauthbearer.assertion.file sasl.oauthbearer.assertion.private.key.file";

/// Read only to be refused, with the name that Java has for them.
const LIBRDKAFKA_KEYS: &str =
    "ssl.ca.location ssl.certificate.location ssl.key.location sasl.mechanisms sasl.username sasl.password";

/// Whether [`ClientSecurity::load`](crate::ClientSecurity::load) reads this key.
pub fn is_security_key(key: &str) -> bool {
    KEYS.split(' ').chain(LIBRDKAFKA_KEYS.split(' ')).any(|known| known == key)
}
