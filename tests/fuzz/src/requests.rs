//! An input is one frame, less its length, for a broker that runs in this process. So it reaches the handlers and
//! the state machines too. The broker keeps its state, so a failure may need earlier inputs to come again.
#![no_main]

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use shardlog_broker::config::{Config, properties};

/// The fuzzer has a network namespace of its own.
const ADDRESS: &str = "127.0.0.1:9092";
/// A request may ask for no reply, or for a long wait.
const PATIENCE: Duration = Duration::from_millis(5);

static BROKER: LazyLock<()> = LazyLock::new(|| {
    let (ready, is_ready) = mpsc::channel();
    std::thread::spawn(move || {
        let dir = tempfile::tempdir().unwrap();
        let file = format!(
            "listeners=PLAINTEXT://{ADDRESS}
             log.dirs={}
             http.listener=off
             shard.count=2
             offsets.topic.num.partitions=2
             transaction.state.log.num.partitions=2
             group.initial.rebalance.delay.ms=0
             group.min.session.timeout.ms=1
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
             super.users=User:ANONYMOUS",
            dir.path().display()
        );
        let config = Config::new(properties::parse(file.as_bytes()).unwrap()).unwrap();
        shardlog_broker::serve(config, |_| ready.send(()).unwrap()).unwrap();
    });
    is_ready.recv().unwrap();
});

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    LazyLock::force(&BROKER);
    let mut stream = TcpStream::connect(ADDRESS).expect("the broker goes on listening");
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // The broker may hang up at any point.
    _ = stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat());
    _ = stream.read(&mut [0; 4]);
});
