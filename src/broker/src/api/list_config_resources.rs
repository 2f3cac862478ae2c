//! ListConfigResources: the topics, the brokers and their loggers, and the groups that have configs. v0 lists only
//! client metrics subscriptions, of which there are none.

use shardlog_cluster::access::Operation;
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::list_config_resources_response::ConfigResource;
use shardlog_wire::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::Context;
use super::config_entries::resource_type::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};
use super::reply::text;
use crate::security::On;

pub async fn handle(cx: &Context, request: ListConfigResourcesRequest) -> ListConfigResourcesResponse {
    if let Err(code) = cx.rights.demand(Operation::DescribeConfigs, On::Cluster) {
        return ListConfigResourcesResponse::default().with_error_code(code.code());
    }
    let types = &request.resource_types;
    if !types.iter().all(|kind| [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(kind)) {
        return ListConfigResourcesResponse::default().with_error_code(ErrorCode::UnsupportedVersion.code());
    }
    let is_wanted = |kind| types.contains(&kind) || (types.is_empty() && cx.version > 0);
    let resource = |kind, name| ConfigResource::default().with_resource_type(kind).with_resource_name(name);
    let (image, mut resources) = (cx.image(), Vec::new());
    if is_wanted(GROUP) {
        resources.extend(image.configured_groups().map(|id| resource(GROUP, text(id))));
    }
    if is_wanted(BROKER_LOGGER) {
        resources.extend(image.brokers.keys().map(|id| resource(BROKER_LOGGER, text(id))));
    }
    if is_wanted(BROKER) {
        resources.extend(image.brokers.keys().map(|id| resource(BROKER, text(id))));
    }
    if is_wanted(TOPIC) {
        resources.extend(image.topics().map(|topic| resource(TOPIC, text(&topic.name))));
    }
    ListConfigResourcesResponse::default().with_config_resources(resources)
}
