//! Lists are given a page at a time.

use serde::Deserialize;

use super::{Params, Refusal, bad_request};

const USUAL_LIMIT: usize = 50;
const MAX_LIMIT: usize = 1000;

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Paging {
    #[serde(default)]
    skip: usize,
    limit: Option<usize>,
}

impl Paging {
    pub fn read(params: Params<Paging>) -> Result<Paging, Refusal> {
        let paging = params?.0;
        at_most("limit", paging.limit, USUAL_LIMIT, MAX_LIMIT).map(|_| paging)
    }

    pub fn skipping(self, skip: usize) -> Paging {
        Paging { skip, ..self }
    }

    pub fn of<T>(self, all: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        all.into_iter().skip(self.skip).take(self.limit.unwrap_or(USUAL_LIMIT))
    }
}

pub(super) fn at_most(name: &str, given: Option<usize>, usual: usize, most: usize) -> Result<usize, Refusal> {
    let number = Some(given.unwrap_or(usual)).filter(|number| (1..=most).contains(number));
    number.ok_or_else(|| bad_request(format!("{name} must be from 1 to {most}")))
}

/// Whether a name holds what was searched for, in either case.
pub(super) fn matcher(search: &str) -> impl Fn(&str) -> bool {
    let search = search.to_lowercase();
    move |name| search.is_empty() || name.to_lowercase().contains(&search)
}
