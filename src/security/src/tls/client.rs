//! The TLS side of a client.

use std::fmt;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection};

use super::options::{Options, unusable};
use super::reloading::Reloading;
use super::verify::{ServerVerifier, Trust};
use super::{explain, stores};
use crate::settings::Settings;
use crate::{Properties, Result, SecurityError, error, quoted};

/// Whom a client trusts, and its own certificate if it has one.
pub struct ClientTls(Reloading<ClientConfig>);

impl ClientTls {
    /// Blocks to read the stores.
    pub fn load(properties: &Properties) -> Result<Self> {
        Reloading::load(properties, build).map(Self)
    }

    /// What a new connection should use.
    pub fn config(&self) -> Arc<ClientConfig> {
        self.0.current()
    }

    /// As [`ServerTls::reload`](super::ServerTls::reload).
    pub fn reload(&self) -> Result<bool> {
        self.0.reload()
    }

    /// The name that the certificate of `host`, a DNS name or an IP address, must have.
    pub fn server_name(host: &str) -> Result<ServerName<'static>> {
        ServerName::try_from(host.trim_start_matches('[').trim_end_matches(']').to_owned()).map_err(|_| {
            error!("{} is no name that TLS can check; use a DNS name or an IP address", quoted(host))
        })
    }

    pub fn connect(&self, host: &str) -> Result<ClientConnection> {
        ClientConnection::new(self.config(), Self::server_name(host)?)
            .map_err(|cause| SecurityError(explain(&cause)))
    }
}

impl fmt::Debug for ClientTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientTls").finish_non_exhaustive()
    }
}

fn build(settings: Settings<'_>) -> Result<ClientConfig> {
    const IDENTIFICATION: &str = "ssl.endpoint.identification.algorithm";
    let checks_name = match settings.raw(IDENTIFICATION).unwrap_or("https") {
        "" => false,
        https if https.eq_ignore_ascii_case("https") => true,
        other => {
            let other = quoted(other);
            return Err(error!(
                "{IDENTIFICATION} is {other}; use https, or leave it empty to accept any name"
            ));
        }
    };
    let Options { provider, versions } = Options::read(settings)?;
    let verifier = ServerVerifier { trust: Trust::load(settings, &provider)?, checks_name };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .map_err(unusable)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match stores::identity(settings)? {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified)))
        }
        None => builder.with_no_client_auth(),
    })
}
