//! CreateAcls. The reply comes once they are in force on this broker.

use std::net::IpAddr;

use shardlog_cluster::access::{Acl, CLUSTER_NAME, Operation, Pattern, Permission, ResourceKind};
use shardlog_cluster::{AccessChange, MAX_ACLS_PER_REQUEST, Mode, Refusal};
use shardlog_wire::messages::create_acls_request::AclCreation;
use shardlog_wire::messages::create_acls_response::AclCreationResult;
use shardlog_wire::messages::{CreateAclsRequest, CreateAclsResponse};

use super::Context;
use super::acl_fields::{admit, invalid, known};
use super::reply::{ask_about_valid, status};

const MAX_TEXT_BYTES: usize = 1024;

pub async fn handle(cx: &Context, request: CreateAclsRequest) -> CreateAclsResponse {
    let allowed = admit(cx, Operation::Alter).and(match request.creations.len() {
        ..=MAX_ACLS_PER_REQUEST => Ok(()),
        _ => Err(invalid(format!("One request may create {MAX_ACLS_PER_REQUEST} ACLs."))),
    });
    let checked = Vec::from_iter(request.creations.iter().map(|it| allowed.clone().and_then(|()| acl(it))));
    let changes = checked.iter().map(|acl| acl.clone().map(AccessChange::AddAcl)).collect();
    let outcomes =
        ask_about_valid(changes, async |it| cx.controller.alter_access(it, Mode::Commit).await).await;
    let made = checked.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
    cx.audit("created the ACL", made.filter_map(|(acl, _)| acl.as_ref().ok()));
    let results = outcomes.iter().map(status).map(|(code, message)| {
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

fn acl(creation: &AclCreation) -> Result<Acl, Refusal> {
    let acl = Acl {
        kind: known("resource type", creation.resource_type, ResourceKind::from_wire)?,
        pattern: known("pattern type", creation.resource_pattern_type, Pattern::from_wire)?,
        name: creation.resource_name.as_str().into(),
        principal: creation.principal.as_str().into(),
        host: creation.host.as_str().into(),
        operation: known("operation", creation.operation, Operation::from_wire)?,
        permission: known("permission type", creation.permission_type, Permission::from_wire)?,
    };
    Err(invalid(match &acl {
        Acl { name, principal, .. } if name.len().max(principal.len()) > MAX_TEXT_BYTES => {
            format!("A resource's name and a principal may each have {MAX_TEXT_BYTES} bytes.")
        }
        Acl { name, .. } if name.is_empty() => "Resource name should not be empty".into(),
        Acl { kind: ResourceKind::Cluster, name, .. } if &**name != CLUSTER_NAME => {
            format!("The only valid name for the CLUSTER resource is {CLUSTER_NAME}")
        }
        Acl { principal, .. } if !principal.contains(':') => {
            "Could not parse the principal. Write it as User:name.".into()
        }
        // Kafka stores such an ACL, and it never applies: a denial would silently deny nothing.
        Acl { host, .. } if &**host != "*" && host.parse::<IpAddr>().is_err() => {
            "The host must be an IP address, or *.".into()
        }
        _ => return Ok(acl),
    }))
}
