//! Certificates and signed tokens, made afresh for each test. See [`Authority`] and [`TokenIssuer`].

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair as _};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    date_time_ymd,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{PATIENCE, now_ms};

/// A certificate authority. Dropping it deletes its files, and those of what it issued.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    issued: AtomicUsize,
    dir: TempDir,
}

/// The paths of a key and its certificate, in PEM.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Both in one file, for `ssl.keystore.location`.
    pub keystore: String,
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = params(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let dir = TempDir::with_prefix("pki-").unwrap();
        write(&dir, "ca.crt", &issuer.pem());
        Self { issuer, issued: AtomicUsize::new(0), dir }
    }

    /// The path of its own certificate in PEM, for `ssl.truststore.location`.
    pub fn truststore(&self) -> String {
        self.path("ca.crt")
    }

    /// A client's session that trusts this authority alone, and shows `identity` if asked.
    pub fn session(&self, identity: Option<&Identity>) -> rustls::ClientConnection {
        use rustls::pki_types::pem::PemObject;
        use rustls::pki_types::{CertificateDer, PrivateKeyDer};
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.truststore()).unwrap()).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let config =
            rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.unwrap().with_root_certificates(roots);
        let config = match identity {
            Some(Identity { keystore, .. }) => {
                let chain = vec![CertificateDer::from_pem_file(keystore).unwrap()];
                config.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(keystore).unwrap()).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        rustls::ClientConnection::new(config.into(), "127.0.0.1".try_into().unwrap()).unwrap()
    }

    /// A place for a file of the test's own.
    pub fn path(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    /// The subject is `CN=name`. It serves a client, and a server at `127.0.0.1` or `localhost`.
    pub fn issue(&self, name: &str) -> Identity {
        self.issue_for(name, &["127.0.0.1", "localhost"])
    }

    pub fn issue_for(&self, name: &str, hosts: &[&str]) -> Identity {
        self.sign(&params(name, hosts))
    }

    pub fn issue_expired(&self, name: &str) -> Identity {
        let mut params = params(name, &["127.0.0.1", "localhost"]);
        params.not_after = date_time_ymd(2001, 1, 1);
        self.sign(&params)
    }

    fn sign(&self, params: &CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        let (certificate, key) = (params.signed_by(&key, &self.issuer).unwrap().pem(), key.serialize_pem());
        let number = self.issued.fetch_add(1, Ordering::Relaxed);
        Identity {
            keystore: write(&self.dir, &format!("{number}.pem"), &format!("{key}{certificate}")),
            certificate: write(&self.dir, &format!("{number}.crt"), &certificate),
            key: write(&self.dir, &format!("{number}.key"), &key),
        }
    }
}

fn params(name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(Vec::from_iter(hosts.iter().map(|&host| host.to_owned()))).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::ExplicitNoCa;
    params
}

fn write(dir: &TempDir, name: &str, contents: &str) -> String {
    let path = dir.path().join(name);
    std::fs::write(&path, contents).unwrap();
    path.display().to_string()
}

/// Signs tokens with a key of its own (ES256). Clones share the key.
#[derive(Clone)]
pub struct TokenIssuer {
    key: Arc<EcdsaKeyPair>,
    dir: Arc<TempDir>,
}

impl TokenIssuer {
    /// What a broker needs as `sasl.oauthbearer.expected.audience`.
    pub const AUDIENCE: &str = "kafka";
    pub const ISSUER: &str = "tests";

    pub fn generate() -> Self {
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        Self { key: Arc::new(key), dir: Arc::new(TempDir::with_prefix("tokens-").unwrap()) }
    }

    pub fn jwks(&self) -> String {
        let (x, y) = self.coordinates();
        let key = json!({ "kty": "EC", "crv": "P-256", "use": "sig", "kid": self.key_id(), "x": x, "y": y });
        json!({ "keys": [key] }).to_string()
    }

    /// A `file:` URL for `sasl.oauthbearer.jwks.endpoint.url`.
    pub fn jwks_file_url(&self) -> String {
        format!("file:{}", write(&self.dir, "jwks.json", &self.jwks()))
    }

    /// A token for `user` that ends in so many seconds, which may be negative.
    pub fn token(&self, user: &str, seconds: i64) -> String {
        let now = now_ms() / 1000;
        self.sign(&json!({ "sub": user, "iss": Self::ISSUER, "aud": Self::AUDIENCE, "iat": now, "exp": now + seconds }))
    }

    /// The same in a file, as a URL for `sasl.oauthbearer.token.endpoint.url`.
    pub fn token_file_url(&self, user: &str, seconds: i64) -> String {
        format!("file:{}", write(&self.dir, &format!("{user}.jwt"), &self.token(user, seconds)))
    }

    pub fn sign(&self, claims: &Value) -> String {
        let header = json!({ "alg": "ES256", "typ": "JWT", "kid": self.key_id() });
        let signed = [&header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = self.key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }

    /// Serves the JWKS, and tokens that last so many seconds, over HTTP on loopback.
    pub fn serve(&self, seconds: i64) -> TokenServer {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = TokenServer { address: listener.local_addr().unwrap(), state: Arc::default() };
        let (issuer, state) = (self.clone(), server.state.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !state.is_over.load(Ordering::SeqCst))
            {
                // A client that hangs up is its test's concern.
                _ = issuer.answer(stream, seconds, &state.issued);
            }
        });
        server
    }

    fn answer(&self, mut stream: TcpStream, seconds: i64, issued: &AtomicUsize) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut reader = BufReader::new(&stream);
        let head: Vec<_> =
            (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| {
            let mut headers = head.iter().filter_map(|line| line.split_once(": "));
            headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
        };
        let mut form = String::new();
        let length = header("Content-Length").and_then(|length| length.parse().ok());
        reader.take(length.unwrap_or(0)).read_to_string(&mut form)?;
        let client = header("Authorization").and_then(|value| {
            let pair = String::from_utf8(BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok()?).ok()?;
            let (id, secret) = pair.split_once(':')?;
            (secret == format!("{id}-secret") && form.contains("grant_type=client_credentials"))
                .then(|| id.to_owned())
        });
        let asks = |what| head.first().is_some_and(|line| line.starts_with(what));
        let (status, body) = match client {
            _ if asks("GET /jwks ") => ("200 OK", self.jwks()),
            Some(id) if asks("POST /token ") => {
                issued.fetch_add(1, Ordering::SeqCst);
                let token = self.token(&id, seconds);
                (
                    "200 OK",
                    json!({ "access_token": token, "token_type": "Bearer", "expires_in": seconds })
                        .to_string(),
                )
            }
            _ => ("401 Unauthorized", json!({ "error": "invalid_client" }).to_string()),
        };
        let headers =
            format!("Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close", body.len());
        stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes())
    }

    fn coordinates(&self) -> (String, String) {
        let (x, y) = self.key.public_key().as_ref()[1..].split_at(32);
        (BASE64_URL_SAFE_NO_PAD.encode(x), BASE64_URL_SAFE_NO_PAD.encode(y))
    }

    fn key_id(&self) -> String {
        self.coordinates().0[..12].to_owned()
    }
}

/// An identity provider. The client id `ann`, with the secret `ann-secret`, gets a token for the user `ann`.
pub struct TokenServer {
    address: SocketAddr,
    state: Arc<ServerState>,
}

#[derive(Default)]
struct ServerState {
    issued: AtomicUsize,
    is_over: AtomicBool,
}

impl TokenServer {
    pub fn jwks_url(&self) -> String {
        format!("http://{}/jwks", self.address)
    }

    pub fn token_url(&self) -> String {
        format!("http://{}/token", self.address)
    }

    /// How many tokens it has given out.
    pub fn issued(&self) -> usize {
        self.state.issued.load(Ordering::SeqCst)
    }
}

impl Drop for TokenServer {
    fn drop(&mut self) {
        self.state.is_over.store(true, Ordering::SeqCst);
        _ = TcpStream::connect(self.address);
    }
}
