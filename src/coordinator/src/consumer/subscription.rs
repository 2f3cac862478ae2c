//! What a member subscribes to, and which topics that comes to.

use std::collections::BTreeSet;

use regex_lite::{Regex, RegexBuilder};
use shardlog_wire::TopicId;

use crate::{Name, Topics};

/// Bounds the time that a match takes, which is in proportion to this and to the text.
const COMPILED_BYTES: usize = 32 << 10;

/// A regular expression in RE2's syntax, which must match the whole of a text.
pub struct Pattern(Regex);

impl Pattern {
    /// The error says what is wrong with it.
    pub fn new(text: &str) -> Result<Self, String> {
        let compile = |text: &str| RegexBuilder::new(text).size_limit(COMPILED_BYTES).build();
        // Alone first, or it could close the parenthesis that it is put in.
        compile(text).and_then(|_| compile(&format!("^(?:{text})$"))).map(Self).map_err(|it| it.to_string())
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.is_match(text)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Subscription {
    pub topics: BTreeSet<Name>,
    pub regex: Option<Name>,
    /// Whose rights decide which topics the regex can match.
    pub viewer: Option<Name>,
}

/// Topics that exist, each with its number of partitions, in order.
pub(super) type Resolved = Box<[(TopicId, i32)]>;

impl Subscription {
    pub fn bytes(&self) -> usize {
        self.topics.iter().chain(&self.regex).chain(&self.viewer).map(|name| 64 + name.len()).sum()
    }

    pub fn matcher(&self) -> impl Fn(&str) -> bool {
        let pattern = self.regex.as_ref().and_then(|text| Pattern::new(text).ok());
        move |topic| self.topics.contains(topic) || pattern.as_ref().is_some_and(|it| it.matches(topic))
    }

    pub fn resolve(&self, topics: &dyn Topics) -> Resolved {
        let found: BTreeSet<_> = match self.regex {
            None => self.topics.iter().filter_map(|name| topics.find(name)).collect(),
            Some(_) => {
                let covers = self.matcher();
                let is_visible = |name: &Name| {
                    self.topics.contains(name)
                        || self.viewer.as_ref().is_none_or(|it| topics.is_visible(name, it))
                };
                let names = topics.names().filter(|name| covers(name) && is_visible(name));
                names.filter_map(|name| topics.find(name)).collect()
            }
        };
        found.into_iter().collect()
    }
}
