//! A step that asks for feature levels, and never changes one.

use shardlog_harness::messages::UpdateFeaturesRequest;
use shardlog_harness::messages::update_features_request::FeatureUpdateKey;
use shardlog_harness::request::TIMEOUT_MS;
use shardlog_harness::text;

use super::side::Side;

const UPGRADE: i8 = 1;

/// Each feature, the levels that it has or cannot have, and those that it can be lowered to.
const FEATURES: &[(&str, &[i16], &[i16])] = &[
    ("transaction.version", &[2, 2, 3, -1], &[0, 1]),
    ("group.version", &[1, 1, 2, -1], &[0]),
    ("metadata.version", &[0, 1, 999], &[]),
    ("no.such.version", &[1], &[]),
    ("", &[1], &[]),
];

pub fn update_features(side: &mut Side) {
    let version = side.version::<UpdateFeaturesRequest>();
    let validate_only = version >= 1 && side.rng.bool();
    let mut updates = side.some(|side| {
        let (name, harmless, lower) =
            if side.rng.bool() { side.pick(&FEATURES[..2]) } else { side.pick(FEATURES) };
        let kind = side.pick(&[UPGRADE, 2, 3]);
        let kind = side.usually(kind, &[0, 9]);
        let may_be_lower = !lower.is_empty() && (validate_only || kind == UPGRADE);
        let levels = if may_be_lower && side.rng.bool() { lower } else { harmless };
        let update =
            FeatureUpdateKey::default().with_feature(text(name)).with_max_version_level(side.pick(levels));
        if version == 0 {
            update.with_allow_downgrade(kind != UPGRADE)
        } else {
            update.with_upgrade_type(kind)
        }
    });
    // Kafka would ignore all but the last update of a feature.
    updates.sort_by(|a, b| a.feature.cmp(&b.feature));
    updates.dedup_by(|a, b| a.feature == b.feature);
    let request = UpdateFeaturesRequest::default().with_timeout_ms(TIMEOUT_MS).with_feature_updates(updates);
    side.compare(version, &request.with_validate_only(validate_only));
}
