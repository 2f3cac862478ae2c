//! Access control lists.

use std::fmt;
use std::str::FromStr;

use shardlog_wire::messages::create_acls_request::AclCreation;
use shardlog_wire::messages::delete_acls_request::DeleteAclsFilter;
use shardlog_wire::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use shardlog_wire::{Malformed, StrBytes};

use super::Admin;
use crate::error::{check, omitted};
use crate::{Error, Result, text};

const VERSION: i16 = 3;
/// In a filter, the code that matches any other.
const ANY: i8 = 1;
const MATCH: i8 = 2;
/// Kafka's controller takes at most 10,000 changes at once.
const ACLS_PER_REQUEST: usize = 2000;

/// An enum of the protocol's codes, read and shown by Kafka's names.
macro_rules! codes {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($variant:ident = $code:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name { $($variant = $code),* }

        impl $name {
            const ALL: &[Self] = &[$(Self::$variant),*];

            fn from_wire(code: i8) -> Result<Self> {
                let found = Self::ALL.iter().copied().find(|&it| it as i8 == code);
                Ok(found.ok_or_else(|| Malformed::new(format!("an ACL has the unknown {} {code}", $what)))?)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self, f)
            }
        }

        /// Ignores case, hyphens and underscores.
        impl FromStr for $name {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self> {
                let bare = name.replace(['-', '_'], "");
                let found = Self::ALL.iter().copied().find(|it| it.to_string().eq_ignore_ascii_case(&bare));
                found.ok_or_else(|| {
                    let names = [$(stringify!($variant)),*].join(", ");
                    Error::Invalid(format!("the {} must be one of {names}", $what))
                })
            }
        }
    };
}

codes!(
    /// What an ACL is about. The cluster's name is always `kafka-cluster`.
    ResourceType, "resource type" {
    Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7,
});
codes!(
    /// Whether an ACL's name is a resource's whole name (or `*`), or the start of it.
    PatternType, "pattern type" { Literal = 3, Prefixed = 4 }
);
codes!(
    /// What may be done to a resource.
    Operation, "operation" {
    All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8, ClusterAction = 9,
    DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12, CreateTokens = 13, DescribeTokens = 14,
    TwoPhaseCommit = 15,
});
codes!(
    /// A denial outweighs any number of allowances.
    Permission, "permission" { Deny = 2, Allow = 3 }
);

/// Allows or denies one principal one operation on some resources.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Acl {
    pub resource: ResourceType,
    pub name: String,
    pub pattern: PatternType,
    /// Such as `User:alice`, or `User:*`.
    pub principal: String,
    /// The client's IP address, or `*`.
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

impl Acl {
    /// Allows it from any host, on the resource of just this name.
    pub fn allow(
        principal: impl Into<String>,
        operation: Operation,
        resource: ResourceType,
        name: impl Into<String>,
    ) -> Self {
        Self {
            resource,
            name: name.into(),
            pattern: PatternType::Literal,
            principal: principal.into(),
            host: "*".to_owned(),
            operation,
            permission: Permission::Allow,
        }
    }

    fn from_wire(codes: [i8; 4], [name, principal, host]: [&StrBytes; 3]) -> Result<Self> {
        let [resource, pattern, operation, permission] = codes;
        Ok(Self {
            resource: ResourceType::from_wire(resource)?,
            name: name.to_string(),
            pattern: PatternType::from_wire(pattern)?,
            principal: principal.to_string(),
            host: host.to_string(),
            operation: Operation::from_wire(operation)?,
            permission: Permission::from_wire(permission)?,
        })
    }

    fn to_wire(&self) -> AclCreation {
        AclCreation::default()
            .with_resource_type(self.resource as i8)
            .with_resource_name(text(&self.name))
            .with_resource_pattern_type(self.pattern as i8)
            .with_principal(text(&self.principal))
            .with_host(text(&self.host))
            .with_operation(self.operation as i8)
            .with_permission_type(self.permission as i8)
    }
}

/// Selects ACLs. The default selects all, and each field that is set narrows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AclFilter {
    pub resource: Option<ResourceType>,
    pub name: Option<String>,
    pub pattern: PatternFilter,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

/// How a filter's name is compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PatternFilter {
    /// ACLs with that very name.
    #[default]
    Any,
    /// Those of them that have this type.
    Only(PatternType),
    /// All that apply to a resource of that name: literal, prefixed and `*`.
    Match,
}

/// Selects just that ACL.
impl From<Acl> for AclFilter {
    fn from(acl: Acl) -> Self {
        Self {
            resource: Some(acl.resource),
            name: Some(acl.name),
            pattern: PatternFilter::Only(acl.pattern),
            principal: Some(acl.principal),
            host: Some(acl.host),
            operation: Some(acl.operation),
            permission: Some(acl.permission),
        }
    }
}

impl AclFilter {
    fn to_wire(&self) -> DeleteAclsFilter {
        let pattern = match self.pattern {
            PatternFilter::Any => ANY,
            PatternFilter::Only(pattern) => pattern as i8,
            PatternFilter::Match => MATCH,
        };
        DeleteAclsFilter::default()
            .with_resource_type_filter(self.resource.map_or(ANY, |it| it as i8))
            .with_resource_name_filter(self.name.as_deref().map(text))
            .with_pattern_type_filter(pattern)
            .with_principal_filter(self.principal.as_deref().map(text))
            .with_host_filter(self.host.as_deref().map(text))
            .with_operation(self.operation.map_or(ANY, |it| it as i8))
            .with_permission_type(self.permission.map_or(ANY, |it| it as i8))
    }
}

impl Admin {
    /// Adds ACLs; one that exists is left as it is. If one is refused, others may have been added.
    pub async fn create_acls(&self, acls: &[Acl]) -> Result<()> {
        for acls in acls.chunks(ACLS_PER_REQUEST) {
            let request =
                CreateAclsRequest::default().with_creations(acls.iter().map(Acl::to_wire).collect());
            self.ask_controller("creating ACLs", &request, VERSION, |response| {
                acls.iter().enumerate().try_for_each(|(index, acl)| {
                    let subject =
                        format_args!("an ACL of {} on {} {:?}", acl.principal, acl.resource, acl.name);
                    let result = response.results.get(index).ok_or_else(|| omitted(subject))?;
                    check(result.error_code, result.error_message.as_ref(), subject)
                })
            })
            .await?;
        }
        Ok(())
    }

    /// The ACLs that `filter` selects, in order.
    pub async fn describe_acls(&self, filter: &AclFilter) -> Result<Vec<Acl>> {
        let filter = filter.to_wire();
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(filter.resource_type_filter)
            .with_resource_name_filter(filter.resource_name_filter)
            .with_pattern_type_filter(filter.pattern_type_filter)
            .with_principal_filter(filter.principal_filter)
            .with_host_filter(filter.host_filter)
            .with_operation(filter.operation)
            .with_permission_type(filter.permission_type);
        let asked = self.ask_controller("describing ACLs", &request, VERSION, |response| {
            check(response.error_code, response.error_message.as_ref(), "the ACLs").map(|()| response)
        });
        let mut acls = Vec::new();
        for resource in asked.await?.resources {
            for it in &resource.acls {
                let codes = [resource.resource_type, resource.pattern_type, it.operation, it.permission_type];
                acls.push(Acl::from_wire(codes, [&resource.resource_name, &it.principal, &it.host])?);
            }
        }
        acls.sort();
        Ok(acls)
    }

    /// Deletes the ACLs that any of `filters` selects, and returns them in order.
    pub async fn delete_acls(&self, filters: &[AclFilter]) -> Result<Vec<Acl>> {
        let request =
            DeleteAclsRequest::default().with_filters(filters.iter().map(AclFilter::to_wire).collect());
        let asked = self.ask_controller("deleting ACLs", &request, VERSION, |response| {
            let mut acls = Vec::new();
            for result in response.filter_results {
                check(result.error_code, result.error_message.as_ref(), "the ACLs")?;
                for it in &result.matching_acls {
                    check(it.error_code, it.error_message.as_ref(), "an ACL")?;
                    let codes = [it.resource_type, it.pattern_type, it.operation, it.permission_type];
                    acls.push(Acl::from_wire(codes, [&it.resource_name, &it.principal, &it.host])?);
                }
            }
            Ok(acls)
        });
        let mut acls = asked.await?;
        acls.sort();
        acls.dedup();
        Ok(acls)
    }
}
