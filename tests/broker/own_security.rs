//! Our client, command line and benchmark over TLS and each login, and the commands for users, ACLs and quotas.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use shardlog_client::admin::{QuotaEntity, ScramHash};
use shardlog_client::blocking::{Admin, Connection, Consumer, Producer};
use shardlog_client::{
    ClientConfig, ClientSecurity, ConsumerConfig, Error, Place, ProducerConfig, Record, TopicPartition,
};
use shardlog_harness::messages::MetadataRequest;
use shardlog_harness::pki::{Authority, TokenIssuer};
use shardlog_harness::{Broker, Finished, PATIENCE, run, shardlog, wait_until};
use shardlog_kafka::Port;

const LISTENERS: [&str; 3] = ["SSL", "SASL_PLAINTEXT", "SASL_SSL"];
const PASSWORD: &str = "ann's secret";

/// A broker with a listener of each kind. In plain text everyone is a super user.
struct Site {
    broker: Broker,
    authority: Authority,
    tokens: TokenIssuer,
    ports: [Port; 3],
}

/// A client's properties.
#[derive(Clone)]
struct Way<'a>(&'a Site, Vec<(String, String)>);

impl Site {
    fn start(settings: &[(&str, &str)]) -> Self {
        let (authority, tokens) = (Authority::new("ca"), TokenIssuer::generate());
        let (mut broker, ports) = (Broker::stopped(), LISTENERS.map(|_| Port::reserve().unwrap()));
        let secured = LISTENERS.iter().zip(&ports).map(|(name, port)| format!(",{name}://{port}"));
        let listeners = format!("PLAINTEXT://{}{}", broker.address(), String::from_iter(secured));
        let users = format!(
            "org.apache.kafka.common.security.plain.PlainLoginModule required user_ann=\"{PASSWORD}\";"
        );
        broker
            .set("listeners", listeners)
            .set("ssl.keystore.type", "PEM")
            .set("ssl.keystore.location", authority.issue("broker").keystore)
            .set("ssl.truststore.type", "PEM")
            .set("ssl.truststore.location", authority.truststore())
            .set("ssl.client.auth", "required")
            .set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER")
            .set("listener.name.sasl_plaintext.sasl.enabled.mechanisms", "PLAIN")
            .set("listener.name.sasl_plaintext.plain.sasl.jaas.config", &users)
            .set("listener.name.sasl_ssl.plain.sasl.jaas.config", &users)
            .set("sasl.oauthbearer.jwks.endpoint.url", tokens.jwks_file_url())
            .set("sasl.oauthbearer.expected.audience", TokenIssuer::AUDIENCE)
            .set("sasl.scram.first.user", "ann")
            .set("sasl.scram.first.password", PASSWORD)
            .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
            .set("super.users", "User:ANONYMOUS;User:ann;User:CN=ann")
            .set("group.initial.rebalance.delay.ms", 0)
            .set("offsets.topic.num.partitions", 1);
        settings.iter().for_each(|(key, value)| _ = broker.set(key, value));
        broker.launch();
        Self { broker, authority, tokens, ports }
    }

    fn plaintext(&self) -> Way<'_> {
        Way(self, Vec::new()).with("bootstrap.servers", self.broker.address())
    }

    fn via(&self, protocol: &str) -> Way<'_> {
        let port = &self.ports[LISTENERS.iter().position(|&name| name == protocol).unwrap()];
        let way = Way(self, Vec::new()).with("bootstrap.servers", port).with("security.protocol", protocol);
        if protocol.ends_with("SSL") { way.trusting(&self.authority) } else { way }
    }

    fn login(&self, protocol: &str, mechanism: &str, user: &str, password: &str) -> Way<'_> {
        let module = if mechanism == "PLAIN" { "plain.PlainLoginModule" } else { "scram.ScramLoginModule" };
        let jaas = format!(
            "org.apache.kafka.common.security.{module} required username=\"{user}\" password=\"{password}\";"
        );
        self.via(protocol).with("sasl.mechanism", mechanism).with("sasl.jaas.config", jaas)
    }

    fn with_token(&self, url: String) -> Way<'_> {
        self.via("SASL_SSL")
            .with("sasl.mechanism", "OAUTHBEARER")
            .with("sasl.oauthbearer.token.endpoint.url", url)
    }
}

impl Way<'_> {
    fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.1.push((key.to_owned(), value.to_string()));
        self
    }

    fn trusting(self, authority: &Authority) -> Self {
        self.with("ssl.truststore.type", "PEM").with("ssl.truststore.location", authority.truststore())
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new("");
        config.connect_timeout = PATIENCE;
        self.1.iter().for_each(|(key, value)| config.set(key, value).unwrap());
        config
    }

    fn producer(&self, settings: &[(&str, &str)]) -> Producer {
        let mut config = ProducerConfig::from(self.config());
        settings.iter().for_each(|(key, value)| config.set(key, value).unwrap());
        Producer::connect(config).unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let file = self.0.authority.path(&format!("{}.properties", fastrand::u64(..)));
        let lines = self.1.iter().map(|(key, value)| format!("{key}={value}\n"));
        std::fs::write(&file, String::from_iter(lines)).unwrap();
        let mut command = shardlog();
        command.args(line.split(' ')).args(["--command-config", &file]).env_remove("SHARDLOG_PASSWORD");
        command
    }

    fn run(&self, line: &str, input: &str) -> Finished {
        run(&self.command(line), input)
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"), "").success()).unwrap()
    }

    #[track_caller]
    fn refuses(&self, line: &str, complaint: &str) -> String {
        let finished = self.run(line, "x\n");
        assert_eq!((finished.status.code(), finished.stderr.lines().count()), (Some(1), 1), "{finished:?}");
        assert!(finished.stderr.contains(complaint) && !finished.stderr.contains("secret"), "{finished:?}");
        finished.stderr
    }
}

/// These fields of each row, with spaces between.
fn rows(table: &Value, fields: &[&str]) -> Vec<String> {
    let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let row = |row: &Value| Vec::from_iter(fields.iter().map(|field| cell(&row[field]))).join(" ");
    table.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn records_go_both_ways_over_each_mechanism_and_mutual_tls() {
    let site = Site::start(&[]);
    let certificate = site.authority.issue("ann").keystore;
    let ways = [
        site.via("SSL").with("ssl.keystore.type", "PEM").with("ssl.keystore.location", certificate),
        site.login("SASL_PLAINTEXT", "PLAIN", "ann", PASSWORD),
        site.login("SASL_SSL", "SCRAM-SHA-256", "ann", PASSWORD).with("ssl.enabled.protocols", "TLSv1.2"),
        site.login("SASL_SSL", "SCRAM-SHA-512", "ann", PASSWORD),
        site.with_token(site.tokens.token_file_url("ann", 3600)),
    ];
    let large: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(900_000).collect();
    for (number, way) in ways.iter().enumerate() {
        let topic = format!("t{number}");
        way.json(&format!("topic create {topic}"));
        way.run(&format!("produce {topic}"), "one\ntwo\n").success();
        let consume = format!("consume {topic} --group {topic} --from-beginning --max-messages 2");
        assert_eq!(way.run(&consume, "").success(), "one\ntwo\n");

        // Without acks, a record counts as delivered only once its last encrypted byte is written.
        for acks in ["all", "0"] {
            let producer = way.producer(&[("acks", acks)]);
            producer.send(Record::to(&topic).value(&large)).unwrap();
            producer.close().unwrap();
        }
        let mut config = ConsumerConfig::from(way.config());
        config.auto_offset_reset = Some(Place::Earliest);
        let (mut consumer, mut records) = (Consumer::connect(config).unwrap(), Vec::new());
        consumer.assign([TopicPartition::new(&*topic, 0)]).unwrap();
        wait_until("four records", || {
            records.extend(consumer.poll(Duration::from_millis(20)).unwrap());
            records.len() == 4
        });
        assert!(records[2..].iter().all(|record| record.value.as_deref() == Some(&large[..])));

        let bench =
            "--connections 2 --partitions 2 --record-size 1000 --num-records 1000 --duration 600 --quiet";
        for (workload, sizes) in [("end-to-end", " --batch-size 300000"), ("client-produce", "")] {
            let report = way.json(&format!("bench {workload} --topic b{number} {bench}{sizes}"));
            assert!(report["produced"]["records"].as_u64().unwrap() >= 1000, "{report}");
        }
    }
    assert!(!format!("{:?}", ways[1].config()).contains("secret"));
}

#[test]
fn a_failed_handshake_or_login_is_explained_and_not_retried() {
    let (site, stranger) = (Site::start(&[]), Authority::new("stranger"));
    let forger = TokenIssuer::generate();
    let scram = |password| site.login("SASL_SSL", "SCRAM-SHA-512", "ann", password);
    for (way, failure, cause) in [
        (scram("another secret"), "cannot log in at", "check sasl.mechanism and sasl.jaas.config"),
        (
            site.login("SASL_PLAINTEXT", "SCRAM-SHA-256", "ann", PASSWORD),
            "cannot log in at",
            "takes only PLAIN",
        ),
        (site.with_token(forger.token_file_url("ann", 3600)), "cannot log in at", ""),
        (scram(PASSWORD).trusting(&stranger), "the TLS handshake with", "not from a trusted authority"),
        (site.via("SSL"), "the TLS handshake with", "set ssl.keystore.location"),
    ] {
        assert!(way.refuses("topic list", cause).contains(failure));
        assert!(way.refuses("bench produce", cause).contains(failure));
        assert!(Admin::connect(way.config()).unwrap_err().is_authentication());
    }
    let at = |way: Way, other: &Way| way.with("bootstrap.servers", &other.1[0].1).1;
    let (plaintext, login) = (site.plaintext(), site.login("SASL_PLAINTEXT", "PLAIN", "ann", PASSWORD));
    for (way, other) in [(&plaintext, &site.via("SSL")), (&site.via("SSL"), &plaintext), (&login, &plaintext)]
    {
        Way(&site, at(way.clone(), other)).refuses("topic list", "security.protocol");
    }
    Way(&site, at(plaintext.clone(), &login)).refuses("bench produce", "if the listener demands a login");

    let odd = plaintext.with("ssl.trustore.location", "a").with("acks", "1").with("sasl.mechanism", "PLAIN");
    let warnings = odd.run("topic list", "").stderr;
    assert!(warnings.contains("mean nothing to this command: acks, ssl.trustore.location\n"), "{warnings}");
    assert!(warnings.contains("is PLAINTEXT, which has no use for sasl.mechanism\n"), "{warnings}");
}

#[test]
fn logins_are_renewed_and_throttles_are_waited_out() {
    const LIFETIME: Duration = Duration::from_secs(2);
    let site = Site::start(&[("connections.max.reauth.ms", &LIFETIME.as_millis().to_string())]);
    let (way, plaintext) = (site.login("SASL_SSL", "SCRAM-SHA-256", "ann", PASSWORD), site.plaintext());
    let admin = Admin::connect(plaintext.config()).unwrap();
    plaintext.json("topic create t");
    std::fs::write(site.authority.path("bob"), "bob's secret\r\nmore").unwrap();
    run(plaintext.command("user create bob").args(["--password-file", &site.authority.path("bob")]), "")
        .success();
    plaintext.json("acl create --user bob --producer --topic t");
    admin.alter_quotas(&QuotaEntity::client_id("slow"), &[("producer_byte_rate", Some(1000.0))]).unwrap();
    let deliver = |producer: &Producer, bytes| producer.send(Record::to("t").value(&vec![0; bytes]))?.wait();

    let security = ClientSecurity::load(&way.1.iter().cloned().collect()).unwrap();
    let mut connection = Connection::open_secured(&way.1[0].1, "test", PATIENCE, &security).unwrap();
    let once = [("enable.idempotence", "false"), ("retries", "0")];
    let (ann, bob) = (way.producer(&once), site.login("SASL_SSL", "SCRAM-SHA-512", "bob", "bob's secret"));
    let bob = bob.producer(&once);
    let slow = plaintext.with("client.id", "slow").with("request.timeout.ms", 2000).producer(&once);
    for producer in [&ann, &bob] {
        deliver(producer, 1).unwrap();
    }
    admin.delete_scram_credential("bob", ScramHash::Sha512).unwrap();
    std::thread::scope(|scope| {
        // Its second request is due when its login has ended.
        let line =
            "bench produce --connections 1 --partitions 1 --rate 0.4 --num-records 2 --linger-ms 0 --sleep";
        let bench = scope.spawn(|| way.json(line));
        // The second waits for longer than a request may take, and than a login lasts.
        for bytes in [4000, 1] {
            deliver(&slow, bytes).unwrap();
        }
        assert_eq!(bench.join().unwrap()["produced"]["records"], 2);
    });
    // None of these retries, and the broker closes a connection whose login has ended.
    assert!(connection.session().must_renew_login());
    connection.call(&MetadataRequest::default(), 12).unwrap();
    deliver(&ann, 1).unwrap();
    for _ in ["on the old connection", "on a new one"] {
        assert!(matches!(deliver(&bob, 1), Err(Error::Login { .. })));
    }
}

#[test]
fn users_acls_and_quotas_are_managed_from_the_command_line() {
    let site = Site::start(&[]);
    let root = site.plaintext();
    let bob = |mechanism, password| site.login("SASL_SSL", mechanism, "bob", password);
    root.json("topic create logs.web");

    root.run("user create bob", "first secret\n").success();
    root.refuses("user create bob", "exists");
    root.refuses("user alter cat", "there is no user");
    assert!(root.run("user create cat", "").stderr.contains("the password is empty"));
    let mut alter = root.command("user alter bob --mechanism SCRAM-SHA-512 --iterations 5000");
    run(alter.env("SHARDLOG_PASSWORD", "second secret"), "").success();
    assert_eq!(
        rows(&root.json("user list"), &["user", "mechanism", "iterations"])[2..],
        ["bob SCRAM-SHA-256 4096", "bob SCRAM-SHA-512 5000"]
    );
    bob("SCRAM-SHA-512", "first secret").refuses("topic list", "cannot log in");
    assert_eq!(bob("SCRAM-SHA-256", "first secret").json("topic list"), json!([]));

    let bob = bob("SCRAM-SHA-512", "second secret");
    let listed = |line| rows(&root.json(line), &["name", "pattern", "operation", "permission"]);
    bob.refuses("acl list", "ClusterAuthorizationFailed");
    assert_eq!(listed("acl create --user bob --producer --topic logs. --prefixed").len(), 3);
    bob.run("produce logs.web", "x\n").success();
    root.json("acl create --user bob --deny --operation write --topic logs.web");
    bob.refuses("produce logs.web", "TopicAuthorizationFailed");
    root.json("acl create --principal User:* --consumer --topic other --group g --host 127.0.0.1");
    assert_eq!(listed("acl list").len(), 7);
    assert_eq!(
        listed("acl list --topic logs.web --operation Write"),
        ["logs. Prefixed Write Allow", "logs.web Literal Write Deny"]
    );
    assert_eq!(listed("acl delete --user bob --dry-run"), listed("acl delete --user bob"));
    assert_eq!(listed("acl list --user bob"), ["logs.web Literal Write Deny"]);
    root.refuses("acl delete --user bob", "no ACL fits");
    root.refuses("acl delete", "say which");
    root.refuses("acl create --user bob --topic t", "needs --operation");
    root.refuses("acl create --user bob --group g --operation Write", "means nothing on a Group");

    let quotas = |line| rows(&root.json(line), &["user", "client_id", "key", "value"]);
    root.json("quota set --user bob producer_byte_rate=1e6 request_percentage=12.5");
    root.json("quota set --user-defaults --client-id app consumer_byte_rate=2048");
    assert_eq!(quotas("quota list --client-id app"), ["<default> app consumer_byte_rate 2048"]);
    assert_eq!(quotas("quota delete --user bob producer_byte_rate"), ["bob null producer_byte_rate 1000000"]);
    assert_eq!(quotas("quota list --user bob"), ["bob null request_percentage 12.5"]);
    root.refuses("quota set --user bob speed=1", "speed");
    root.refuses("quota delete --user cat", "has no quotas");

    assert_eq!(
        root.run("user delete bob", "").success(),
        "Deleted user bob for SCRAM-SHA-256 and SCRAM-SHA-512.\n"
    );
    bob.refuses("topic list", "cannot log in");
}

#[test]
fn shards_and_top_reach_an_https_listener_with_its_token() {
    let (authority, mut broker) = (Authority::new("ca"), Broker::stopped());
    broker
        .set("http.ssl.keystore.location", authority.issue("broker").keystore)
        .set("http.token", "t0ken")
        .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        .spawn();
    wait_until("the broker", || broker.output().contains("is ready"));
    let (file, url) = (authority.path("client.properties"), format!("https://{}", broker.http_address()));
    let ask = |line: &str, trusted: &Authority, token: &str| {
        std::fs::write(&file, format!("ssl.truststore.location={}", trusted.truststore())).unwrap();
        let mut command = shardlog();
        command.args(line.split(' ')).args(["--http", &url, "--command-config", &file]);
        run(command.env("SHARDLOG_HTTP_TOKEN", token), "")
    };
    for line in ["shards list", "top --count 1"] {
        assert!(ask(line, &authority, "t0ken").success().contains("SHARD"));
    }
    ask("shards rebalance", &authority, "t0ken").success();
    for (finished, complaint) in [
        (ask("shards list", &authority, ""), "token"),
        (ask("shards list", &Authority::new("stranger"), "t0ken"), "not from a trusted authority"),
    ] {
        assert!(!finished.status.success() && finished.stderr.contains(complaint), "{finished:?}");
    }
}
