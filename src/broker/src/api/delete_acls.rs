//! DeleteAcls. The reply lists what each filter matched, once that is gone on this broker.

use shardlog_cluster::MAX_ACLS_PER_REQUEST;
use shardlog_cluster::access::{Acl, Operation};
use shardlog_wire::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use shardlog_wire::messages::{DeleteAclsRequest, DeleteAclsResponse};

use super::Context;
use super::acl_fields::{Codes, admit, filter, invalid};
use super::reply::{ask_about_valid, status, text};

pub async fn handle(cx: &Context, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let allowed = admit(cx, Operation::Alter).and(match request.filters.len() {
        ..=MAX_ACLS_PER_REQUEST => Ok(()),
        _ => Err(invalid(format!("One request may have {MAX_ACLS_PER_REQUEST} filters."))),
    });
    let checked = request.filters.iter().map(|it| {
        allowed.clone()?;
        let (kind, pattern) = (it.resource_type_filter, it.pattern_type_filter);
        let codes = Codes { kind, pattern, operation: it.operation, permission: it.permission_type };
        filter(codes, [&it.resource_name_filter, &it.principal_filter, &it.host_filter])
    });
    let outcomes = ask_about_valid(checked.collect(), async |it| cx.controller.delete_acls(it).await).await;
    cx.audit("deleted the ACL", outcomes.iter().flatten().flatten());
    let results = outcomes.into_iter().map(|outcome| {
        let (code, message) = status(&outcome);
        DeleteAclsFilterResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_matching_acls(outcome.iter().flatten().map(matching).collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn matching(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.kind as i8)
        .with_resource_name(text(&acl.name))
        .with_pattern_type(acl.pattern as i8)
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.host))
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}
