//! The file that says whose a data directory is.

use std::str::FromStr;

use shardlog_cluster::Settings;
use shardlog_wire::BrokerId;

use super::Fault;
use crate::config::properties;

pub(super) const IDENTITY_FILE: &str = "shardlog.properties";
pub(super) const FORMAT_VERSION: u32 = 1;

/// Where a broker's metadata is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metadata {
    Embedded,
    /// etcd may have a copy, so the embedded store must not change any more.
    Migrating,
    Etcd,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    pub cluster_id: String,
    pub node_id: BrokerId,
    pub metadata: Metadata,
    /// Random, and the same in all of a broker's directories. It tells a wiped broker from one that crashed.
    pub disk_id: Option<u64>,
    /// How many directories the broker has.
    pub directories: Option<usize>,
}

fn optional<T: FromStr>(fields: &Settings, key: &'static str) -> Result<Option<T>, Fault> {
    let parse = |text: &String| text.parse().ok().filter(|_| !text.is_empty()).ok_or(Fault::Damaged(key));
    fields.get(key).map(parse).transpose()
}

fn required<T: FromStr>(fields: &Settings, key: &'static str) -> Result<T, Fault> {
    optional(fields, key)?.ok_or(Fault::Damaged(key))
}

impl Identity {
    pub fn parse(bytes: &[u8]) -> Result<Identity, Fault> {
        let fields = &properties::parse(bytes).unwrap_or_default();
        match required(fields, "format.version")? {
            version if version > FORMAT_VERSION => Err(Fault::NewerFormat(version)),
            _ => Ok(Identity {
                cluster_id: required(fields, "cluster.id")?,
                node_id: BrokerId(required(fields, "node.id")?),
                metadata: match fields.get("metadata").map(String::as_str) {
                    None | Some("embedded") => Metadata::Embedded,
                    Some("migrating") => Metadata::Migrating,
                    Some("etcd") => Metadata::Etcd,
                    Some(_) => return Err(Fault::Damaged("metadata")),
                },
                disk_id: optional(fields, "disk.id")?,
                directories: optional(fields, "directories")?,
            }),
        }
    }

    pub fn to_text(&self) -> String {
        let Identity { cluster_id, node_id, metadata, disk_id, directories } = self;
        let metadata = match metadata {
            Metadata::Embedded => "embedded",
            Metadata::Migrating => "migrating",
            Metadata::Etcd => "etcd",
        };
        let mut text = format!(
            "format.version={FORMAT_VERSION}\ncluster.id={cluster_id}\nnode.id={node_id}\nmetadata={metadata}\n"
        );
        text.extend(disk_id.map(|id| format!("disk.id={id}\n")));
        text.extend(directories.map(|count| format!("directories={count}\n")));
        text
    }
}
