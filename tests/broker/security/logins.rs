//! SASL: what is served before a login, and how one fails, expires and is renewed.

use std::time::Duration;

use shardlog_harness::ResponseError::*;
use shardlog_harness::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use shardlog_harness::messages::describe_configs_request::DescribeConfigsResource;
use shardlog_harness::messages::{
    AlterUserScramCredentialsRequest, ApiKey, DescribeConfigsRequest, DescribeUserScramCredentialsRequest,
};
use shardlog_harness::pki::TokenIssuer;
use shardlog_harness::{request, wait_until};

use super::*;

fn is_served(connection: &mut Connection) -> bool {
    let pending = connection.send(&request::metadata(&[]));
    connection.try_receive(pending).is_some()
}

#[test]
fn a_stranger_gets_nothing_but_versions_and_sasl_and_sends_only_small_frames() {
    let it = Guarded::start("SASL_PLAINTEXT", &[]);
    let handshake = |mechanism| SaslHandshakeRequest::default().with_mechanism(text(mechanism));
    let open = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate].map(|api| api as i16);
    for (key, versions) in it.stranger().advertised().iter().filter(|(key, _)| !open.contains(key)) {
        for has_begun in [false, true] {
            let mut stranger = it.stranger();
            has_begun.then(|| stranger.call(&handshake("PLAIN")));
            // Zeros make an empty request of any API.
            let head = [key.to_be_bytes(), versions.end().to_be_bytes()].concat();
            stranger.send_bytes(&[&204u32.to_be_bytes(), &head[..], &[0; 200]].concat());
            stranger.assert_closed();
        }
    }

    let mut stranger = it.stranger();
    stranger.send_bytes(&100_000u32.to_be_bytes());
    stranger.assert_closed();

    let mut stranger = it.stranger();
    let refused = stranger.call(&handshake("GSSAPI"));
    assert_eq!(
        (error(refused.error_code), refused.mechanisms),
        (Some(UnsupportedSaslMechanism), vec![text("PLAIN")])
    );
    stranger.assert_closed();
    assert_eq!(
        error(it.stranger().call(&SaslAuthenticateRequest::default()).error_code),
        Some(IllegalSaslState)
    );
    assert_eq!(error(it.broker.connect().call(&handshake("PLAIN")).error_code), Some(IllegalSaslState));
}

#[test]
fn a_wrong_password_ends_the_connection_and_no_password_is_ever_shown() {
    let first_user = [("sasl.scram.first.user", "root"), ("sasl.scram.first.password", "root-secret")];
    let it = Guarded::start("SASL_PLAINTEXT", &first_user);
    let mut stranger = it.stranger();
    assert_eq!(
        error(log_in(&mut stranger, "PLAIN", "\0ann\0bob-secret").error_code),
        Some(SaslAuthenticationFailed)
    );
    stranger.assert_closed();
    wait_until("the failure to be logged", || it.broker.output().contains("the login failed: PLAIN"));

    let broker = DescribeConfigsResource::default().with_resource_type(4).with_resource_name(text("1"));
    let request =
        DescribeConfigsRequest::default().with_resources(vec![broker.with_configuration_keys(None)]);
    let configs = format!("{:?}", it.user("ann").call(&request.with_include_synonyms(true)));
    assert!(configs.contains("listener.name.outer.plain.sasl.jaas.config"));
    for shown in [configs, it.broker.output(), it.broker.http_get("/metrics").body] {
        assert!(!shown.contains("-secret"), "{shown}");
    }
}

#[test]
fn after_the_oldest_handshake_tokens_are_bare() {
    let it = Guarded::start("SASL_PLAINTEXT", &[]);
    for (token, expected) in [("\0ann\0ann-secret", true), ("\0ann\0wrong", false)] {
        let mut connection = it.stranger();
        connection.call_at(0, &SaslHandshakeRequest::default().with_mechanism(text("PLAIN")));
        connection.send_bytes(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat());
        assert_eq!([connection.receive_frame().is_some(), is_served(&mut connection)], [expected; 2]);
    }
}

#[test]
fn a_login_can_be_renewed_by_the_same_user_and_otherwise_ends() {
    let it = Guarded::start("SASL_PLAINTEXT", &[("listener.name.outer.connections.max.reauth.ms", "2000")]);
    let [mut renewing, mut lapsing, mut changing] = [(); 3].map(|()| it.user("ann"));
    assert_eq!(error(log_in_as(&mut changing, "bob").error_code), Some(SaslAuthenticationFailed));
    changing.assert_closed();

    std::thread::sleep(Duration::from_millis(2000));
    assert_eq!(log_in_as(&mut renewing, "ann").session_lifetime_ms, 2000);
    assert_eq!([is_served(&mut renewing), is_served(&mut lapsing)], [true, false]);
}

#[test]
fn a_token_is_checked_against_the_latest_keys_and_bounds_its_session() {
    let (old, new) = (TokenIssuer::generate(), TokenIssuer::generate());
    let (url, mechanisms) = (old.jwks_file_url(), ("sasl.enabled.mechanisms", "OAUTHBEARER"));
    let audience = ("sasl.oauthbearer.expected.audience", TokenIssuer::AUDIENCE);
    let it = Guarded::start(
        "SASL_PLAINTEXT",
        &[mechanisms, audience, ("sasl.oauthbearer.jwks.endpoint.url", &url)],
    );
    let lifetime_ms = |token: String| {
        log_in(&mut it.stranger(), "OAUTHBEARER", &format!("n,,\x01auth=Bearer {token}\x01\x01"))
            .session_lifetime_ms
    };
    assert!((1..=600_000).contains(&lifetime_ms(old.token("ann", 600))));
    assert_eq!([old.token("ann", -600), new.token("ann", 600)].map(lifetime_ms), [0, 0]);
    wait_until("the cause to be logged", || it.broker.output().contains("the token of \"ann\" expired"));

    std::fs::write(url.trim_start_matches("file:"), new.jwks()).unwrap();
    wait_until("the new key", || lifetime_ms(new.token("ann", 600)) > 0);
    assert_eq!(lifetime_ms(old.token("ann", 600)), 0);
}

#[test]
fn a_users_credentials_change_together_or_not_at_all_and_the_first_user_is_made_once() {
    let mut it = Guarded::start(
        "SASL_PLAINTEXT",
        &[("sasl.scram.first.user", "root"), ("sasl.scram.first.password", "x")],
    );
    let users = |it: &Guarded| {
        let found = it.broker.connect().call(&DescribeUserScramCredentialsRequest::default()).results;
        Vec::from_iter(found.iter().map(|it| (it.user.to_string(), it.credential_infos.len())))
    };
    assert_eq!(users(&it), [("root".into(), 2)]);

    let set = |name, mechanism, iterations| {
        let upsertion = ScramCredentialUpsertion::default().with_name(text(name)).with_mechanism(mechanism);
        upsertion.with_iterations(iterations).with_salt("salt".into()).with_salted_password("salted".into())
    };
    let unset =
        |name, mechanism| ScramCredentialDeletion::default().with_name(text(name)).with_mechanism(mechanism);
    let request = AlterUserScramCredentialsRequest::default()
        .with_deletions(vec![unset("root", 1), unset("root", 2), unset("absent", 1)])
        .with_upsertions(vec![
            set("absent", 2, 4096),
            set("ann", 1, 4096),
            set("weak", 1, 4096),
            set("weak", 2, 100),
            set("odd", 7, 4096),
            set("twice", 1, 4096),
            set("twice", 1, 4096),
        ]);
    let results = it.broker.connect().call(&request).results;
    let refusals = [UnacceptableCredential, UnsupportedSaslMechanism, DuplicateResource].map(Some);
    let codes = Vec::from_iter(results.iter().map(|result| error(result.error_code)));
    assert_eq!(codes, [[None, Some(ResourceNotFound), None], refusals].concat());

    it.broker.kill_and_restart();
    assert_eq!(users(&it), [("ann".into(), 1)]);
}
