//! Prints `orders` until it has been quiet for ten seconds, committing before printing: a crash can skip
//! records, but repeats none. This one uses the blocking client.
//!
//!     cargo run -p shardlog-client --example at_most_once [HOST:PORT]

use std::time::{Duration, Instant};

use shardlog_client::blocking::Consumer;
use shardlog_client::{ConsumerConfig, Result};

fn main() -> Result<()> {
    let mut config = ConsumerConfig::new(std::env::args().nth(1).unwrap_or("127.0.0.1:9092".into()));
    for (key, value) in
        [("group.id", "at-most-once"), ("enable.auto.commit", "false"), ("auto.offset.reset", "earliest")]
    {
        config.set(key, value)?;
    }
    let mut consumer = Consumer::connect(config)?;
    consumer.subscribe(["orders"])?;

    let mut last_record = Instant::now();
    while last_record.elapsed() < Duration::from_secs(10) {
        let records = consumer.poll(Duration::from_secs(1))?;
        match consumer.commit() {
            // Not committed, so the records' next owner will print them.
            Err(error) if error.is_rebalance() => continue,
            outcome => outcome?,
        }
        for record in records {
            println!("{}/{} {:?}", record.partition, record.offset, record.value);
            last_record = Instant::now();
        }
    }
    consumer.close()
}
