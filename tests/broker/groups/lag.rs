//! Consumer lag in the metrics.

use shardlog_harness::Batch;

use super::{Client, start_with};

#[test]
fn the_groups_furthest_behind_have_their_lag_shown_whatever_their_names() {
    let broker = start_with(&[("metrics.max.lags", "4")]);
    let mut connection = broker.connect();
    let topic = connection.topic("orders");
    for partition in [0, 1] {
        connection.append(&topic, partition, &Batch::of(["x"; 50]));
    }
    let long = |end| format!("{}{end}", "é".repeat(5000));
    for (group, offsets) in [
        ("odd \"group\"\\\n<b>", [13, 50]),
        ("both", [10, 20]),
        (&long('a'), [48, 50]),
        (&long('b'), [49, i64::MAX]),
        ("done", [50, 50]),
    ] {
        let mut client = Client::of(&broker, group);
        let reply = client.connection.call(&client.commit_request("orders", (0..).zip(offsets)));
        assert!(reply.topics[0].partitions.iter().all(|it| it.error_code == 0));
    }

    let body = broker.http_get("/metrics").body;
    let lags = body.lines().filter_map(|line| line.strip_prefix("shardlog_group_lag_records{group="));
    let (groups, lags): (Vec<_>, Vec<_>) = lags.filter_map(|it| it.split_once(",topic=\"orders\"} ")).unzip();
    assert_eq!(lags, ["70", "37", "2", "1"]);
    assert_eq!(groups[..2], ["\"both\"", r#""odd \"group\"\\\n<b>""#]);
    assert!(groups[2] != groups[3] && groups[2].len() < 300, "{groups:?}");
    let metrics = broker.metrics();
    assert_eq!(metrics.sum("shardlog_group_partition_lag_max_records", &[("group", "both")]), 40.0);
    assert_eq!(metrics.sum("shardlog_group_omitted", &[]), 1.0);
    assert_eq!(metrics.sum("shardlog_groups", &[("state", "Empty")]), 5.0);
}
