//! What the three ACL APIs have in common.

use shardlog_cluster::Refusal;
use shardlog_cluster::access::{AclFilter, Operation, Pattern, PatternFilter, Permission, ResourceKind};
use shardlog_wire::{ErrorCode, StrBytes};

use super::Context;
use crate::security::On;

const ANY: i8 = 1;
const APPLYING: i8 = 2;

/// An ACL's or a filter's numbers, as on the wire.
#[derive(Clone, Copy)]
pub struct Codes {
    pub kind: i8,
    pub pattern: i8,
    pub operation: i8,
    pub permission: i8,
}

pub fn admit(cx: &Context, operation: Operation) -> Result<(), Refusal> {
    cx.rights.require(operation, On::Cluster)?;
    match cx.config.security.authorizer {
        Some(_) => Ok(()),
        None => Err(Refusal::new(
            ErrorCode::SecurityDisabled,
            "No Authorizer is configured on the broker. Set authorizer.class.name.",
        )),
    }
}

pub fn invalid(why: impl AsRef<str>) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, why)
}

pub fn known<T>(what: &str, code: i8, from_wire: fn(i8) -> Option<T>) -> Result<T, Refusal> {
    from_wire(code).ok_or_else(|| invalid(format!("Invalid {what} {code}.")))
}

/// The texts are the resource's name, the principal and the host.
pub fn filter(codes: Codes, texts: [&Option<StrBytes>; 3]) -> Result<AclFilter, Refusal> {
    fn unless_any<T>(what: &str, code: i8, from_wire: fn(i8) -> Option<T>) -> Result<Option<T>, Refusal> {
        (code != ANY).then(|| known(what, code, from_wire)).transpose()
    }
    let [name, principal, host] = texts.map(|text| text.as_ref().map(StrBytes::to_string));
    Ok(AclFilter {
        kind: unless_any("resource type", codes.kind, ResourceKind::from_wire)?,
        pattern: match codes.pattern {
            ANY => PatternFilter::Any,
            APPLYING => PatternFilter::Applying,
            code => PatternFilter::Only(known("pattern type", code, Pattern::from_wire)?),
        },
        operation: unless_any("operation", codes.operation, Operation::from_wire)?,
        permission: unless_any("permission type", codes.permission, Permission::from_wire)?,
        name,
        principal,
        host,
    })
}
