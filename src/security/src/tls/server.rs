//! The TLS side of one listener.

use std::fmt;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::SingleCertAndKey;
use x509_parser::parse_x509_certificate;

use super::mapping::Rules;
use super::options::{Options, SUITES, unusable};
use super::reloading::Reloading;
use super::verify::{ClientVerifier, Trust};
use super::{stores, subject};
use crate::settings::Settings;
use crate::{Properties, Result, error, quoted};

/// A listener's certificate, whom it trusts, and how it names them.
pub struct ServerTls(Reloading<Loaded>);

struct Loaded {
    config: Arc<ServerConfig>,
    rules: Rules,
}

impl ServerTls {
    /// Blocks to read the stores.
    pub fn load(properties: &Properties) -> Result<Self> {
        Reloading::load(properties, build).map(Self)
    }

    /// What a new connection should use.
    pub fn config(&self) -> Arc<ServerConfig> {
        self.0.current().config.clone()
    }

    /// Blocks to read the stores again, and says whether they had changed. On an error the old ones
    /// stay in use, and the same error is not given twice in a row.
    pub fn reload(&self) -> Result<bool> {
        self.0.reload()
    }

    /// The name, without `User:`, of a peer whose chain the handshake has verified.
    pub fn principal(&self, peer: Option<&[CertificateDer<'_>]>) -> Result<String> {
        let Some(leaf) = peer.and_then(<[_]>::first) else { return Ok("ANONYMOUS".to_owned()) };
        let (_, certificate) = parse_x509_certificate(leaf)
            .map_err(|_| error!("the subject of the client's certificate cannot be read; issue it again"))?;
        self.0.current().rules.apply(&subject::rfc2253(certificate.subject()))
    }
}

impl fmt::Debug for ServerTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerTls").finish_non_exhaustive()
    }
}

fn build(settings: Settings<'_>) -> Result<Loaded> {
    let Options { provider, versions } = Options::read(settings)?;
    let rules = Rules::parse(settings.get(Rules::KEY).unwrap_or("DEFAULT"))?;
    let identity = stores::identity(settings)?.ok_or_else(|| {
        error!(
            "TLS needs a certificate; set {} to a PEM or PKCS12 file with it and its key",
            stores::KEYSTORE
        )
    })?;
    let client_auth = settings.get("ssl.client.auth").unwrap_or("none");
    let verifier = match &*client_auth.to_lowercase() {
        "none" => {
            // Unused, but a store that is wrong should be found now, not when it is first needed.
            if stores::has_trust_store(settings) {
                stores::trusted(settings)?;
            }
            WebPkiClientVerifier::no_client_auth()
        }
        mode @ ("required" | "requested") => {
            if !stores::has_trust_store(settings) {
                tracing::warn!(
                    "ssl.client.auth is {mode} without {}, so a certificate from any authority that this \
                     system trusts logs in",
                    stores::TRUSTSTORE
                );
            }
            Arc::new(ClientVerifier::new(Trust::load(settings, &provider)?, mode == "required"))
        }
        _ => {
            return Err(error!(
                "ssl.client.auth is {}; use required, requested or none",
                quoted(client_auth)
            ));
        }
    };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .map_err(unusable)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified)));
    config.ignore_client_order = settings.get(SUITES).is_some();
    Ok(Loaded { config: Arc::new(config), rules })
}
