//! The checker passes what is promised, and catches each anomaly.

use super::Anomaly::*;
use super::*;

/// `a` is a record, `a*` one of a transaction, and `+` and `-` are the markers that commit and abort.
fn log(words: &str) -> Vec<Entry> {
    let content = |word: &str| match word {
        "+" | "-" => Content::Marker { producer: 7, commits: word == "+" },
        _ => Content::Record {
            key: word.trim_end_matches('*').into(),
            producer: word.ends_with('*').then_some(7),
        },
    };
    (0..)
        .zip(words.split_whitespace())
        .map(|(offset, word)| Entry { offset, leader_epoch: 0, producer_epoch: 0, content: content(word) })
        .collect()
}

/// What is found in the partition `p`. A history has commas between its lines.
fn found_in(replicas: Vec<Vec<Entry>>, histories: &[&str]) -> Vec<Anomaly> {
    let partitions = BTreeMap::from([("p".to_owned(), replicas)]);
    let mut checker = Checker::new(&partitions);
    histories.iter().for_each(|history| checker.check("client", &history.replace(", ", "\n")).unwrap());
    checker.finish().anomalies.into_keys().collect()
}

fn found(words: &str, histories: &[&str]) -> Vec<Anomaly> {
    found_in(vec![log(words); 3], histories)
}

const PLAIN: &str = "start plain, send p a, send p b";
const IDEMPOTENT: &str = "start idempotent, send p a, send p b";
const TRANSACTIONS: &str = "start transactional, begin, send p a, begin, send p b, commit, committed";
const IN_DOUBT: &str = "start transactional, begin, send p a, send p b, commit";

#[test]
fn what_is_promised_passes() {
    assert_eq!(found("a b", &["start idempotent, send p a, send p b, send p c, ack a 0, ack b -1"]), []);
    assert_eq!(found("b a b", &["start plain, send p a, send p b, ack a 1, ack b 2"]), []);
    assert_eq!(found("", &["start hasty, send p a, ack a 0"]), []);
    assert_eq!(found("a* b* +", &[IN_DOUBT]), []);
    assert_eq!(found("a* -", &[IN_DOUBT]), []);
    let readers = [
        "start read_committed, read p 2 b, assigned, read p 2 b",
        "start read_uncommitted, read p 0 a, read p 2 b",
    ];
    assert_eq!(found("a* - b* +", &[TRANSACTIONS, readers[0], readers[1]]), []);
}

#[test]
fn a_lost_record_is_caught() {
    assert_eq!(found("b", &["start plain, send p a, ack a 0, send p b"]), [Lost]);
    assert_eq!(found("a* - b* -", &[TRANSACTIONS]), [Lost]);
    assert_eq!(found("a* - b*", &[TRANSACTIONS]), [Lost]);
}

#[test]
fn a_record_that_a_reader_never_gets_is_caught() {
    assert_eq!(found("a b", &[PLAIN, "start read_committed, read p 1 b"]), [Lost]);
    assert_eq!(found("a b", &[PLAIN, "start read_committed, read p 0 a"]), [Lost]);
    assert_eq!(found("a a b", &[PLAIN, "start read_committed, read p 0 a, assigned, read p 2 b"]), [Lost]);
    assert_eq!(found("a* - b* +", &[TRANSACTIONS, "start read_uncommitted, read p 2 b"]), [Lost]);
}

#[test]
fn a_duplicate_is_caught() {
    assert_eq!(found("a a b", &[IDEMPOTENT]), [Duplicated]);
    assert_eq!(found("a* - b* b* +", &[TRANSACTIONS]), [Duplicated]);
    assert_eq!(found("a", &[PLAIN, "start read_committed, read p 0 a, read p 0 a"]), [Duplicated]);
}

#[test]
fn a_new_epoch_excuses_a_duplicate_only_outside_transactions() {
    for (words, history, anomalies) in
        [("a a b", IDEMPOTENT, &[][..]), ("a* - b* b* +", TRANSACTIONS, &[Duplicated])]
    {
        let mut log = log(words);
        log.iter_mut().for_each(|entry| entry.producer_epoch = entry.offset as i16);
        assert_eq!(found_in(vec![log], &[history]), anomalies);
    }
}

#[test]
fn a_reordering_is_caught() {
    assert_eq!(found("b a", &[IDEMPOTENT]), [Reordered]);
    assert_eq!(
        found("a b", &[PLAIN, "start read_committed, read p 0 a, read p 1 b, read p 0 a"]),
        [Reordered]
    );
    let mut stale = log("a b");
    stale[0].leader_epoch = 1;
    assert_eq!(found_in(vec![stale], &[PLAIN]), [Reordered]);
}

#[test]
fn an_aborted_record_that_shows_is_caught() {
    assert_eq!(found("a* b* +", &[TRANSACTIONS]), [Aborted]);
    assert_eq!(
        found("a* - b* +", &[TRANSACTIONS, "start read_committed, read p 0 a, read p 2 b"]),
        [Aborted]
    );
}

#[test]
fn a_transaction_that_shows_in_part_is_caught() {
    assert_eq!(found("a* + b* -", &[IN_DOUBT]), [Torn]);
}

#[test]
fn an_offset_with_two_contents_is_caught() {
    assert_eq!(found_in(vec![log("a b"), log("a b"), log("b a")], &[PLAIN]), [Inconsistent]);
    assert_eq!(found_in(vec![log("a"), log("a b")], &[PLAIN]), [Inconsistent]);
    assert_eq!(found_in(vec![log("a b").split_off(1)], &[PLAIN]), [Inconsistent]);
    assert_eq!(found("a b", &["start plain, send p a, send p b, ack b 0"]), [Inconsistent]);
    assert_eq!(found("a", &[PLAIN, "start read_uncommitted, read p 0 b"]), [Inconsistent]);
}

#[test]
fn a_record_that_was_not_sent_there_is_caught() {
    assert_eq!(found("a c", &[PLAIN]), [Phantom]);
    assert_eq!(found("a", &["start plain, send q a"]), [Phantom]);
}
