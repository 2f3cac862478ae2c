//! A broker with an authorizer, and a listener for each kind of login. A user's password is `NAME-secret`.

use shardlog_harness::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use shardlog_harness::messages::create_acls_request::AclCreation;
use shardlog_harness::messages::{
    AlterUserScramCredentialsRequest, CreateAclsRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use shardlog_harness::pki::{Authority, TokenIssuer, TokenServer};
use shardlog_harness::{Broker, Connection, text};
use shardlog_kafka::Port;
use shardlog_security::{Mechanism, scram};

use super::OAUTH;

pub struct Locked {
    /// Its own address is SASL_PLAINTEXT, for the test.
    pub broker: Broker,
    pub authority: Authority,
    pub provider: TokenServer,
    certificates_port: Port,
    sasl_port: Port,
}

/// A Java client's line for PLAIN or SCRAM.
pub fn java_login(mechanism: &str, user: &str) -> String {
    let module = Mechanism::parse(mechanism).unwrap().login_module();
    format!("sasl.jaas.config={module} required username=\"{user}\" password=\"{user}-secret\";\n")
}

impl Locked {
    pub fn start(settings: &[(&str, &str)]) -> Self {
        let mut locked = Self::stopped(settings);
        locked.broker.launch();
        locked
    }

    pub fn stopped(settings: &[(&str, &str)]) -> Self {
        let (authority, provider) = (Authority::new("ca"), TokenIssuer::generate().serve(3600));
        let [certificates_port, sasl_port] = [(); 2].map(|()| Port::reserve().unwrap());
        let mut broker = Broker::stopped();
        let listeners =
            format!("INSIDE://{},MTLS://{certificates_port},SECURE://{sasl_port}", broker.address());
        let plain = format!(
            "{} required username=root password=root-secret user_root=root-secret user_bob=\"bob-secret\";",
            Mechanism::Plain.login_module()
        );
        let scram = format!("{} required;", Mechanism::ScramSha256.login_module());
        broker
            .set("listeners", listeners)
            .set("listener.security.protocol.map", "INSIDE:SASL_PLAINTEXT,MTLS:SSL,SECURE:SASL_SSL")
            .set("inter.broker.listener.name", "INSIDE")
            .set("sasl.mechanism.inter.broker.protocol", "PLAIN")
            .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
            .set("super.users", "User:root")
            .set("ssl.keystore.location", authority.issue("broker").keystore)
            .set("ssl.truststore.location", authority.truststore())
            .set("listener.name.mtls.ssl.client.auth", "required")
            .set("listener.name.mtls.ssl.principal.mapping.rules", "RULE:^CN=([^,]*).*$/$1/")
            .set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER")
            .set("listener.name.inside.sasl.enabled.mechanisms", "PLAIN")
            .set("listener.name.inside.plain.sasl.jaas.config", &plain)
            .set("listener.name.secure.plain.sasl.jaas.config", &plain)
            .set("listener.name.secure.scram-sha-256.sasl.jaas.config", &scram)
            .set("listener.name.secure.scram-sha-512.sasl.jaas.config", &scram)
            .set(
                "listener.name.secure.oauthbearer.sasl.jaas.config",
                format!("{OAUTH}.OAuthBearerLoginModule required;"),
            )
            .set(
                "listener.name.secure.oauthbearer.sasl.server.callback.handler.class",
                format!("{OAUTH}.OAuthBearerValidatorCallbackHandler"),
            )
            .set("sasl.oauthbearer.jwks.endpoint.url", provider.jwks_url())
            .set("sasl.oauthbearer.expected.audience", TokenIssuer::AUDIENCE)
            .set("sasl.oauthbearer.expected.issuer", TokenIssuer::ISSUER);
        for (key, value) in settings {
            broker.set(key, value);
        }
        Self { broker, authority, provider, certificates_port, sasl_port }
    }

    pub fn connect_as_root(&self) -> Connection {
        let mut connection = self.broker.connect();
        assert_eq!(
            connection.call(&SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))).error_code,
            0
        );
        let login = SaslAuthenticateRequest::default().with_auth_bytes("\0root\0root-secret".into());
        assert_eq!(connection.call(&login).error_code, 0);
        connection
    }

    /// Lets a user do anything to one topic, and gives it a credential if `way` is a SCRAM mechanism.
    pub fn admit(&self, user: &str, way: &str, topic: &str) {
        const TOPIC: i8 = 2;
        const GROUP: i8 = 3;
        let (mut root, literal, all, allow) = (self.connect_as_root(), 3, 2, 3);
        // librdkafka looks for the coordinator of a group that it never joins.
        let acls = [(TOPIC, topic), (GROUP, "unused")].map(|(kind, name)| {
            (AclCreation::default().with_resource_type(kind).with_resource_name(text(name)))
                .with_resource_pattern_type(literal)
                .with_principal(text(&format!("User:{user}")))
                .with_host(text("*"))
                .with_operation(all)
                .with_permission_type(allow)
        });
        let created = root.call(&CreateAclsRequest::default().with_creations(acls.into()));
        assert!(created.results.iter().all(|result| result.error_code == 0), "{created:?}");

        let Some(hash) = Mechanism::parse(way).and_then(Mechanism::hash) else { return };
        let salted = scram::salted_password(hash, &format!("{user}-secret"), b"salt", 4096);
        let credential = (ScramCredentialUpsertion::default().with_name(text(user)))
            .with_mechanism(hash.to_wire())
            .with_iterations(4096)
            .with_salt("salt".into())
            .with_salted_password(salted.into());
        let altered =
            root.call(&AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential]));
        assert_eq!(altered.results[0].error_code, 0, "{altered:?}");
    }

    /// The listener for `way`, which is `SSL` or a mechanism.
    pub fn address(&self, way: &str) -> String {
        if way == "SSL" { &self.certificates_port } else { &self.sasl_port }.to_string()
    }

    /// The lines that Java and librdkafka have in common.
    pub fn reach(&self, way: &str) -> String {
        let protocol =
            if way == "SSL" { "SSL".to_owned() } else { format!("SASL_SSL\nsasl.mechanism={way}") };
        format!("bootstrap.servers={}\nsecurity.protocol={protocol}\n", self.address(way))
    }

    /// A Java client's properties for PLAIN or SCRAM.
    pub fn java_file(&self, mechanism: &str, user: &str) -> String {
        let trust =
            format!("ssl.truststore.type=PEM\nssl.truststore.location={}\n", self.authority.truststore());
        self.write(user, &[self.reach(mechanism), trust, java_login(mechanism, user)].concat())
    }

    pub fn write(&self, user: &str, properties: &str) -> String {
        let path = self.broker.dir().join(format!("{user}.properties"));
        std::fs::write(&path, properties).unwrap();
        path.display().to_string()
    }
}
