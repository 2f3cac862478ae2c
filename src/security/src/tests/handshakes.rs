//! Who gets through a handshake, and under which name.

use rcgen::{BasicConstraints, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use rustls::{CipherSuite, ProtocolVersion};

use super::assert_fails;
use super::pki::{Pki, handshake, params, principal};

#[test]
fn client_auth_decides_who_needs_a_certificate() {
    let (pki, other) = (Pki::new(), Pki::new());
    let ann = pki.client(&[("ssl.keystore.location", &pki.keystore("ann.pem", &params("ann")))]);
    let stranger = pki.client(&[("ssl.keystore.location", &other.keystore("ann.pem", &params("ann")))]);
    let nobody = pki.client(&[]);
    for version in ["TLSv1.2", "TLSv1.3"] {
        let server =
            |mode| pki.server(&[("ssl.client.auth", mode), ("ssl.enabled.protocols", version)]).unwrap();
        assert_eq!(principal(&server("none"), &ann).unwrap(), "ANONYMOUS");
        assert_eq!(principal(&server("requested"), &nobody).unwrap(), "ANONYMOUS");
        assert_fails(principal(&server("required"), &nobody), &["no certificate"]);
        for mode in ["requested", "required"] {
            assert_eq!(principal(&server(mode), &ann).unwrap(), "CN=ann");
            assert_fails(principal(&server(mode), &stranger), &["not from a trusted authority"]);
        }
    }
}

#[test]
fn the_principal_is_the_subject_as_java_writes_it() {
    let (pki, mut params) = (Pki::new(), params(""));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CountryName, "SE");
    params.distinguished_name.push(DnType::OrganizationName, " Å, Inc. ");
    params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 5]), "7");
    params.distinguished_name.push(DnType::CommonName, "Ann+B");
    let client = pki.client(&[("ssl.keystore.location", &pki.keystore("ann.pem", &params))]);
    let named = |rules| {
        let server = pki.server(&[("ssl.client.auth", "required"), ("ssl.principal.mapping.rules", rules)]);
        principal(&server.unwrap(), &client).unwrap()
    };
    assert_eq!(named(""), "CN=Ann\\+B,2.5.4.5=#0c0137,O=\\ Å\\, Inc.\\ ,C=SE");
    assert_eq!(named("RULE:^CN=([A-Za-z]+).*$/$1/L"), "ann");
}

#[test]
fn without_endpoint_identification_the_chain_is_still_verified() {
    let (pki, any_name) = (Pki::new(), [("ssl.endpoint.identification.algorithm", "")]);
    let server = pki.server(&[]).unwrap();
    handshake(&server, &pki.client(&[]), "[::1]").unwrap();
    assert_fails(handshake(&server, &pki.client(&[]), "elsewhere"), &["not for elsewhere", "localhost"]);
    handshake(&server, &pki.client(&any_name), "elsewhere").unwrap();
    assert_fails(
        handshake(&server, &Pki::new().client(&any_name), "localhost"),
        &["ssl.truststore.location"],
    );
}

#[test]
fn a_self_signed_certificate_in_the_trust_store_is_trusted() {
    let (pki, key, mut params) = (Pki::new(), KeyPair::generate().unwrap(), params("self"));
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let both = pki.write("self.pem", key.serialize_pem() + &params.self_signed(&key).unwrap().pem());
    let settings = [
        ("ssl.keystore.location", &*both),
        ("ssl.truststore.location", &*both),
        ("ssl.client.auth", "required"),
    ];
    let (server, client) = (pki.server(&settings).unwrap(), pki.client(&settings));
    assert_eq!(principal(&server, &client).unwrap(), "CN=self");
    assert_fails(handshake(&server, &client, "elsewhere"), &["not for elsewhere"]);
}

#[test]
fn a_trusted_certificate_that_is_no_authoritys_vouches_for_no_other() {
    let pki = Pki::new();
    let ann = CertifiedIssuer::self_signed(params("ann"), KeyPair::generate().unwrap()).unwrap();
    let trusted = pki.write("ann.crt", ann.pem());
    let server =
        pki.server(&[("ssl.truststore.location", &trusted), ("ssl.client.auth", "required")]).unwrap();
    let showing = |pem: String| {
        principal(&server, &pki.client(&[("ssl.keystore.location", &pki.write("own.pem", pem))]))
    };
    assert_eq!(showing(ann.key().serialize_pem() + &ann.pem()).unwrap(), "CN=ann");

    let key = KeyPair::generate().unwrap();
    assert!(showing(key.serialize_pem() + &params("admin").signed_by(&key, &ann).unwrap().pem()).is_err());
}

#[test]
fn versions_and_suites_are_as_set() {
    let pki = Pki::new();
    let agreed = |settings: &[(&str, &str)]| {
        let connection = handshake(&pki.server(settings).unwrap(), &pki.client(&[]), "localhost").unwrap();
        (connection.protocol_version().unwrap(), connection.negotiated_cipher_suite().unwrap().suite())
    };
    assert_eq!(agreed(&[]).0, ProtocolVersion::TLSv1_3);
    assert_eq!(agreed(&[("ssl.protocol", "TLSv1.2")]).0, ProtocolVersion::TLSv1_2);
    assert_eq!(agreed(&[("ssl.enabled.protocols", "TLSv1.2,TLSv1.1")]).0, ProtocolVersion::TLSv1_2);
    let suites = "TLS_RSA_WITH_AES_128_CBC_SHA, TLS_AES_128_GCM_SHA256, TLS_AES_256_GCM_SHA384";
    assert_eq!(agreed(&[("ssl.cipher.suites", suites)]).1, CipherSuite::TLS13_AES_128_GCM_SHA256);
    assert_eq!(
        agreed(&[("ssl.cipher.suites", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256")]),
        (ProtocolVersion::TLSv1_2, CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256)
    );
    let server = pki.server(&[("ssl.enabled.protocols", "TLSv1.3")]).unwrap();
    let old = pki.client(&[("ssl.enabled.protocols", "TLSv1.2")]);
    assert_fails(handshake(&server, &old, "localhost"), &["ssl.enabled.protocols"]);
}

#[test]
fn a_setting_that_cannot_be_honoured_is_refused_by_name() {
    let pki = Pki::new();
    for (key, value) in [
        ("ssl.provider", "BCJSSE"),
        ("ssl.engine.factory.class", "my.Engine"),
        ("ssl.keystore.type", "PKCS11"),
        ("ssl.client.auth", "true"),
        ("ssl.protocol", "SSLv3"),
        ("ssl.enabled.protocols", "TLSv1.1"),
        ("ssl.enabled.protocols", "TLSv1.2,TLS1.3"),
        ("ssl.cipher.suites", "TLS_RSA_WITH_AES_128_CBC_SHA"),
        ("ssl.keystore.location", ""),
    ] {
        assert_fails(pki.server(&[(key, value)]), &[key]);
    }
}
