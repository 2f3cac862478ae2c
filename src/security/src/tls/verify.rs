//! Checking a peer's certificate: rustls's own checks, with the two freedoms that Java gives.
//!
//! A certificate that is itself in the trust store needs no chain, and a client may leave the host
//! name unchecked. The handshake's signature is checked in every case.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
};
use x509_parser::parse_x509_certificate;
use x509_parser::x509::X509Version;

use super::stores::{self, Certificates};
use crate::error;
use crate::settings::Settings;

#[derive(Debug)]
pub(super) struct Trust {
    certificates: Certificates,
    roots: Arc<RootCertStore>,
    subjects: Vec<DistinguishedName>,
    /// `None` without roots.
    clients: Option<Arc<dyn ClientCertVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn load(settings: Settings<'_>, provider: &Arc<CryptoProvider>) -> crate::Result<Self> {
        let certificates = stores::trusted(settings)?;
        let [mut all, mut roots] = [(); 2].map(|()| RootCertStore::empty());
        all.add_parsable_certificates(certificates.iter().cloned());
        if all.is_empty() {
            return Err(error!(
                "{} holds no certificate that can be used; add an authority's",
                stores::TRUSTSTORE
            ));
        }
        roots.add_parsable_certificates(certificates.iter().filter(|it| is_authority(it)).cloned());
        let (roots, algorithms) = (Arc::new(roots), provider.signature_verification_algorithms);
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build().ok();
        Ok(Self { certificates, subjects: all.subjects(), roots, clients, algorithms })
    }

    /// Whether `leaf` is itself trusted. It must still be in date.
    fn holds(&self, leaf: &CertificateDer<'_>, now: UnixTime) -> Result<bool, Error> {
        if !self.certificates.iter().any(|trusted| trusted.as_ref() == leaf.as_ref()) {
            return Ok(false);
        }
        let (_, certificate) = parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
        match now.as_secs() as i64 {
            now if now > certificate.validity().not_after.timestamp() => {
                Err(CertificateError::Expired.into())
            }
            now if now < certificate.validity().not_before.timestamp() => {
                Err(CertificateError::NotValidYet.into())
            }
            _ => Ok(true),
        }
    }
}

/// rustls would let any trusted certificate vouch for others, and so a trusted client name itself as it likes.
/// Version 1 has no way to say what it is.
fn is_authority(certificate: &CertificateDer<'_>) -> bool {
    parse_x509_certificate(certificate).is_ok_and(|(_, it)| it.is_ca() || it.version() == X509Version::V1)
}

/// The three methods that both of rustls's verifier traits have.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signature, &self.trust.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.trust.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.trust.algorithms.supported_schemes()
        }
    };
}

#[derive(Debug)]
pub(super) struct ServerVerifier {
    pub trust: Trust,
    pub checks_name: bool,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (trust, parsed) = (&self.trust, ParsedCertificate::try_from(leaf)?);
        if !trust.holds(leaf, now)? {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &trust.roots,
                issuers,
                now,
                trust.algorithms.all,
            )?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}

#[derive(Debug)]
pub(super) struct ClientVerifier {
    trust: Trust,
    required: bool,
}

impl ClientVerifier {
    pub fn new(trust: Trust, required: bool) -> Self {
        Self { trust, required }
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.trust.subjects
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.trust.holds(leaf, now)? {
            return Ok(ClientCertVerified::assertion());
        }
        self.trust
            .clients
            .as_ref()
            .ok_or(CertificateError::UnknownIssuer)?
            .verify_client_cert(leaf, issuers, now)
    }

    signature_checks!();
}
