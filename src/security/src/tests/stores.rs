//! Reading key and trust stores, and reading them again.

use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use pkcs8::pkcs5::pbes2::Parameters;
use pkcs8::{LineEnding, PrivateKeyInfoRef};
use rcgen::date_time_ymd;

use super::assert_fails;
use super::pki::{Pki, params, principal};

const KEYSTORE: &str = "ssl.keystore.location";
const TRUSTSTORE: &str = "ssl.truststore.location";

fn pkcs12(pki: &Pki, file: &str, entry: KeyStoreEntry) -> String {
    let mut store = KeyStore::new();
    store.add_entry("only", entry);
    pki.write(file, store.writer("hunter2").encryption_iterations(8).mac_iterations(8).write().unwrap())
}

#[test]
fn pkcs12_stores_are_read_whatever_the_type_says() {
    let pki = Pki::new();
    let (key, certificate) = pki.issue(&params("both"));
    let [own, authority] =
        [certificate.der(), pki.authority.der()].map(|der| Certificate::from_der(der).unwrap());
    let chain = PrivateKeyChain::new(
        "id",
        PrivateKey::from_der(key.serialized_der()).unwrap(),
        [own, authority.clone()],
    );
    let keystore = pkcs12(&pki, "own.p12", KeyStoreEntry::PrivateKeyChain(chain));
    let truststore = pkcs12(&pki, "trusted.p12", KeyStoreEntry::Certificate(authority));
    let settings = [
        ("ssl.keystore.type", "JKS"),
        (KEYSTORE, &keystore),
        ("ssl.keystore.password", "hunter2"),
        (TRUSTSTORE, &truststore),
        ("ssl.truststore.password", "hunter2"),
        ("ssl.client.auth", "required"),
    ];
    assert_eq!(principal(&pki.server(&settings).unwrap(), &pki.client(&settings)).unwrap(), "CN=both");

    let with = |key, value| pki.server(&[&settings[..], &[(key, value)]].concat());
    assert_fails(with("ssl.keystore.password", "hunter22"), &[&keystore, "correct ssl.keystore.password"]);
    assert_fails(with("ssl.truststore.password", ""), &[&truststore, "set ssl.truststore.password"]);
    assert_fails(with(KEYSTORE, &truststore), &[&truststore, "no private key"]);
}

#[test]
fn an_encrypted_key_and_certificates_may_be_inline_on_one_line() {
    let pki = Pki::new();
    let (key, certificate) = pki.issue(&params("inline"));
    let cipher = Parameters::generate_pbkdf2_sha256_aes256cbc(8, &[1; 16], [2; 16]).unwrap();
    let key =
        PrivateKeyInfoRef::try_from(key.serialized_der()).unwrap().encrypt_with_params(cipher, "hunter2");
    let key = key.unwrap().to_pem("ENCRYPTED PRIVATE KEY", LineEnding::LF).unwrap();
    let [key, chain, trusted] =
        [&*key, &certificate.pem(), &pki.authority.pem()].map(|pem| pem.replace('\n', " "));
    let with = |password| {
        [
            (KEYSTORE, ""),
            (TRUSTSTORE, ""),
            ("ssl.keystore.key", &*key),
            ("ssl.keystore.certificate.chain", &chain),
            ("ssl.truststore.certificates", &trusted),
            ("ssl.key.password", password),
            ("ssl.client.auth", "required"),
        ]
    };
    let settings = with("hunter2");
    assert_eq!(principal(&pki.server(&settings).unwrap(), &pki.client(&settings)).unwrap(), "CN=inline");
    assert_fails(pki.server(&with("hunter22")), &["ssl.keystore.key", "correct ssl.key.password"]);
    assert_fails(pki.server(&with("")), &["ssl.keystore.key", "set ssl.key.password"]);
}

#[test]
fn a_bad_store_is_named_with_the_remedy() {
    let pki = Pki::new();
    let (mut expired, mut early) = (params("old"), params("new"));
    expired.not_after = date_time_ymd(2001, 2, 3);
    early.not_before = date_time_ymd(3001, 2, 3);
    let ((key, _), (_, other)) = (pki.issue(&params("a")), pki.issue(&params("b")));
    let (key, other) = (key.serialize_pem(), other.pem());
    for (path, told) in [
        (pki.keystore("expired", &expired), "\"CN=old\" that expired on Feb  3"),
        (pki.keystore("early", &early), "not valid until Feb  3"),
        (pki.write("mismatched", format!("{key}{other}")), "does not match the private key"),
        (pki.write("no-key", &other), "holds no private key"),
        (pki.write("no-certificate", &key), "holds no certificate"),
        (pki.write("cut", &key[..80]), "cut short"),
        (pki.write("jks", [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2]), "keytool -importkeystore"),
        (pki.write("text", "hunter2"), "neither PEM nor"),
        (pki.write("empty", ""), "neither PEM nor"),
        (pki.write("absent", "") + ".pem", "cannot be read"),
    ] {
        assert_fails(pki.server(&[(KEYSTORE, &path)]), &[KEYSTORE, &path, told]);
    }
    assert_fails(pki.server(&[(TRUSTSTORE, &pki.write("key", key))]), &[TRUSTSTORE, "holds no certificate"]);
}

#[test]
fn changed_files_are_taken_up_and_bad_ones_reported_once() {
    let (pki, next) = (Pki::new(), Pki::new());
    let (server, client) = (pki.server(&[]).unwrap(), pki.client(&[]));
    assert_eq!(server.reload(), Ok(false));

    pki.write("server.pem", "-----BEGIN PRIV");
    assert_fails(server.reload(), &["server.pem"]);
    assert_eq!(server.reload(), Ok(false));
    principal(&server, &client).unwrap();

    pki.write("server.pem", std::fs::read(next.keystore("next.pem", &params("next"))).unwrap());
    assert_eq!([server.reload(), server.reload()], [Ok(true), Ok(false)]);
    assert_fails(principal(&server, &client), &["not from a trusted authority"]);
    pki.write("trusted.pem", next.authority.pem());
    client.refresh().unwrap();
    principal(&server, &client).unwrap();
}
