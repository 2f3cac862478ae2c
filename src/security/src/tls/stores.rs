//! Key stores and trust stores: PEM or PKCS12, in a file or inline.
//!
//! The content decides the format, not `ssl.*.type`: Kafka's default type is JKS, under which Java
//! also reads the PKCS12 that `keytool` writes.

use std::sync::Arc;

use p12_keystore::error::Error as Pkcs12Error;
use p12_keystore::{KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::prelude::{X509Version, parse_x509_certificate};

use super::{pem, subject};
use crate::settings::{Settings, read_file};
use crate::{Result, SecurityError, error, now_ms, quoted};

pub(super) const KEYSTORE: &str = "ssl.keystore.location";
pub(super) const TRUSTSTORE: &str = "ssl.truststore.location";
const INLINE_KEY: &str = "ssl.keystore.key";
const INLINE_CHAIN: &str = "ssl.keystore.certificate.chain";
const INLINE_TRUSTED: &str = "ssl.truststore.certificates";
const TYPES: &[&str] = &["PEM", "PKCS12", "JKS"];

pub(crate) type Certificates = Vec<CertificateDer<'static>>;

/// A private key with its chain, whose first certificate is the key's and is valid now.
pub(crate) struct Identity {
    /// Unencrypted, for libraries that take nothing else.
    pub key_pem: String,
    pub certified: Arc<CertifiedKey>,
}

/// The bytes of a store, and how a message names it.
struct Store {
    name: String,
    bytes: Vec<u8>,
}

impl Store {
    fn inline(key: &str, text: &str) -> Self {
        Self { name: key.to_owned(), bytes: text.into() }
    }

    fn read(key: &str, path: &str) -> Result<Self> {
        let name = format!("{key}: {path}");
        let bytes = read_file(path)
            .map_err(|cause| error!("{name} cannot be read: {cause}; check the path and its permissions"))?;
        let java_type = match bytes.first_chunk() {
            Some([0xfe, 0xed, 0xfe, 0xed]) => "JKS",
            Some([0xce, 0xce, 0xce, 0xce]) => "JCEKS",
            _ => return Ok(Self { name, bytes }),
        };
        Err(error!(
            "{name} is a {java_type} store, which shardlog does not read; convert it to PKCS12 with: keytool \
             -importkeystore -srckeystore {path} -srcstoretype {java_type} -destkeystore {path}.p12 \
             -deststoretype PKCS12"
        ))
    }

    fn fault(&self, what: impl std::fmt::Display) -> SecurityError {
        error!("{} {what}", self.name)
    }

    fn sections(&self) -> Result<Vec<pem::Section>> {
        pem::sections(&self.bytes).map_err(|what| self.fault(what))
    }

    fn pem_certificates(&self) -> Result<Certificates> {
        let sections = self.sections()?.into_iter();
        Ok(sections.filter(|section| section.label == "CERTIFICATE").map(|s| s.der.into()).collect())
    }

    fn pem_key(&self, settings: Settings<'_>) -> Result<PrivateKeyDer<'static>> {
        let Some(key) = self.sections()?.into_iter().find(|s| s.label.ends_with("PRIVATE KEY")) else {
            return Err(self.fault("holds no private key; put the key in it, in PEM"));
        };
        Ok(match &*key.label {
            "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(key.der.into()),
            "EC PRIVATE KEY" => PrivateKeyDer::Sec1(key.der.into()),
            "ENCRYPTED PRIVATE KEY" => PrivateKeyDer::Pkcs8(self.decrypt(&key.der, settings)?.into()),
            _ => PrivateKeyDer::Pkcs8(key.der.into()),
        })
    }

    fn decrypt(&self, der: &[u8], settings: Settings<'_>) -> Result<Vec<u8>> {
        let password = settings.get("ssl.key.password").or(settings.get("ssl.keystore.password"));
        let password = password.ok_or_else(|| self.fault("holds an encrypted key; set ssl.key.password"))?;
        let encrypted = pkcs8::EncryptedPrivateKeyInfoRef::try_from(der).ok();
        let encrypted =
            encrypted.filter(|key| key.encryption_algorithm.pbes2().is_some()).ok_or_else(|| {
                self.fault(
                    "holds a key under a cipher that shardlog does not have; encrypt it again with: \
                 openssl pkcs8 -topk8 -v2 aes-256-cbc -in OLD.key -out NEW.key",
                )
            })?;
        let key = encrypted.decrypt(password);
        let key =
            key.map_err(|_| self.fault("does not open with this password; correct ssl.key.password"))?;
        Ok(key.as_bytes().to_vec())
    }

    fn pkcs12<T>(
        &self,
        settings: Settings<'_>,
        password_key: &str,
        open: impl Fn(&[u8], &str) -> Result<T, Pkcs12Error>,
    ) -> Result<T> {
        let password = settings.get(password_key);
        open(&self.bytes, password.unwrap_or_default()).map_err(|cause| match (cause, password) {
            (Pkcs12Error::MacError(_), None) => self.fault(format!("needs a password; set {password_key}")),
            (Pkcs12Error::MacError(_), Some(_)) => {
                self.fault(format!("does not open with this password; correct {password_key}"))
            }
            (Pkcs12Error::Pkcs5Error(_) | Pkcs12Error::UnpadError, _) => self.fault(format!(
                "has an entry that {password_key} does not open; give the store and its key one password"
            )),
            (Pkcs12Error::DerError(_), _) => self.fault(
                "is neither PEM nor a whole PKCS12 store; name a file that openssl or keytool wrote in one of these",
            ),
            (cause, _) => self.fault(format!("cannot be read ({cause}); export it again with keytool or as PEM")),
        })
    }
}

/// What `ssl.keystore.*` names, if anything.
pub(crate) fn identity(settings: Settings<'_>) -> Result<Option<Identity>> {
    settings.only("ssl.keystore.type", TYPES)?;
    let (store, key, chain) =
        match (settings.get(KEYSTORE), settings.get(INLINE_KEY), settings.get(INLINE_CHAIN)) {
            (None, None, None) => return Ok(None),
            (Some(path), None, None) => {
                let store = Store::read(KEYSTORE, path)?;
                let (key, chain) = if pem::is_pem(&store.bytes) {
                    (store.pem_key(settings)?, store.pem_certificates()?)
                } else {
                    pkcs12_identity(&store, settings)?
                };
                (store, key, chain)
            }
            (None, Some(key), Some(chain)) => {
                let store = Store::inline(INLINE_CHAIN, chain);
                let chain = store.pem_certificates()?;
                (store, Store::inline(INLINE_KEY, key).pem_key(settings)?, chain)
            }
            _ => return Err(error!("give either {KEYSTORE}, or both {INLINE_KEY} and {INLINE_CHAIN}")),
        };
    let leaf = chain.first().ok_or_else(|| {
        store.fault("holds no certificate; add the key's certificate, followed by those of its issuers")
    })?;
    let subject = check_certificate(&store, leaf)?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    let key_pem = pem::encode(label, key.secret_der());
    match CertifiedKey::from_der(chain, key, &provider) {
        Ok(certified) => Ok(Some(Identity { key_pem, certified: Arc::new(certified) })),
        Err(rustls::Error::InconsistentKeys(_)) => Err(store.fault(format!(
            "has a certificate for {subject} that does not match the private key; pair the key with the \
             certificate issued for it, and put that one first"
        ))),
        Err(rustls::Error::InvalidCertificate(cause)) => {
            Err(store.fault(format!("has a certificate that cannot be used ({cause}); issue a new one")))
        }
        Err(_) => Err(store.fault(
            "has a key of a kind that cannot be used; use RSA of 2048 bits or more, ECDSA or Ed25519",
        )),
    }
}

fn pkcs12_identity(store: &Store, settings: Settings<'_>) -> Result<(PrivateKeyDer<'static>, Certificates)> {
    let entries = store.pkcs12(settings, "ssl.keystore.password", |bytes, password| {
        KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict)
    })?;
    let (_, entry) = entries.private_key_chain().ok_or_else(|| {
        store.fault("holds no private key with a certificate; name the key store here, not the trust store")
    })?;
    let chain = entry.certs().iter().map(|certificate| certificate.as_der().to_vec().into()).collect();
    Ok((PrivateKeyDer::Pkcs8(entry.key().as_der().to_vec().into()), chain))
}

/// Gives the subject, quoted.
fn check_certificate(store: &Store, der: &[u8]) -> Result<String> {
    let (_, certificate) = parse_x509_certificate(der)
        .map_err(|_| store.fault("has a damaged certificate; copy or export it again"))?;
    let subject = quoted(&subject::rfc2253(certificate.subject()));
    let (validity, now) = (certificate.validity(), now_ms() / 1000);
    let fault = if now > validity.not_after.timestamp() {
        format!("expired on {}; renew it", validity.not_after)
    } else if now < validity.not_before.timestamp() {
        format!(
            "is not valid until {}; check this machine's clock, or use a current one",
            validity.not_before
        )
    } else if certificate.version() != X509Version::V3 {
        "is not X.509 version 3; issue it again with an extension, such as subjectAltName".to_owned()
    } else {
        return Ok(subject);
    };
    Err(store.fault(format!("has a certificate for {subject} that {fault}")))
}

/// What `ssl.truststore.*` names, or else the system's authorities. Never empty.
pub(crate) fn trusted(settings: Settings<'_>) -> Result<Certificates> {
    settings.only("ssl.truststore.type", TYPES)?;
    let store = match (settings.get(TRUSTSTORE), settings.get(INLINE_TRUSTED)) {
        (Some(path), None) => Store::read(TRUSTSTORE, path)?,
        (None, Some(text)) => Store::inline(INLINE_TRUSTED, text),
        (Some(_), Some(_)) => return Err(error!("give either {TRUSTSTORE} or {INLINE_TRUSTED}, not both")),
        (None, None) => {
            let system = rustls_native_certs::load_native_certs().certs;
            if system.is_empty() {
                return Err(error!("this system has no certificate authorities; set {TRUSTSTORE}"));
            }
            return Ok(system);
        }
    };
    let certificates = if pem::is_pem(&store.bytes) || settings.get(TRUSTSTORE).is_none() {
        store.pem_certificates()?
    } else {
        let archive = store.pkcs12(settings, "ssl.truststore.password", Pkcs12Archive::from_pkcs12)?;
        // Java trusts a key entry's own certificate, but not the rest of its chain.
        let only_certificates = archive.keys.is_empty();
        let bags = archive.certs.iter();
        let bags = bags.filter(|bag| only_certificates || bag.trusted || bag.local_key_id.is_some());
        bags.map(|bag| bag.cert.as_der().to_vec().into()).collect()
    };
    if certificates.is_empty() {
        return Err(store.fault("holds no certificate; add that of the authority to trust"));
    }
    if certificates.iter().any(|der| parse_x509_certificate(der).is_err()) {
        return Err(store.fault("has a damaged certificate; copy or export it again"));
    }
    Ok(certificates)
}

/// Whether the settings name a trust store of their own.
pub(super) fn has_trust_store(settings: Settings<'_>) -> bool {
    settings.get(TRUSTSTORE).or(settings.get(INLINE_TRUSTED)).is_some()
}
