//! What the checker is given: the lines that clients printed, and what the replicas hold.

use std::fmt;

use anyhow::{Context, Result, bail};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: String,
    pub index: i32,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub offset: i64,
    pub leader_epoch: i32,
    pub producer_epoch: i16,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// With its producer's id if it is part of a transaction.
    Record {
        key: String,
        producer: Option<i64>,
    },
    Marker {
        producer: i64,
        commits: bool,
    },
}

/// What a client is promised.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// `acks=1`: nothing.
    Hasty,
    /// `acks=all`: what is acknowledged stays.
    Plain,
    /// And it is stored in order, and once under each of the producer's epochs.
    Idempotent,
    /// The same, for what it commits.
    Transactional,
    ReadUncommitted,
    ReadCommitted,
}

/// A line of a client's history. `tests/drivers/README.md` has the format. A key is sent only once in a run.
#[derive(Debug)]
pub enum Event<'a> {
    Start(Kind),
    Send {
        partition: &'a str,
        key: &'a str,
    },
    Ack {
        key: &'a str,
        offset: Option<i64>,
    },
    Begin,
    Commit,
    Committed,
    Assigned,
    Read {
        partition: &'a str,
        offset: i64,
        key: &'a str,
    },
    /// For people only.
    Note,
}

impl<'a> Event<'a> {
    pub fn parse(line: &'a str) -> Result<Self> {
        let mut words = line.split(' ');
        let mut word = || words.next().with_context(|| format!("the line `{line}` ends too soon"));
        Ok(match word()? {
            "start" => Self::Start(match word()? {
                "hasty" => Kind::Hasty,
                "plain" => Kind::Plain,
                "idempotent" => Kind::Idempotent,
                "transactional" => Kind::Transactional,
                "read_uncommitted" => Kind::ReadUncommitted,
                "read_committed" => Kind::ReadCommitted,
                other => bail!("no client is of the kind {other}"),
            }),
            "send" => Self::Send { partition: word()?, key: word()? },
            "ack" => Self::Ack { key: word()?, offset: Some(word()?.parse()?).filter(|offset| *offset >= 0) },
            "begin" => Self::Begin,
            "commit" => Self::Commit,
            "committed" => Self::Committed,
            "assigned" => Self::Assigned,
            "read" => Self::Read { partition: word()?, offset: word()?.parse()?, key: word()? },
            "note" => Self::Note,
            _ => bail!("the line `{line}` is no event"),
        })
    }
}
