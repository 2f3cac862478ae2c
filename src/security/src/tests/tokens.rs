//! OAUTHBEARER.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rustls::{ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::logins::log_in;
use super::pki::Pki;
use super::{assert_fails, properties};
use crate::sasl::{Logins, Step};
use crate::{ClientSecurity, Mechanism, Result, now_ms};

const JWKS: &str = "sasl.oauthbearer.jwks.endpoint.url";
const TOKENS: &str = "sasl.oauthbearer.token.endpoint.url";
const NOW_MS: i64 = 1_000_000;

struct Signer(&'static str, Algorithm, EncodingKey);

impl Signer {
    fn new(id: &'static str) -> Self {
        Self(
            id,
            Algorithm::ES384,
            EncodingKey::from_ec_der(rcgen::KeyPair::generate().unwrap().serialized_der()),
        )
    }

    fn jwk(&self) -> Jwk {
        let mut jwk = Jwk::from_encoding_key(&self.2, self.1).unwrap();
        jwk.common.key_id = Some(self.0.into());
        jwk
    }

    fn jwks(&self) -> String {
        json!({ "keys": [self.jwk()] }).to_string()
    }

    /// `changes` are laid over claims that are good at `NOW_MS`. A null removes one.
    fn token(&self, changes: Value) -> String {
        let mut claims =
            json!({ "sub": "ann", "iss": "idp", "aud": "kafka", "exp": 1100 }).as_object().unwrap().clone();
        claims.extend(changes.as_object().unwrap().clone());
        claims.retain(|_, value| !value.is_null());
        let mut header = Header::new(self.1);
        header.kid = Some(self.0.into());
        jsonwebtoken::encode(&header, &claims, &self.2).unwrap()
    }
}

fn server(url: &str, more: &[(&str, &str)]) -> Result<Arc<Logins>> {
    let base = [
        ("sasl.enabled.mechanisms", "OAUTHBEARER"),
        (JWKS, url),
        ("sasl.oauthbearer.expected.audience", "other, kafka"),
        ("oauthbearer.sasl.oauthbearer.expected.issuer", "idp"),
        (
            "oauthbearer.sasl.server.callback.handler.class",
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler",
        ),
    ];
    Logins::load(&properties(&[&base, more].concat())).map(Arc::new)
}

fn client(url: &str, options: &str) -> Result<ClientSecurity> {
    let jaas = format!("{} required {options};", Mechanism::OAuthBearer.login_module());
    ClientSecurity::load(&properties(&[
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", "OAUTHBEARER"),
        (TOKENS, url),
        ("sasl.jaas.config", &jaas),
    ]))
}

/// The user and the end of the session, or the cause that is logged.
fn present(server: &Arc<Logins>, token: &str) -> Result<(String, i64), String> {
    let mut exchange = server.begin(Mechanism::OAuthBearer).unwrap();
    let message = format!("n,,\x01host=h\x01auth=Bearer {token}\x01\x01");
    match exchange.step(message.as_bytes(), &|_, _| None, NOW_MS).unwrap() {
        Step::Done { user, expires_ms, .. } => Ok((user, expires_ms.unwrap())),
        Step::Challenge(challenge) => {
            assert_eq!(challenge, br#"{"status":"invalid_token"}"#);
            Err(exchange.step(&[1], &|_, _| None, NOW_MS).unwrap_err().logged)
        }
    }
}

/// Answers a request with each of `replies` over HTTPS, and passes the requests on.
fn provider(pki: &Pki, replies: Vec<(u16, String)>) -> (String, mpsc::Receiver<String>) {
    let (listener, config) = (TcpListener::bind("127.0.0.1:0").unwrap(), pki.server(&[]).unwrap().config());
    let url = format!("https://localhost:{}/path?key=hunter2", listener.local_addr().unwrap().port());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for (status, body) in replies {
            let mut stream = StreamOwned::new(
                ServerConnection::new(config.clone()).unwrap(),
                listener.accept().unwrap().0,
            );
            let (mut request, mut buffer) = (String::new(), [0; 4096]);
            while let Ok(count @ 1..) = stream.read(&mut buffer) {
                request += str::from_utf8(&buffer[..count]).unwrap();
                if request
                    .split_once("\r\n\r\n")
                    .is_some_and(|(head, form)| head.starts_with("GET") || !form.is_empty())
                {
                    break;
                }
            }
            _ = sender.send(request);
            _ = stream.write_all(
                format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
            );
        }
    });
    (url, requests)
}

#[test]
fn the_claims_must_fit() {
    let (pki, signer) = (Pki::new(), Signer::new("1"));
    let url = format!("file://{}", pki.write("the keys", signer.jwks())).replace(' ', "%20");
    let outcome = |more, changes| present(&server(&url, more).unwrap(), &signer.token(changes));
    assert_eq!(outcome(&[], json!({ "aud": ["x", "kafka"], "nbf": 1020 })), Ok(("ann".into(), 1_100_000)));
    assert_eq!(outcome(&[], json!({ "exp": 990 })), Ok(("ann".into(), 1_020_000)));
    assert_eq!(
        outcome(&[("sasl.oauthbearer.sub.claim.name", "azp")], json!({ "azp": "app" })).unwrap().0,
        "app"
    );
    for (more, changes, logged) in [
        (&[][..], json!({ "exp": 970 }), "expired 30 s ago"),
        (&[("sasl.oauthbearer.clock.skew.seconds", "0")], json!({ "exp": 999 }), "expired"),
        (&[], json!({ "exp": null }), "no expiry"),
        (&[], json!({ "exp": -1e300 }), "expired"),
        (&[], json!({ "nbf": 1031 }), "not valid yet"),
        (&[], json!({ "aud": "web" }), "expected.audience"),
        (&[], json!({ "aud": null }), "expected.audience"),
        (&[("sasl.oauthbearer.expected.audience", "")], json!({}), "expected.audience"),
        (&[], json!({ "iss": null }), "expected.issuer"),
        (&[], json!({ "sub": " " }), "sub.claim.name"),
    ] {
        let error = outcome(more, changes).unwrap_err();
        assert!(error.contains(logged), "{error}");
    }
}

#[test]
fn only_a_signature_by_a_listed_public_key_counts() {
    let pkcs8 = KeyPair::generate(KeySize::Rsa2048).unwrap().as_der().unwrap();
    let pkcs1 = pkcs8::PrivateKeyInfoRef::try_from(pkcs8.as_ref()).unwrap().private_key.as_bytes();
    let rsa = Signer("rsa", Algorithm::RS256, EncodingKey::from_rsa_der(pkcs1));
    let (pki, ec) = (Pki::new(), Signer::new("ec"));
    let jwks = json!({ "keys": [{ "kty": "oct", "kid": "shared", "k": "c2VjcmV0" }, rsa.jwk(), ec.jwk()] });
    let server = server(&format!("file:{}", pki.write("keys", jwks.to_string())), &[]).unwrap();
    let (good, encode) = (rsa.token(json!({})), |text: &str| BASE64_URL_SAFE_NO_PAD.encode(text));
    present(&server, &good).unwrap();
    present(&server, &ec.token(json!({}))).unwrap();

    let [header, claims, signature] = good.split('.').collect::<Vec<_>>()[..] else { panic!("{good}") };
    let root = encode(r#"{"sub":"root","iss":"idp","aud":"kafka","exp":1100}"#);
    for (token, logged) in [
        (format!("{}.{claims}.", encode(r#"{"alg":"none"}"#)), "algorithm"),
        (format!("{}.{claims}.{signature}", encode(r#"{"alg":"HS256","kid":"shared"}"#)), "algorithm"),
        (format!("{header}.{root}.{signature}"), "signature"),
        (format!("{header}.{claims}."), "signature"),
        (Signer("rsa", Algorithm::PS256, rsa.2.clone()).token(json!({})), "signature"),
        (Signer::new("ec").token(json!({})), "signature"),
        (Signer::new("rsa").token(json!({})), "signature"),
        (Signer::new("shared").token(json!({})), "key \"shared\" is not at"),
        ("hunter2".into(), "not a JSON Web Token"),
    ] {
        let error = present(&server, &token).unwrap_err();
        assert!(error.contains(logged), "{error}");
    }
    let acting = format!("n,a=root,\x01auth=Bearer {good}\x01\x01");
    assert!(
        server.begin(Mechanism::OAuthBearer).unwrap().step(acting.as_bytes(), &|_, _| None, NOW_MS).is_err()
    );
}

#[test]
fn files_of_keys_and_tokens_are_read_again() {
    let (pki, old, new) = (Pki::new(), Signer::new("old"), Signer::new("new"));
    let current = json!({ "exp": now_ms() / 1000 + 3600 });
    let server = server(&format!("file:{}", pki.write("keys", old.jwks())), &[]).unwrap();
    let client =
        client(&format!("file:{}", pki.write("token", old.token(current.clone()) + "\n")), "").unwrap();
    pki.write("keys", "{");
    assert_fails(server.refresh_keys(), &[JWKS, "not a JWKS"]);
    server.refresh_keys().unwrap();
    assert_eq!(log_in(&server, &client).unwrap(), "ann");

    pki.write("keys", new.jwks());
    server.refresh_keys().unwrap();
    assert!(log_in(&server, &client).is_err());
    pki.write("token", new.token(current));
    client.refresh().unwrap();
    assert_eq!(log_in(&server, &client).unwrap(), "ann");
}

#[test]
fn an_unknown_key_id_brings_a_fetch_but_not_every_time() {
    let (pki, old, new) = (Pki::new(), Signer::new("old"), Signer::new("new"));
    let (url, requests) = provider(&pki, vec![(200, old.jwks()), (200, new.jwks())]);
    let module = Mechanism::OAuthBearer.login_module();
    let jaas = format!("{module} required ssl.truststore.location=\"{}\";", pki.truststore());
    let server = server(&url, &[("oauthbearer.sasl.jaas.config", &jaas)]).unwrap();
    server.refresh_keys().unwrap();
    assert!(present(&server, &new.token(json!({}))).is_err());
    server.refresh_keys().unwrap();
    present(&server, &new.token(json!({}))).unwrap();
    assert!(present(&server, &old.token(json!({}))).is_err());
    server.refresh_keys().unwrap();
    assert_eq!(requests.try_iter().count(), 2);
}

#[test]
fn client_credentials_get_a_token_and_another_when_it_ends() {
    let (pki, signer) = (Pki::new(), Signer::new("1"));
    let grant = |exp| (200, json!({ "access_token": signer.token(json!({ "exp": exp })) }).to_string());
    let refusal = (401, json!({ "error": "invalid_client", "error_description": "hunter2" }).to_string());
    let too_long = (200, " ".repeat(2 << 20));
    let (url, requests) =
        provider(&pki, vec![grant(1), grant(now_ms() / 1000 + 3600), refusal, too_long, grant(1)]);
    let options = |trusted: &Pki| {
        format!(
            "clientId=ann clientSecret=hunter2 scope='a b&c' ssl.truststore.location='{}'",
            trusted.truststore()
        )
    };
    let server = server(&format!("file:{}", pki.write("keys", signer.jwks())), &[]).unwrap();
    let ann = client(&url, &options(&pki)).unwrap();
    for _ in 0..2 {
        assert_eq!(log_in(&server, &ann).unwrap(), "ann");
        ann.refresh().unwrap();
    }
    let requests: Vec<_> = requests.try_iter().collect();
    assert!(requests.len() == 2 && requests[0].contains("Basic YW5uOmh1bnRlcjI="), "{requests:?}");
    assert!(requests[0].ends_with("\r\n\r\ngrant_type=client_credentials&scope=a+b%26c"), "{requests:?}");

    assert_fails(client(&url, &options(&pki)), &[TOKENS, "401", "invalid_client"]);
    assert_fails(client(&url, &options(&pki)), &[TOKENS, "larger than"]);
    assert_fails(client(&url, &options(&Pki::new())), &[TOKENS, "not from a trusted authority"]);
}

#[test]
fn unsigned_tokens_and_other_classes_cannot_be_set_up() {
    assert_fails(server("", &[]), &["only signed tokens", JWKS]);
    assert_fails(server("keys.json", &[]), &[JWKS, "file:"]);
    assert_fails(client("", "unsecuredLoginStringClaim_sub=ann"), &["signed token", TOKENS]);
    let key = "oauthbearer.sasl.server.callback.handler.class";
    assert_fails(server("file:keys", &[(key, "my.Validator")]), &[key, "my.Validator"]);
}
