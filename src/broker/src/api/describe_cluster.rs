//! DescribeCluster. From v1 a client may ask for KRaft's controllers instead of the brokers.

use shardlog_wire::ErrorCode;
use shardlog_wire::messages::describe_cluster_response::DescribeClusterBroker;
use shardlog_wire::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::Context;
use super::reply::{CLUSTER_OPERATIONS, broker_id, brokers_on, operations_if, text};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub async fn handle(cx: &Context, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let (error, why) = match request.endpoint_type {
        BROKERS => return describe(cx, request.include_cluster_authorized_operations),
        CONTROLLERS => (
            ErrorCode::MismatchedEndpointType,
            text(
                "The request was sent to an endpoint of type BROKER, but we wanted an endpoint of type CONTROLLER",
            ),
        ),
        other => (ErrorCode::UnsupportedEndpointType, text(format!("Unsupported endpoint type {other}"))),
    };
    DescribeClusterResponse::default().with_error_code(error.code()).with_error_message(Some(why))
}

fn describe(cx: &Context, with_operations: bool) -> DescribeClusterResponse {
    let image = cx.image();
    let brokers = brokers_on(&image, cx.listener_name()).map(|(id, endpoint, rack)| {
        DescribeClusterBroker::default()
            .with_broker_id(id)
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(rack)
    });
    DescribeClusterResponse::default()
        .with_cluster_id(text(&image.cluster_id))
        .with_controller_id(broker_id(image.controller))
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(operations_if(with_operations, CLUSTER_OPERATIONS))
}
