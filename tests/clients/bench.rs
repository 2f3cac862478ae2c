//! `shardlog bench` against a cluster of Apache Kafka.

use serde_json::Value;
use shardlog_harness::{run, shardlog};
use shardlog_kafka::Kafka;

#[test]
fn every_workload_finds_all_the_leaders_of_a_kafka_cluster() {
    let cluster = Kafka::builder()
        .property("offsets.topic.num.partitions", 1)
        .property("group.initial.rebalance.delay.ms", 0)
        .start_cluster(2)
        .unwrap();
    for (workload, direction, records) in [
        ("produce --batch-size 0 --num-records 100 --partitions 4 --replication-factor 2", "produced", 100),
        ("end-to-end --batch-size 0 --num-records 100 --compression zstd --threads 2", "consumed", 100),
        ("client-produce --num-records 100 --keys 100", "produced", 100),
        ("consume", "consumed", 300),
        ("group-consume", "consumed", 300),
        ("client-end-to-end --num-records 100 --members 2", "consumed", 100),
    ] {
        let mut command = shardlog();
        command.arg("bench").args(workload.split(' ')).args([
            "--duration",
            "600",
            "--timeout",
            "80",
            "--json",
        ]);
        command.args(["--bootstrap-server", &cluster[1].address()]);
        let report: Value = serde_json::from_str(&run(&command, "").success()).unwrap();
        assert_eq!(report[direction]["records"], records, "{workload}");
    }
}
