//! ApiVersions: the APIs that this broker serves. From v3 the client names its software, and
//! learns the features.

use std::ops::RangeInclusive;

use shardlog_cluster::Feature;
use shardlog_wire::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use shardlog_wire::messages::{ApiVersionsRequest, ApiVersionsResponse};
use shardlog_wire::{ApiKey, ErrorCode};

use super::{Context, SERVED};

pub async fn handle(cx: &Context, request: ApiVersionsRequest) -> ApiVersionsResponse {
    if cx.version >= 3
        && !(is_label(&request.client_software_name) && is_label(&request.client_software_version))
    {
        return ApiVersionsResponse::default().with_error_code(ErrorCode::InvalidRequest.code());
    }
    let response = ApiVersionsResponse::default().with_api_keys(SERVED.iter().map(api).collect());
    if cx.version < 3 {
        return response;
    }
    let image = cx.image();
    // Clients of v3 fail on a range that starts at 0 (KAFKA-17011).
    let supported =
        Feature::ALL.into_iter().filter(|it| cx.version >= 4 || *it.levels().start() > 0).map(|it| {
            SupportedFeatureKey::default()
                .with_name(it.name().into())
                .with_min_version(*it.levels().start())
                .with_max_version(*it.levels().end())
        });
    let finalized = Feature::ALL.into_iter().map(|it| (it, image.level_of(it))).filter(|it| it.1 > 0).map(
        |(it, level)| {
            FinalizedFeatureKey::default()
                .with_name(it.name().into())
                .with_min_version_level(level)
                .with_max_version_level(level)
        },
    );
    response
        .with_supported_features(supported.collect())
        .with_finalized_features_epoch(image.revision.0)
        .with_finalized_features(finalized.collect())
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
