//! One ACL, and the filters that select some.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// An enum with the protocol's numbers. It is stored by name.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $($variant = $code,)*
        }

        impl $name {
            pub fn from_wire(code: i8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

coded! {
    /// No API here is about the last two, but ACLs copied from Kafka may be.
    ResourceKind { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7, }
}

coded! {
    /// The literal name `*` stands for every name.
    Pattern { Literal = 3, Prefixed = 4, }
}

coded! {
    Permission { Deny = 2, Allow = 3, }
}

coded! {
    Operation {
        All = 2,
        Read = 3,
        Write = 4,
        Create = 5,
        Delete = 6,
        Alter = 7,
        Describe = 8,
        ClusterAction = 9,
        DescribeConfigs = 10,
        AlterConfigs = 11,
        IdempotentWrite = 12,
        CreateTokens = 13,
        DescribeTokens = 14,
        TwoPhaseCommit = 15,
    }
}

pub(super) const WILDCARD: &str = "*";

impl ResourceKind {
    /// Those that replies report as authorized or not.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => {
                &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite]
            }
            Self::TransactionalId | Self::DelegationToken | Self::User => &[],
        }
    }
}

impl Operation {
    /// Whether being allowed this also allows `other`.
    pub(super) fn implies(self, other: Operation) -> bool {
        use Operation::*;
        matches!((self, other), (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs))
    }
}

/// Also the stored form.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub kind: ResourceKind,
    pub pattern: Pattern,
    pub name: Arc<str>,
    /// Such as `User:ann`, or `User:*` for everybody.
    pub principal: Arc<str>,
    /// An address, or `*`.
    pub host: Arc<str>,
    pub operation: Operation,
    pub permission: Permission,
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Acl { kind, pattern, name, principal, host, operation, permission } = self;
        write!(
            f,
            "{permission:?} {principal:?} from {host:?} to {operation:?} {kind:?} {name:?} ({pattern:?})"
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PatternFilter {
    Any,
    /// The ACLs that apply to a resource of the filter's name.
    Applying,
    Only(Pattern),
}

/// What is `None` matches anything.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AclFilter {
    pub kind: Option<ResourceKind>,
    pub pattern: PatternFilter,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

impl AclFilter {
    pub(super) fn matches(&self, acl: &Acl) -> bool {
        let has_name = |name: &str| match (self.pattern, acl.pattern) {
            (PatternFilter::Applying, Pattern::Literal) => [name, WILDCARD].contains(&&*acl.name),
            (PatternFilter::Applying, Pattern::Prefixed) => name.starts_with(&*acl.name),
            _ => name == &*acl.name,
        };
        self.kind.is_none_or(|kind| kind == acl.kind)
            && !matches!(self.pattern, PatternFilter::Only(pattern) if pattern != acl.pattern)
            && self.name.as_deref().is_none_or(has_name)
            && self.principal.as_deref().is_none_or(|principal| principal == &*acl.principal)
            && self.host.as_deref().is_none_or(|host| host == &*acl.host)
            && self.operation.is_none_or(|operation| operation == acl.operation)
            && self.permission.is_none_or(|permission| permission == acl.permission)
    }
}
