//! What security costs: TLS beside Kafka's, ACLs and a burst of logins; and how well quotas hold.

pub mod acls;
pub mod logins;
pub mod quotas;
pub mod tls;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use shardlog_client::ClientConfig;
use shardlog_client::blocking::Admin;
use shardlog_harness::pki::Authority;
use shardlog_kafka::Port;

use crate::Setup;
use crate::server::{Secured, Server};

/// A certificate, and the properties of a client that trusts it.
struct Certified {
    _authority: Authority,
    keystore: String,
    protocol: &'static str,
    client: Vec<(String, String)>,
    client_file: PathBuf,
}

impl Certified {
    fn new(protocol: &'static str, login: &[(&str, &str)]) -> Result<Self> {
        let authority = Authority::new("perf");
        let truststore = authority.truststore();
        let tls = [
            ("security.protocol", protocol),
            ("ssl.truststore.type", "PEM"),
            ("ssl.truststore.location", &truststore),
            // What both brokers would choose anyway.
            ("ssl.cipher.suites", "TLS_AES_256_GCM_SHA384"),
        ];
        let client =
            Vec::from_iter(tls.iter().chain(login).map(|&(key, value)| (key.to_owned(), value.to_owned())));
        let client_file = authority.path("client.properties").into();
        fs::write(
            &client_file,
            String::from_iter(client.iter().map(|(key, value)| format!("{key}={value}\n"))),
        )?;
        let keystore = authority.issue("broker").keystore;
        Ok(Self { _authority: authority, keystore, protocol, client, client_file })
    }

    /// A broker whose load goes to a second listener, with this certificate.
    fn start(&self, setup: &Setup, column: usize, settings: &[(&str, &str)]) -> Result<Server> {
        let secured = Secured {
            protocol: self.protocol,
            port: Port::reserve()?,
            client_file: self.client_file.clone(),
        };
        let tls = [("ssl.keystore.type", "PEM"), ("ssl.keystore.location", &self.keystore)];
        let server = Server::of_column_secured(setup, column, &[&tls, settings].concat(), Some(secured))?;
        server.first_acknowledgement().map(|_| server)
    }
}

fn admin(server: &Server) -> Result<Admin> {
    Ok(Admin::connect(ClientConfig::new(&server.address))?)
}
