//! Prints `orders` until Ctrl-C, committing after printing: a crash can repeat records, but skips none.
//!
//!     cargo run -p shardlog-client --example at_least_once [HOST:PORT]

use std::time::Duration;

use shardlog_client::{Consumer, ConsumerConfig, Place, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut config = ConsumerConfig::new(std::env::args().nth(1).unwrap_or("127.0.0.1:9092".into()));
    config.group_id = Some("at-least-once".into());
    config.auto_commit = false;
    config.auto_offset_reset = Some(Place::Earliest);
    let mut consumer = Consumer::connect(config).await?;
    consumer.subscribe(["orders"]).await?;

    let mut interrupted = std::pin::pin!(tokio::signal::ctrl_c());
    loop {
        let records = tokio::select! {
            _ = &mut interrupted => return consumer.close().await,
            records = consumer.poll(Duration::from_secs(1)) => records?,
        };
        for record in records {
            println!("{}/{} {:?}", record.partition, record.offset, record.value);
        }
        match consumer.commit().await {
            Err(error) if error.is_rebalance() => eprintln!("the last records will be read again"),
            outcome => outcome?,
        }
    }
}
