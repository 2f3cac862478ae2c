//! SaslHandshake and SaslAuthenticate, when no login is due. `connection::login` serves them when one is.

use std::ops::RangeInclusive;

use shardlog_wire::frame::ResponseHead;
use shardlog_wire::messages::{SaslAuthenticateResponse, SaslHandshakeResponse};
use shardlog_wire::{ApiKey, ErrorCode, Malformed};

pub const HANDSHAKE_VERSIONS: RangeInclusive<i16> = 0..=1;
pub const AUTHENTICATE_VERSIONS: RangeInclusive<i16> = 0..=2;

/// Appends the refusal, and returns true, if the request is one of the two.
pub fn put_out_of_turn(head: ResponseHead, out: &mut Vec<u8>) -> Result<bool, Malformed> {
    let code = ErrorCode::IllegalSaslState.code();
    match head.api {
        ApiKey::SaslHandshake if HANDSHAKE_VERSIONS.contains(&head.version) => {
            head.put_response(out, &SaslHandshakeResponse::default().with_error_code(code))?
        }
        ApiKey::SaslAuthenticate if AUTHENTICATE_VERSIONS.contains(&head.version) => {
            let why = Some("A login begins with SaslHandshake, on a SASL listener.".into());
            head.put_response(
                out,
                &SaslAuthenticateResponse::default().with_error_code(code).with_error_message(why),
            )?
        }
        _ => return Ok(false),
    }
    Ok(true)
}
