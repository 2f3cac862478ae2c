use shardlog_wire::messages::api_versions_response::ApiVersion;
use shardlog_wire::messages::{
    HeartbeatRequest, HeartbeatResponse, MetadataRequest, ProduceRequest, SaslAuthenticateResponse,
    SaslHandshakeResponse,
};
use shardlog_wire::{Encodable, frame::PREFIX_BYTES};

use super::*;

/// Takes the output, `step` bytes a write, and splits it into requests.
fn requests(session: &mut Session, step: usize) -> Vec<(ResponseHead, Bytes)> {
    let mut stream = Vec::new();
    while session.unwritten() > 0 {
        let write = |slices: &[IoSlice]| {
            let before = stream.len();
            stream.extend(slices.iter().flat_map(|slice| slice.iter()).take(step));
            Ok(stream.len() - before)
        };
        session.write_with(write).unwrap();
    }
    let (mut rest, mut found) = (&stream[..], Vec::new());
    while let Some(len) = frame::frame_len(rest, usize::MAX).unwrap() {
        let (head, message) = RequestHead::parse(&rest[PREFIX_BYTES..len]).unwrap();
        found.push((head.response_head(), Bytes::copy_from_slice(message)));
        rest = &rest[len..];
    }
    found
}

fn response(head: ResponseHead, message: &impl Encodable) -> Vec<u8> {
    let mut frame = Vec::new();
    head.put_response(&mut frame, message).unwrap();
    frame
}

fn offer() -> ApiVersionsResponse {
    let heartbeat = ApiVersion::default().with_api_key(ApiKey::Heartbeat as i16).with_min_version(1);
    ApiVersionsResponse::default().with_api_keys(vec![heartbeat.with_max_version(99)])
}

fn ready() -> Session {
    let mut session = Session::new("test");
    let greeting = requests(&mut session, 7)[0].0;
    session.input().extend(response(greeting, &offer()));
    assert!(session.next_reply().unwrap().is_none());
    assert!(session.is_ready());
    session
}

#[test]
fn the_version_is_the_highest_that_both_sides_know() {
    let session = ready();
    let versions = session.versions();
    assert_eq!(versions.highest::<HeartbeatRequest>(i16::MAX).unwrap(), 4);
    assert_eq!(versions.highest::<HeartbeatRequest>(2).unwrap(), 2);
    assert!(matches!(versions.highest::<HeartbeatRequest>(0), Err(Error::Unsupported(ApiKey::Heartbeat))));
    assert!(versions.highest::<MetadataRequest>(i16::MAX).is_err());
}

#[test]
fn an_old_broker_is_greeted_again_in_version_0() {
    let mut session = Session::new("test");
    let first = ResponseHead { version: 0, ..requests(&mut session, 100)[0].0 };
    let refusal = ApiVersionsResponse::default().with_error_code(ErrorCode::UnsupportedVersion.code());
    session.input().extend(response(first, &refusal));
    session.next_reply().unwrap();
    assert!(!session.is_ready());

    let second = requests(&mut session, 100)[0].0;
    assert_eq!(second.version, 0);
    session.input().extend(response(second, &offer()));
    session.next_reply().unwrap();
    assert!(session.is_ready());
}

#[test]
fn pipelined_replies_come_in_order_however_they_are_cut() {
    let mut session = ready();
    let ids: Vec<_> = (0..3).map(|_| session.send(&HeartbeatRequest::default(), 4).unwrap()).collect();
    let heads = requests(&mut session, 5).into_iter().zip(0..);
    let stream: Vec<u8> = heads
        .flat_map(|((head, _), code)| response(head, &HeartbeatResponse::default().with_error_code(code)))
        .collect();
    let mut replies = Vec::new();
    for mut piece in stream.chunks(3) {
        session.read_from(&mut piece).unwrap();
        replies.extend(session.next_reply().unwrap());
    }
    assert_eq!(replies.iter().map(|reply| reply.id).collect::<Vec<_>>(), ids);
    let codes = replies.into_iter().map(|reply| reply.decode::<HeartbeatResponse>().unwrap().error_code);
    assert_eq!(codes.collect::<Vec<_>>(), [0, 1, 2]);
    assert_eq!(session.in_flight(), 0);
}

#[test]
fn a_web_server_is_not_taken_for_a_broker() {
    let mut session = Session::new("test");
    session.input().extend(b"HTTP/1.1 400 Bad Request\r\n");
    assert!(matches!(session.next_reply(), Err(Error::Protocol(_))));
}

#[test]
fn produce_bodies_decode_in_every_version_and_share_large_batches() {
    let (small, large) = (Bytes::from_static(b"small"), Bytes::from(vec![7; 20_000]));
    let batches = [("a", 0, large.clone()), ("a", 3, small.clone()), ("b", 1, small)];
    for version in 3..=MAX_PRODUCE_VERSION {
        let mut session = ready();
        session.send_encoded(ApiKey::Produce, version, &ProduceBody::encode(version, 0, 9, &batches), false);
        assert_eq!(session.in_flight(), 0);
        assert!(
            session.output(&mut [IoSlice::new(&[]); 8]).iter().any(|slice| slice.as_ptr() == large.as_ptr())
        );

        let request: ProduceRequest =
            guard::decode(requests(&mut session, 999).remove(0).1, version).unwrap();
        assert_eq!((request.acks, request.timeout_ms, request.topic_data.len()), (0, 9, 2));
        let found = request.topic_data.iter().flat_map(|topic| {
            topic
                .partition_data
                .iter()
                .map(|data| (topic.name.as_str(), data.index, data.records.clone().unwrap()))
        });
        assert_eq!(found.collect::<Vec<_>>(), batches);
    }
}

/// Answers the next request, which must be of `api`.
fn answer(session: &mut Session, api: ApiKey, message: &impl Encodable) -> Result<Option<Reply>> {
    let head = requests(session, 100).pop().unwrap().0;
    assert_eq!(head.api, api);
    session.input().extend(response(head, message));
    session.next_reply()
}

#[test]
fn a_renewed_login_lets_earlier_replies_through_and_may_be_refused() {
    let jaas =
        "org.apache.kafka.common.security.plain.PlainLoginModule required username=\"a\" password=\"b\";";
    let keys =
        [("security.protocol", "SASL_PLAINTEXT"), ("sasl.mechanism", "PLAIN"), ("sasl.jaas.config", jaas)];
    let security = ClientSecurity::load(&keys.map(|(key, value)| (key.into(), value.into())).into()).unwrap();
    let session = &mut Session::secured("test", "host:1", &security).unwrap();
    let apis = [ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];
    let apis = apis.map(|api| ApiVersion::default().with_api_key(api as i16).with_max_version(1));
    answer(session, ApiKey::ApiVersions, &offer().with_api_keys(apis.into())).unwrap();
    answer(session, ApiKey::SaslHandshake, &SaslHandshakeResponse::default()).unwrap();
    assert!(!session.is_ready());
    let for_ever = SaslAuthenticateResponse::default().with_session_lifetime_ms(i64::MAX);
    answer(session, ApiKey::SaslAuthenticate, &for_ever).unwrap();
    assert!(session.is_ready() && !session.must_renew_login());

    session.send(&HeartbeatRequest::default(), 4).unwrap();
    let heartbeat = requests(session, 100)[0].0;
    session.renew_login().unwrap();
    session.input().extend(response(heartbeat, &HeartbeatResponse::default().with_throttle_time_ms(70)));
    let reply = session.next_reply().unwrap().unwrap();
    assert_eq!((reply.throttle().unwrap().as_millis(), session.is_ready()), (70, false));

    answer(session, ApiKey::SaslHandshake, &SaslHandshakeResponse::default()).unwrap();
    let refusal =
        SaslAuthenticateResponse::default().with_error_code(ErrorCode::SaslAuthenticationFailed.code());
    let error = answer(session, ApiKey::SaslAuthenticate, &refusal).unwrap_err();
    assert!(matches!(error, Error::Login { .. }) && !error.is_retriable(), "{error}");
}
