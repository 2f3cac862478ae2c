//! UpdateFeatures. All of a request's updates happen, or none. v1 adds dry runs, and v2 drops the outcome of each.

use std::collections::BTreeMap;

use shardlog_cluster::access::Operation;
use shardlog_cluster::{Alteration, Edit, Feature, Image, Refusal, Resource};
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::update_features_request::FeatureUpdateKey;
use shardlog_wire::messages::update_features_response::UpdatableFeatureResult;
use shardlog_wire::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};

use super::Context;
use super::reply::{mode, status};
use crate::security::On;

const UPGRADE: i8 = 1;
const SAFE_DOWNGRADE: i8 = 2;
const UNSAFE_DOWNGRADE: i8 = 3;

pub async fn handle(cx: &Context, request: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    let outcome = async {
        cx.rights.require(Operation::Alter, On::Cluster)?;
        let (image, mut edits) = (cx.image(), BTreeMap::new());
        for update in &request.feature_updates {
            edits.extend(
                check(cx, &image, update)?
                    .map(|it| (it.name().to_owned(), Edit::Set(update.max_version_level.to_string()))),
            );
        }
        let alteration = Alteration { resource: Resource::Features, replace: false, edits };
        cx.controller.alter_settings(vec![alteration], mode(request.validate_only)).await.remove(0)
    };
    let (code, message) = status(&outcome.await);
    let results = request.feature_updates.iter().filter(|_| cx.version < 2 && code == 0).map(|update| {
        UpdatableFeatureResult::default().with_feature(update.feature.clone()).with_error_message(None)
    });
    UpdateFeaturesResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_results(results.collect())
}

/// `None` for a feature that shardlog lacks, and that is to be off.
fn check(cx: &Context, image: &Image, update: &FeatureUpdateKey) -> Result<Option<Feature>, Refusal> {
    let (name, level) = (update.feature.as_str(), update.max_version_level);
    let kind = match cx.version {
        0 if update.allow_downgrade => SAFE_DOWNGRADE,
        0 => UPGRADE,
        _ => update.upgrade_type,
    };
    let feature = Feature::named(name);
    let why = match feature {
        _ if !(UPGRADE..=UNSAFE_DOWNGRADE).contains(&kind) => "The upgrade type is unknown.".to_owned(),
        None if level != 0 => "This broker does not have that feature.".to_owned(),
        Some(it) if !it.levels().contains(&level) => {
            format!("This broker supports the levels {} to {}.", it.levels().start(), it.levels().end())
        }
        Some(it) if level < image.level_of(it) && kind == UPGRADE => {
            "That is a downgrade, and must be asked for as one.".to_owned()
        }
        _ => return Ok(feature),
    };
    Err(Refusal::new(
        ErrorCode::InvalidUpdateVersion,
        format!("Invalid update version {level} for feature {name:.200}. {why}"),
    ))
}
