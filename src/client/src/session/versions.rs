//! The versions of each request that a broker accepts.

use shardlog_wire::Request;
use shardlog_wire::messages::ApiVersionsResponse;

use super::api_of;
use crate::{Error, Result};

/// A broker's answer to ApiVersions.
#[derive(Clone, Debug, Default)]
pub struct Versions {
    /// Key, lowest version and highest version.
    ranges: Vec<(i16, i16, i16)>,
}

impl Versions {
    pub(super) fn of(response: &ApiVersionsResponse) -> Self {
        Self {
            ranges: response
                .api_keys
                .iter()
                .map(|api| (api.api_key, api.min_version, api.max_version))
                .collect(),
        }
    }

    /// The highest version of `R` that both sides know, up to `at_most`. Callers name a limit because
    /// later versions replace fields: topic names by ids, for one.
    pub fn highest<R: Request>(&self, at_most: i16) -> Result<i16> {
        self.ranges
            .iter()
            .filter(|(key, ..)| *key == R::KEY)
            .map(|&(_, min, max)| (min.max(R::VERSIONS.min), max.min(R::VERSIONS.max).min(at_most)))
            .find_map(|(min, max)| (min <= max).then_some(max))
            .ok_or_else(|| Error::Unsupported(api_of::<R>()))
    }
}
