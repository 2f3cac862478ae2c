//! DescribeAcls, from this broker's image.

use shardlog_cluster::access::{AclFilter, Acls, Operation};
use shardlog_wire::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use shardlog_wire::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::Context;
use super::acl_fields::{Codes, admit, filter};
use super::reply::{status, text};

pub async fn handle(cx: &Context, it: DescribeAclsRequest) -> DescribeAclsResponse {
    let (kind, pattern) = (it.resource_type_filter, it.pattern_type_filter);
    let codes = Codes { kind, pattern, operation: it.operation, permission: it.permission_type };
    let filter = admit(cx, Operation::Describe)
        .and_then(|()| filter(codes, [&it.resource_name_filter, &it.principal_filter, &it.host_filter]));
    let (code, message) = status(&filter);
    let response = DescribeAclsResponse::default().with_error_code(code).with_error_message(message);
    let (Ok(filter), image) = (filter, cx.image()) else { return response };
    response.with_resources(cx.shard.resources.read_pool.run(move || by_resource(&image.acls, &filter)).await)
}

fn by_resource(acls: &Acls, filter: &AclFilter) -> Vec<DescribeAclsResource> {
    let found = Vec::from_iter(acls.matching(filter));
    let resources =
        found.chunk_by(|a, b| (a.kind, a.pattern, &a.name) == (b.kind, b.pattern, &b.name)).map(|same| {
            let acls = same.iter().map(|acl| {
                AclDescription::default()
                    .with_principal(text(&acl.principal))
                    .with_host(text(&acl.host))
                    .with_operation(acl.operation as i8)
                    .with_permission_type(acl.permission as i8)
            });
            DescribeAclsResource::default()
                .with_resource_type(same[0].kind as i8)
                .with_resource_name(text(&same[0].name))
                .with_pattern_type(same[0].pattern as i8)
                .with_acls(acls.collect())
        });
    resources.collect()
}
