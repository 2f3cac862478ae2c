//! A single node's data directory, as earlier builds left it, opens whole. One of a later format is refused.

#[path = "../fixtures/mod.rs"]
mod contents;

use contents::{EDITIONS, SECURED, SETTINGS, archive};
use shardlog_harness::{Broker, ResponseError, error, run};

/// The CRC-32C of the checkpoint of version 77 below.
const LATER_CRC: u32 = 0x8537_1fc9;

fn stopped() -> Broker {
    let mut broker = Broker::stopped();
    SETTINGS.iter().for_each(|(key, value)| _ = broker.set(key, value));
    broker
}

fn unpacked(edition: u32) -> Broker {
    let broker = stopped();
    contents::unpack(&archive("node", edition), &broker.data_dir());
    broker
}

#[test]
#[ignore = "writes an archive into the source tree"]
fn write_the_next_edition() {
    let (mut broker, edition) = (stopped(), contents::first_missing_edition("node"));
    let _logins = (edition >= SECURED).then(|| contents::secure(&mut broker));
    broker.launch();
    contents::fill(&mut broker, edition);
    broker.kill();
    contents::pack(&broker.data_dir(), &archive("node", edition));
}

#[test]
fn every_edition_opens_whole() {
    for edition in EDITIONS {
        let mut broker = unpacked(edition);
        let logins = contents::secure(&mut broker);
        broker.launch();
        contents::check(&broker, edition, &logins);
        assert!(
            !broker.output().contains("stray") && !broker.output().contains("torn"),
            "{}",
            broker.output()
        );
    }
}

#[test]
fn a_newer_directory_or_checkpoint_is_refused_by_its_version_and_left_alone() {
    let mut broker = unpacked(SECURED);
    let path = broker.data_dir().join("shardlog.properties");
    let identity = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, identity.replace("format.version=1", "format.version=77")).unwrap();
    let refused = run(&broker.command(), "");
    assert!(refused.status.code() == Some(1) && refused.stderr.contains("format version 77"), "{refused:?}");
    std::fs::write(&path, identity).unwrap();

    let (path, log) =
        (broker.partition_dir("codecs", 1).join("shardlog.checkpoint"), broker.log_bytes("codecs", 1));
    let checkpoint = [&b"SLCP\x4dlater"[..], &LATER_CRC.to_be_bytes()].concat();
    std::fs::write(&path, &checkpoint).unwrap();
    broker.launch();
    let topic = broker.connect().topic("codecs");
    assert_eq!(
        error(broker.connect().fetch(&topic, 1, 0).error_code),
        Some(ResponseError::KafkaStorageError)
    );
    broker.stop();
    assert!(broker.output().contains("version 77, from a newer shardlog"), "{}", broker.output());
    assert_eq!((std::fs::read(&path).unwrap(), broker.log_bytes("codecs", 1)), (checkpoint, log));
}
