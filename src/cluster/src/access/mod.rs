//! Who may connect, what each may do, and how fast: users, ACLs and quotas, as the image holds them.

mod acl;
mod authorizer;
mod quota;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use acl::{Acl, AclFilter, Operation, Pattern, PatternFilter, Permission, ResourceKind};
pub use authorizer::{Acls, CLUSTER_NAME, Requester, Verdict};
pub use quota::{Entity, Measure, Quota, Quotas, Rate, Whom};
use serde::{Deserialize, Serialize};
use shardlog_security::scram::{Credential, Hash};

/// Somebody who can log in with SCRAM. Also the stored form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    /// Never empty.
    pub credentials: BTreeMap<Hash, Credential>,
}
