//! What a check gives.

use serde::Serialize;
use shardlog_shards::topology::Unreadable;

use crate::Change;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// The broker runs, but could run better.
    Warn,
    /// The broker cannot start.
    Fail,
    /// A file was missing or unreadable.
    Unknown,
}

/// The field names are those of `shardlog tune check --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// What was checked, and after a colon for which device or directory.
    pub name: String,
    pub status: Status,
    pub found: String,
    /// What to do; `None` if all is well.
    pub advice: Option<String>,
    /// Why it matters.
    pub reason: &'static str,
    /// The part of the advice that `tune apply` follows.
    pub changes: Vec<Change>,
}

pub(super) struct Finding {
    status: Status,
    found: String,
    advice: Option<String>,
    changes: Vec<Change>,
}

pub(super) type Checked = Result<Finding, Unreadable>;

impl Finding {
    pub fn ok(found: impl ToString) -> Finding {
        Finding { status: Status::Ok, found: found.to_string(), advice: None, changes: Vec::new() }
    }

    fn advise(self, status: Status, advice: impl ToString) -> Finding {
        Finding { status, advice: Some(advice.to_string()), ..self }
    }

    pub fn warn_if(self, condition: bool, advice: impl ToString) -> Finding {
        if condition { self.advise(Status::Warn, advice) } else { self }
    }

    pub fn fail_if(self, condition: bool, advice: impl ToString) -> Finding {
        if condition { self.advise(Status::Fail, advice) } else { self }
    }

    /// A warning, unless there are no changes to make.
    pub fn mend(self, changes: impl IntoIterator<Item = Change>, advice: impl ToString) -> Finding {
        let changes = Vec::from_iter(changes);
        let finding = self.warn_if(!changes.is_empty(), advice);
        Finding { changes, ..finding }
    }
}

impl Row {
    pub(super) fn new(name: impl ToString, reason: &'static str, checked: Checked) -> Row {
        let Finding { status, found, advice, changes } = checked.unwrap_or_else(|unreadable| {
            let advice = "check this by other means; a virtual machine or container may not show it";
            Finding::ok(unreadable).advise(Status::Unknown, advice)
        });
        Row { name: name.to_string(), status, found, advice, reason, changes }
    }
}

/// The value in force of a file like `none [mq-deadline] kyber`, and all that it offers.
pub(super) fn selection(text: &str) -> Option<(String, Vec<String>)> {
    let bare = |word: &str| word.trim_matches(['[', ']']).to_owned();
    let words = Vec::from_iter(text.split_whitespace());
    let chosen = words.iter().find(|word| word.starts_with('[') || words.len() == 1)?;
    Some((bare(chosen), words.iter().copied().map(bare).collect()))
}

/// Such as `1 shard` and `2 shards`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
