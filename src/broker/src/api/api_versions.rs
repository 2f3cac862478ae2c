//! ApiVersions: the APIs that this broker serves. From v3 the client names its software.

use std::ops::RangeInclusive;

use shardlog_wire::messages::api_versions_response::ApiVersion;
use shardlog_wire::messages::{ApiVersionsRequest, ApiVersionsResponse};
use shardlog_wire::{ApiKey, ErrorCode};

use super::{Context, SERVED};

pub async fn handle(cx: &Context, request: ApiVersionsRequest) -> ApiVersionsResponse {
    if cx.version >= 3
        && !(is_label(&request.client_software_name) && is_label(&request.client_software_version))
    {
        return ApiVersionsResponse::default().with_error_code(ErrorCode::InvalidRequest.code());
    }
    ApiVersionsResponse::default().with_api_keys(SERVED.iter().map(api).collect())
}

fn api((key, versions): &(ApiKey, RangeInclusive<i16>)) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(*key as i16)
        .with_min_version(*versions.start())
        .with_max_version(*versions.end())
}

/// Letters and digits, with dashes and dots only between them (KIP-511).
fn is_label(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}

/// Sent in version 0, which every client reads, so that it can ask again in one that is served.
pub fn too_new() -> ApiVersionsResponse {
    let own = SERVED.iter().filter(|(key, _)| *key == ApiKey::ApiVersions);
    ApiVersionsResponse::default()
        .with_error_code(ErrorCode::UnsupportedVersion.code())
        .with_api_keys(own.map(api).collect())
}
