//! The Envelope frames in which brokers reach the controller are of no use to a client.

use shardlog_harness::ResponseError::{ClusterAuthorizationFailed, InvalidRequest, UnsupportedVersion};
use shardlog_harness::error;
use shardlog_harness::messages::{ApiKey, EnvelopeRequest};

use crate::membership::launched;

#[test]
fn an_envelope_needs_the_token_from_etcd_and_a_body_that_makes_sense() {
    let cluster = launched(1, &[]);
    let registration: serde_json::Value =
        serde_json::from_slice(&cluster.etcd.contents()["/shardlog/v1/brokers/1"]).unwrap();
    let token = registration["token"].as_str();
    let mut connection = cluster[1].connect();
    assert!(!connection.advertised().contains_key(&(ApiKey::Envelope as i16)));

    let (greeting, deep) = ("\x01\"Greeting\"", format!("\x01{}", "[".repeat(100_000)));
    for (principal, data, outcome) in [
        (None, greeting, Some(ClusterAuthorizationFailed)),
        (Some(""), greeting, Some(ClusterAuthorizationFailed)),
        (Some("AAAAAAAAAAAAAAAAAAAAAA"), greeting, Some(ClusterAuthorizationFailed)),
        (token, "", Some(UnsupportedVersion)),
        (token, "\x02\"Greeting\"", Some(UnsupportedVersion)),
        (token, "\x01{\"Request\":\"Unheard\"}", Some(InvalidRequest)),
        (token, &deep, Some(InvalidRequest)),
        (token, greeting, None),
    ] {
        let request = EnvelopeRequest::default()
            .with_request_principal(principal.map(|it| it.to_owned().into()))
            .with_request_data(data.to_owned().into());
        assert_eq!(error(connection.call_at(0, &request).error_code), outcome, "{principal:?} {data:.30}");
    }
}
