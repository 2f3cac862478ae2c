//! Sends a hundred keyed records to the topic `orders`.
//!
//!     cargo run -p shardlog-client --example produce [HOST:PORT]

use shardlog_client::{Producer, ProducerConfig, Record, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut config = ProducerConfig::new(std::env::args().nth(1).unwrap_or("127.0.0.1:9092".into()));
    config.on_undelivered(|record, error| eprintln!("lost {:?}: {error}", record.value));
    let producer = Producer::connect(config).await?;

    let delivery = producer.send(Record::to("orders").key("alice").value("order 0")).await?;
    println!("the first is {:?}", delivery.await?);

    for number in 1..100 {
        producer.send(Record::to("orders").key("bob").value(&format!("order {number}"))).await?;
    }
    // Fails if any of them was lost.
    producer.close().await
}
