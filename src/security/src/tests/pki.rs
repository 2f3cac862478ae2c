//! Certificates, and a handshake in memory.

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa,
    KeyPair,
};
use rustls::{Connection, ServerConnection};
use tempfile::TempDir;

use super::properties;
use crate::tls::{ServerTls, explain};
use crate::{ClientSecurity, Result, SecurityError};

pub struct Pki {
    pub authority: CertifiedIssuer<'static, KeyPair>,
    dir: TempDir,
}

pub fn params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".to_owned(), "::1".to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Pki {
    pub fn new() -> Self {
        let mut params = params("authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self { authority, dir: TempDir::new().unwrap() }
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.dir.path().join(name);
        std::fs::write(&path, contents).unwrap();
        path.display().to_string()
    }

    pub fn issue(&self, params: &CertificateParams) -> (KeyPair, Certificate) {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.authority).unwrap();
        (key, certificate)
    }

    pub fn keystore(&self, file: &str, params: &CertificateParams) -> String {
        let (key, certificate) = self.issue(params);
        self.write(file, key.serialize_pem() + &certificate.pem())
    }

    pub fn truststore(&self) -> String {
        self.write("trusted.pem", self.authority.pem())
    }

    pub fn server(&self, more: &[(&str, &str)]) -> Result<ServerTls> {
        let (own, trusted) = (self.keystore("server.pem", &params("server")), self.truststore());
        let stores = [("ssl.keystore.location", &*own), ("ssl.truststore.location", &*trusted)];
        ServerTls::load(&properties(&[&stores, more].concat()))
    }

    pub fn client(&self, more: &[(&str, &str)]) -> ClientSecurity {
        let trusted = self.truststore();
        let base = [("security.protocol", "ssl"), ("ssl.truststore.location", &*trusted)];
        ClientSecurity::load(&properties(&[&base, more].concat())).unwrap()
    }
}

/// The server's end, or the words of the end that failed first.
pub fn handshake(server: &ServerTls, client: &ClientSecurity, host: &str) -> Result<Connection> {
    let mut server = Connection::from(ServerConnection::new(server.config()).unwrap());
    let mut client = Connection::from(client.tls(host)?.unwrap());
    let carry = |from: &mut Connection, to: &mut Connection| {
        let mut bytes = Vec::new();
        while from.wants_write() {
            from.write_tls(&mut bytes).unwrap();
        }
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            to.read_tls(&mut rest).unwrap();
            to.process_new_packets().map_err(|error| SecurityError(explain(&error)))?;
        }
        Ok::<_, SecurityError>(())
    };
    while server.is_handshaking() || client.is_handshaking() {
        carry(&mut client, &mut server)?;
        carry(&mut server, &mut client)?;
    }
    Ok(server)
}

pub fn principal(server: &ServerTls, client: &ClientSecurity) -> Result<String> {
    server.principal(handshake(server, client, "localhost")?.peer_certificates())
}
