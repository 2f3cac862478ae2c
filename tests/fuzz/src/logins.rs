//! An input is a client's messages in a SASL login, a line each, tried with every mechanism. Nobody may get in.
#![no_main]

use std::sync::{Arc, LazyLock};

use shardlog_security::Mechanism;
use shardlog_security::sasl::{Logins, Step};
use shardlog_security::scram::Credential;

/// The base point of P-256, as a public key.
const KEYS: &str = r#"{"keys": [{"kty": "EC", "crv": "P-256", "kid": "k", "alg": "ES256",
    "x": "axfR8uEsQkf4vOblY6RA8ncDfYEt6zOg9KE5RdiYwpY", "y": "T-NC4v4af5uO5-tKfA-eFivOM1drMV7Oy7ZAaDe_UfU"}]}"#;

static LOGINS: LazyLock<Arc<Logins>> = LazyLock::new(|| {
    let keys = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&keys, KEYS).unwrap();
    // Longer than any input, or libFuzzer would learn it from the comparisons.
    let jaas = format!("{} required user_ann=\"{}\";", Mechanism::Plain.login_module(), "x".repeat(100_000));
    let settings = [
        ("sasl.enabled.mechanisms", Mechanism::ALL.map(Mechanism::name).join(",")),
        ("plain.sasl.jaas.config", jaas),
        ("sasl.oauthbearer.jwks.endpoint.url", format!("file:{}", keys.path().display())),
    ];
    Logins::load(&settings.map(|(key, value)| (key.to_owned(), value)).into()).unwrap().into()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let find = |user: &str, hash| {
        (user == "ann").then(|| Credential::from_salted_password(hash, b"salt", &[7; 32], 4096))
    };
    for mechanism in Mechanism::ALL {
        let (mut exchange, mut nonce) = (LOGINS.begin(mechanism).unwrap(), Vec::new());
        for line in input.split(|&byte| byte == b'\n') {
            // `~` stands for the first field of the last challenge, which is random.
            let message = Vec::from_iter(line.split(|&byte| byte == b'~')).join(&*nonce);
            match exchange.step(&message, &find, 0) {
                Ok(Step::Challenge(sent)) => {
                    nonce = sent.into_iter().take_while(|&byte| byte != b',').collect()
                }
                Ok(done) => panic!("{done:?}"),
                Err(error) => assert!(!error.logged.contains('\n'), "{error:?}"),
            }
        }
    }
});
