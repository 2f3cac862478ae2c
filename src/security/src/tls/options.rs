//! The TLS versions and cipher suites that the settings allow.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use crate::settings::Settings;
use crate::{Result, SecurityError, error, quoted};

pub(super) const SUITES: &str = "ssl.cipher.suites";
const VERSIONS: &str = "ssl.enabled.protocols";

pub(super) struct Options {
    pub provider: Arc<CryptoProvider>,
    pub versions: Vec<&'static SupportedProtocolVersion>,
}

impl Options {
    pub fn read(settings: Settings<'_>) -> Result<Self> {
        for key in ["ssl.provider", "ssl.secure.random.implementation", "security.providers"] {
            settings.only(key, &[])?;
        }
        settings.only_classes("ssl.engine.factory.class", &["ssl.DefaultSslEngineFactory"])?;
        settings.only("ssl.keymanager.algorithm", &["SunX509", "NewSunX509", "PKIX"])?;
        settings.only("ssl.trustmanager.algorithm", &["PKIX", "SunX509", "SunPKIX", "X509"])?;

        let mut provider = aws_lc_rs::default_provider();
        provider.cipher_suites = suites(settings, &provider.cipher_suites)?;
        let mut versions = versions(settings)?;
        versions.retain(|&version| provider.cipher_suites.iter().any(|suite| suite.version() == version));
        if versions.is_empty() {
            return Err(error!(
                "{SUITES} has no suite for the versions that {VERSIONS} and ssl.protocol allow; add one"
            ));
        }
        Ok(Self { provider: Arc::new(provider), versions })
    }
}

pub(super) fn unusable(cause: rustls::Error) -> SecurityError {
    error!("{SUITES} and {VERSIONS} do not go together ({cause}); remove one of them")
}

/// A list allows, and does not demand: older entries, which most files still have, are passed over.
fn versions(settings: Settings<'_>) -> Result<Vec<&'static SupportedProtocolVersion>> {
    const OBSOLETE: [&str; 5] = ["TLSv1.1", "TLSv1", "SSLv3", "SSLv2", "SSLv2Hello"];
    settings.only("ssl.protocol", &["TLSv1.3", "TLSv1.2", "TLS"])?;
    let listed = settings.list(VERSIONS);
    for name in listed.iter().filter(|name| !["TLSv1.2", "TLSv1.3"].contains(name)) {
        if !OBSOLETE.contains(name) {
            return Err(error!("{VERSIONS} has {}, which is no version; use TLSv1.2,TLSv1.3", quoted(name)));
        }
        tracing::warn!("{VERSIONS}: {name} is obsolete and stays off");
    }
    let stops_at_12 = settings.get("ssl.protocol").is_some_and(|name| name.eq_ignore_ascii_case("TLSv1.2"));
    let versions: Vec<_> = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)]
        .into_iter()
        .skip(stops_at_12.into())
        .filter(|(name, _)| listed.is_empty() || listed.contains(name))
        .map(|(_, version)| version)
        .collect();
    if versions.is_empty() {
        return Err(error!("{VERSIONS} and ssl.protocol leave no version to use; allow TLSv1.2 or TLSv1.3"));
    }
    Ok(versions)
}

fn suites(settings: Settings<'_>, known: &[SupportedCipherSuite]) -> Result<Vec<SupportedCipherSuite>> {
    let listed = settings.list(SUITES);
    if listed.is_empty() {
        return Ok(known.to_vec());
    }
    let name = |suite: &SupportedCipherSuite| format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
    let find = |wanted: &&str| known.iter().find(|suite| name(suite) == *wanted).copied();
    let suites: Vec<_> = listed.iter().filter_map(find).collect();
    let missing: Vec<_> = listed.iter().filter(|wanted| find(wanted).is_none()).copied().collect();
    if suites.is_empty() {
        let choices = known.iter().map(name).collect::<Vec<_>>().join(", ");
        return Err(error!("{SUITES} has no suite that shardlog has; choose from {choices}"));
    }
    if !missing.is_empty() {
        tracing::warn!("{SUITES}: shardlog does not have {}; the others are used", missing.join(", "));
    }
    Ok(suites)
}
