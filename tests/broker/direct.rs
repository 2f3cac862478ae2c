//! What is particular to `log.io.mode=direct`. `tests/run` also runs every other test in that mode.

use std::fs::File;

use shardlog_harness::{Batch, Broker, run, shardlog};
use shardlog_shards::fs::is_cached;

const DIRECT: (&str, &str) = ("log.io.mode", "direct");

fn cold_reads(broker: &Broker) -> f64 {
    broker.metrics().sum("shardlog_shard_cold_reads_total", &[])
}

#[test]
fn the_tail_comes_from_memory_and_no_record_enters_the_page_cache() {
    let mut broker = Broker::start_with(&[DIRECT]);
    let topic = broker.connect().create_topic("events", 1, &[]);
    let values: Vec<_> = (0..60).map(|number| number.to_string().repeat(number * 700)).collect();
    let segment = |broker: &Broker| File::open(&broker.partition_files("events", 0, "log")[0]).unwrap();
    values.iter().for_each(|value| _ = broker.connect().append(&topic, 0, &Batch::of([value.clone()])));
    assert!(broker.connect().read_values(&topic, 0) == values);
    assert_eq!((cold_reads(&broker), is_cached(&segment(&broker), 1 << 20, 1)), (0.0, false));

    broker.restart();
    assert!(broker.connect().read_values(&topic, 0) == values);
    assert!(cold_reads(&broker) > 0.0);
    assert!(!is_cached(&segment(&broker), 0, 1));
}

#[test]
fn the_mode_can_change_after_a_crash_and_padding_is_no_fault() {
    let mut broker = Broker::start_with(&[DIRECT]);
    let topic = broker.connect().create_topic("events", 1, &[]);
    let modes = ["buffered", "direct", "direct", "buffered"];
    for mode in modes {
        broker.connect().append(&topic, 0, &Batch::of([mode]));
        run(shardlog().args(["log", "dump"]).arg(broker.partition_dir("events", 0)), "").success();
        broker.set("log.io.mode", mode).kill_and_restart();
    }
    assert_eq!(broker.connect().read_values(&topic, 0), modes);
    assert!(!broker.output().contains("torn"), "{}", broker.output());
}
