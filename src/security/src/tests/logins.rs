//! PLAIN and SCRAM.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{assert_fails, properties};
use crate::sasl::{LoginError, Logins, Step};
use crate::scram::{Credential, Hash, salted_password, xor};
use crate::{ClientSecurity, Mechanism, Result, now_ms};

const USER: &str = "a=n,n";

fn server(more: &[(&str, &str)]) -> Result<Arc<Logins>> {
    let jaas =
        format!("{} required \"user_{USER}\"=\"hunter2\" user_blank=\"\";", Mechanism::Plain.login_module());
    let base = [
        ("sasl.enabled.mechanisms", "PLAIN, SCRAM-SHA-256,SCRAM-SHA-512"),
        ("plain.sasl.jaas.config", &jaas),
    ];
    Logins::load(&properties(&[&base, more].concat())).map(Arc::new)
}

fn client(mechanism: Mechanism, user: &str, password: &str) -> ClientSecurity {
    let jaas = format!("{} required username=\"{user}\" password=\"{password}\";", mechanism.login_module());
    let settings = [
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", mechanism.name()),
        ("sasl.jaas.config", &jaas),
    ];
    ClientSecurity::load(&properties(&settings)).unwrap()
}

fn find(user: &str, hash: Hash) -> Option<Credential> {
    let salt = [7; 32];
    let salted = || salted_password(hash, "hunter2", &salt, 4096);
    (user == USER).then(|| Credential::from_salted_password(hash, &salt, &salted(), 4096))
}

/// The user, once both sides are content.
pub fn log_in(server: &Arc<Logins>, client: &ClientSecurity) -> Result<String, LoginError> {
    let mut client = client.login().unwrap().unwrap();
    let (mut server, mut from_server) = (server.begin(client.mechanism()).unwrap(), Vec::new());
    loop {
        match server.step(&client.step(&from_server).unwrap().unwrap(), &find, now_ms())? {
            Step::Challenge(challenge) => from_server = challenge,
            Step::Done { reply, user, .. } => {
                assert_eq!(client.step(&reply), Ok(None));
                return Ok(user);
            }
        }
    }
}

#[test]
fn only_the_password_logs_in_and_a_client_cannot_tell_who_exists() {
    let server = server(&[]).unwrap();
    assert!(server.begin(Mechanism::OAuthBearer).is_none());
    for &mechanism in server.mechanisms() {
        let good = client(mechanism, USER, "hunter2");
        assert_eq!([log_in(&server, &good).unwrap(), log_in(&server, &good).unwrap()], [USER; 2]);
        let wrong = log_in(&server, &client(mechanism, USER, "hunter22")).unwrap_err();
        let unknown = log_in(&server, &client(mechanism, "nobody", "hunter2")).unwrap_err();
        assert_eq!(wrong.told, unknown.told);
        assert!(wrong.logged.contains("wrong password") && unknown.logged.contains("nobody"));
        assert!(!format!("{wrong:?} {unknown:?} {server:?} {good:?} {:?}", good.login()).contains("hunter2"));
    }
}

#[test]
fn plain_refuses_other_shapes_and_acting_for_another() {
    let server = server(&[]).unwrap();
    let logs_in = |message: &[u8]| server.begin(Mechanism::Plain).unwrap().step(message, &find, 0).is_ok();
    assert!(logs_in(b"a=n,n\0a=n,n\0hunter2"));
    for message in
        [&b"root\0a=n,n\0hunter2"[..], b"\0a=n,n\0hunter2\0", b"\0blank\0", b"a=n,n", b"", b"\0\xff\0x"]
    {
        assert!(!logs_in(message), "{message:?}");
    }
}

/// The challenge for `first`, and the outcome of a right proof over the last message that `last` makes of the nonce.
fn scram(first: &str, last: impl Fn(&str) -> String) -> Result<(String, bool), LoginError> {
    let (hash, mut exchange) = (Hash::Sha256, server(&[]).unwrap().begin(Mechanism::ScramSha256).unwrap());
    let Step::Challenge(challenge) = exchange.step(first.as_bytes(), &find, 0)? else {
        panic!("no challenge")
    };
    let challenge = String::from_utf8(challenge).unwrap();
    let (nonce, rest) = challenge[2..].split_once(',').unwrap();
    let client_key = hash.client_key(&salted_password(hash, "hunter2", &[7; 32], 4096));
    let signed = format!("{},{challenge},{}", first.splitn(3, ',').last().unwrap(), last(nonce));
    let proof = xor(&client_key, &hash.hmac(&hash.digest(&client_key), signed.as_bytes()));
    let message = format!("{},p={}", last(nonce), BASE64_STANDARD.encode(proof));
    let is_in = exchange.step(message.as_bytes(), &find, 0).is_ok();
    assert!(exchange.step(message.as_bytes(), &find, 0).is_err(), "a login is over after its proof");
    Ok((rest.to_owned(), is_in))
}

#[test]
fn scram_takes_a_repeated_client_nonce_but_no_other() {
    let logs_in = |last: fn(&str) -> String| scram("n,,n=a=3Dn=2Cn,r=own", last).unwrap().1;
    assert!(logs_in(|nonce| format!("c=biws,r={nonce}")));
    assert!(logs_in(|nonce| format!("c=biws,r=own{nonce}")));
    assert!(!logs_in(|nonce| format!("c=biws,r={nonce}x")));
    assert!(!logs_in(|_| "c=biws,r=own".into()));
    assert!(!logs_in(|nonce| format!("c=eSws,r={nonce}")));
}

#[test]
fn scram_gives_an_unknown_user_a_steady_salt_and_refuses_what_it_lacks() {
    let start = |first: &str| scram(first, |nonce| format!("c=biws,r={nonce}"));
    let [one, again, other] = ["x", "x", "y"].map(|user| start(&format!("n,,n={user},r=own")).unwrap());
    assert!(one == again && one != other && !one.1);
    assert_eq!(one.0.len(), start("n,a=a=3Dn=2Cn,n=a=3Dn=2Cn,r=own").unwrap().0.len());
    for first in [
        "n,a=root,n=x,r=a",
        "p=tls-unique,,n=x,r=a",
        "n,,m=1,n=x,r=a",
        "n,,n=x,r=a,tokenauth=true",
        "n,,n==,r=a",
        "n,,n=x",
        "",
    ] {
        assert!(start(first).is_err(), "{first}");
    }
}

#[test]
fn a_credential_is_stored_as_text_and_never_shown() {
    let credential = Credential { salt: vec![1], stored_key: vec![2], server_key: vec![3], iterations: 4096 };
    let stored =
        r#"["SCRAM-SHA-512",{"salt":"AQ==","stored_key":"Ag==","server_key":"Aw==","iterations":4096}]"#;
    assert_eq!(serde_json::to_string(&(Hash::Sha512, &credential)).unwrap(), stored);
    assert_eq!(format!("{credential:?}"), "Credential { iterations: 4096, .. }");
    assert_eq!(serde_json::from_str::<(Hash, Credential)>(stored).unwrap(), (Hash::Sha512, credential));
}

#[test]
fn a_setting_that_cannot_be_honoured_is_refused_by_name() {
    for (key, value) in [
        ("sasl.enabled.mechanisms", "PLAIN,GSSAPI"),
        ("sasl.enabled.mechanisms", ""),
        ("plain.sasl.jaas.config", ""),
        ("scram-sha-256.sasl.jaas.config", "my.Module required secret=\"hunter2\";"),
        ("sasl.jaas.config", "my.Module required secret=\"hunter2\";"),
        ("plain.sasl.server.callback.handler.class", "my.Ldap"),
        ("sasl.login.class", "my.Login"),
    ] {
        assert_fails(server(&[(key, value)]), &[key]);
    }
    for (key, value) in [
        ("security.protocol", "TLS"),
        ("sasl.mechanism", "GSSAPI"),
        ("sasl.jaas.config", ""),
        ("sasl.password", "hunter2"),
        ("sasl.client.callback.handler.class", "my.Handler"),
    ] {
        let settings = [("security.protocol", "SASL_PLAINTEXT"), ("sasl.mechanism", "PLAIN"), (key, value)];
        assert_fails(ClientSecurity::load(&properties(&settings)), &[key]);
    }
}
