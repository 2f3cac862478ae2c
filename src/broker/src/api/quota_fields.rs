//! What the two quota APIs have in common.

use shardlog_cluster::access::{Entity, Whom};
use shardlog_wire::StrBytes;

use super::reply::text;

pub const USER: &str = "user";
pub const CLIENT: &str = "client-id";
/// Kafka has quotas on the rate of connections from an address. Here there are none.
pub const IP: &str = "ip";

/// An entity's types, each with its name unless it is the default.
pub fn parts(entity: &Entity) -> impl Iterator<Item = (StrBytes, Option<StrBytes>)> {
    [(USER, &entity.user), (CLIENT, &entity.client)].into_iter().filter_map(|(kind, whom)| {
        Some((kind.into(), if let Whom::Named(name) = whom.as_ref()? { Some(text(name)) } else { None }))
    })
}
