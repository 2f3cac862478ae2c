//! DescribeCluster. From v1 a client may ask for KRaft's controllers instead of the brokers, and from v2 for
//! the brokers that are down too. Unlike Metadata, it names the true controller or none.

use shardlog_wire::ErrorCode;
use shardlog_wire::messages::describe_cluster_response::DescribeClusterBroker;
use shardlog_wire::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::Context;
use super::reply::{broker_id, text};
use super::roster::Roster;

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub async fn handle(cx: &Context, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let (error, why) = match request.endpoint_type {
        BROKERS => return describe(cx, &request),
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

fn describe(cx: &Context, request: &DescribeClusterRequest) -> DescribeClusterResponse {
    let image = cx.image();
    let roster = Roster::of(cx, &image);
    let shown = roster.reachable().filter(|(.., broker)| broker.is_up || request.include_fenced_brokers);
    let brokers = shown.map(|(id, endpoint, broker)| {
        DescribeClusterBroker::default()
            .with_broker_id(id.0.into())
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.map(text))
            .with_is_fenced(!broker.is_up)
    });
    DescribeClusterResponse::default()
        .with_cluster_id(text(&image.cluster_id))
        .with_controller_id(broker_id(image.controller))
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(
            cx.rights.cluster_operations_if(request.include_cluster_authorized_operations),
        )
}
