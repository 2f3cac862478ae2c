//! A client's stores as PEM text, for a library that sets up TLS by itself.

use std::sync::Arc;

use super::reloading::Reloading;
use super::{pem, stores};
use crate::settings::Settings;
use crate::{Properties, Result};

/// What `ssl.keystore.*` and `ssl.truststore.*` name, checked as for any client.
pub struct PemStores(Reloading<Pem>);

pub struct Pem {
    pub trusted: String,
    /// The client's chain, and its key.
    pub identity: Option<(String, String)>,
}

impl PemStores {
    /// Blocks to read the stores.
    pub fn load(properties: &Properties) -> Result<Self> {
        Reloading::load(properties, build).map(Self)
    }

    pub fn current(&self) -> Arc<Pem> {
        self.0.current()
    }

    /// As [`ServerTls::reload`](super::ServerTls::reload).
    pub fn reload(&self) -> Result<bool> {
        self.0.reload()
    }
}

fn build(settings: Settings<'_>) -> Result<Pem> {
    let encode = |all: &stores::Certificates| all.iter().map(|der| pem::encode("CERTIFICATE", der)).collect();
    let identity = stores::identity(settings)?.map(|own| (encode(&own.certified.cert), own.key_pem));
    Ok(Pem { trusted: encode(&stores::trusted(settings)?), identity })
}
