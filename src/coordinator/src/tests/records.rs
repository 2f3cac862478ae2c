//! The bytes in the log.

use shardlog_wire::batch::BatchBuilder;
use shardlog_wire::{Compression, LeaderEpoch, Malformed};

use super::*;

type KeyAndValue = (Vec<u8>, Option<Vec<u8>>);

fn last_batch(s: &Scenario) -> Vec<KeyAndValue> {
    let (batch, mut scratch) = (Batch::parse(s.log.last().unwrap()).unwrap().unwrap(), Vec::new());
    let records = batch.records(&mut scratch).unwrap().map(Result::unwrap);
    records.map(|record| (record.key.unwrap().to_vec(), record.value.map(<[u8]>::to_vec))).collect()
}

fn load(key: &[u8], value: &[u8]) -> Result<usize, Malformed> {
    let mut batch = BatchBuilder::default();
    batch.push(0, Some(key), Some(value), &[(b"topic.id", Some(&[1; 16]))]);
    let now = Scenario::new().now;
    let mut loader = Loader::new(Config::default(), Budget::new(0), 0, now);
    loader.replay(&Batch::parse(&batch.finish(Compression::None, None))?.unwrap())?;
    Ok(loader.finish(now, &Catalog::default()).list().count())
}

const OFFSET_KEY: &[u8] = b"\0\x01\0\x07billing\0\x06orders\0\0\0\x02";
const GROUP_KEY: &[u8] = b"\0\x02\0\x07billing";

#[test]
fn offsets_and_tombstones_are_written_as_kafka_writes_them() {
    let mut s = Scenario::new();
    let mut commit = s.commit_of(&outsider(), "orders", [2], 258);
    (commit.partitions[0].leader_epoch, commit.partitions[0].metadata) = (Some(LeaderEpoch(7)), "hi".into());
    s.send(Request::Commit(commit));
    let value =
        [b"\0\x03\0\0\0\0\0\0\x01\x02\0\0\0\x07\0\x02hi".as_slice(), &s.now.unix_ms.to_be_bytes()].concat();
    assert_eq!(last_batch(&s), [(OFFSET_KEY.to_vec(), Some(value))]);

    s.send(Request::DeleteGroup);
    assert_eq!(last_batch(&s), [(OFFSET_KEY.to_vec(), None), (GROUP_KEY.to_vec(), None)]);
}

#[test]
fn a_group_is_written_as_kafka_writes_it() {
    let mut s = Scenario::new();
    let [member] = s.assigning([with_metadata("in")]);
    s.sync(&member, &[(&member, "out")]);
    let id = [b"\0\x28", id_of(&member).as_bytes()].concat();
    let parts: [&[u8]; _] = [
        b"\0\x03\0\x08consumer\0\0\0\x01\0\x05range",
        &id,
        &s.now.unix_ms.to_be_bytes(),
        b"\0\0\0\x01",
        &id,
        b"\xff\xff\0\x03app\0\x0a/127.0.0.1\0\0\xea\x60\0\0\x27\x10\0\0\0\x02in\0\0\0\x03out",
    ];
    assert_eq!(last_batch(&s), [(GROUP_KEY.to_vec(), Some(parts.concat()))]);
}

#[test]
fn a_record_that_is_cut_short_fails_the_load() {
    let mut s = Scenario::new();
    let [member] = s.stable([consumer()]);
    let group = last_batch(&s);
    s.commit(&member, "orders", 1).unwrap();
    for (key, value) in [group, last_batch(&s)].concat() {
        let value = value.unwrap();
        assert_eq!(load(&key, &value), Ok(1));
        assert!((0..value.len()).all(|len| load(&key, &value[..len]).is_err()));
        assert!((0..key.len()).all(|len| load(&key[..len], &value).is_err()));
    }
}

#[test]
fn unknown_kinds_of_record_are_skipped_but_unknown_versions_are_not() {
    assert_eq!(load(b"\0\x63\0\x07billing", b"anything"), Ok(0));
    let error = load(GROUP_KEY, b"\0\x09").unwrap_err();
    assert_eq!(error.to_string(), "a value has version 9, which needs a newer shardlog");
}
