//! The consumer, alone and in groups.

use shardlog_client::blocking::Consumer;
use shardlog_client::{ConsumerRecord, Error, ErrorCode, Offset, Place, Record, TopicPartition};
use shardlog_harness::{now_ms, wait_for, wait_until};

use super::{MOMENT, admin, consumer, create, fill, member, numbers, producer, sorted, take};

const MANUAL: (&str, &str) = ("enable.auto.commit", "false");

/// Polls all of them until they hold these many partitions, in any order. Returns what they read meanwhile.
#[track_caller]
fn settle(members: &mut [&mut Consumer], shares: &[usize]) -> Vec<ConsumerRecord> {
    let mut records = Vec::new();
    wait_until("the group to settle", || {
        members.iter_mut().for_each(|member| records.extend(member.poll(MOMENT).unwrap()));
        sorted(members.iter().map(|member| member.assignment().len()).collect()) == shares
    });
    records
}

pub fn a_consumer_seeks_by_offset_and_time(address: &str) {
    create(address, "sought", 1);
    let (partition, start) = (TopicPartition::new("sought", 0), now_ms() - 60_000);
    let producer = producer(address, &[]);
    for number in 0..10 {
        producer
            .send(Record::to("sought").value(&number.to_string()).timestamp(start + 10 * number))
            .unwrap();
    }
    producer.flush().unwrap();

    let mut consumer = consumer(address, &[("auto.offset.reset", "latest"), ("max.poll.records", "2")]);
    consumer.assign([partition.clone()]).unwrap();
    assert_eq!(consumer.position(&partition).unwrap(), Offset(10));
    for (place, first) in [(Place::Earliest, 0), (Place::Offset(Offset(7)), 7), (Place::Time(start + 25), 3)]
    {
        consumer.seek(&partition, place).unwrap();
        let records = wait_for("records", || {
            Some(consumer.poll(MOMENT).unwrap()).filter(|records| !records.is_empty())
        });
        assert_eq!(numbers(&records)[0], first);
        assert!(records.len() <= 2);
        assert_eq!(consumer.position(&partition).unwrap(), Offset((first + records.len()) as i64));
    }
    for place in [Place::Latest, Place::Time(start + 1000)] {
        consumer.seek(&partition, place).unwrap();
        assert_eq!(consumer.position(&partition).unwrap(), Offset(10));
    }
    fill(address, "sought", 10..11);
    assert_eq!(numbers(&take(&mut consumer, 1)), [10]);
    assert!(consumer.seek(&TopicPartition::new("sought", 1), Place::Earliest).is_err());
}

pub fn a_position_outside_the_log_is_reset_or_reported(address: &str) {
    create(address, "outside", 1);
    fill(address, "outside", 0..3);
    let partition = TopicPartition::new("outside", 0);
    let [mut resetting, mut strict] = ["earliest", "none"].map(|reset| {
        let mut consumer = consumer(address, &[("auto.offset.reset", reset)]);
        consumer.assign([partition.clone()]).unwrap();
        consumer.seek(&partition, Place::Offset(Offset(99))).unwrap();
        consumer
    });
    assert_eq!(numbers(&take(&mut resetting, 3)), [0, 1, 2]);
    assert!(matches!(wait_for("an error", || strict.poll(MOMENT).err()), Error::NoPosition(_)));
    strict.seek(&partition, Place::Offset(Offset(2))).unwrap();
    assert_eq!(numbers(&take(&mut strict, 1)), [2]);
}

pub fn manual_commits_give_at_least_once_or_at_most_once(address: &str) {
    create(address, "manual", 1);
    fill(address, "manual", 0..9);
    let run = |commit: bool| {
        let mut member = member(address, "manual", "manual", &[MANUAL]);
        let records = take(&mut member, 3);
        if commit {
            member.commit().unwrap();
            assert_eq!(Vec::from_iter(member.committed().unwrap().into_values()), [records[2].offset + 1]);
        }
        member.close().unwrap();
        numbers(&records)
    };
    assert_eq!([run(false), run(true), run(false), run(false)], [[0, 1, 2], [0, 1, 2], [3, 4, 5], [3, 4, 5]]);

    // Without joining, a consumer still starts from the group's commits and can move them.
    let (mut outsider, partition) =
        (consumer(address, &[("group.id", "manual"), MANUAL]), TopicPartition::new("manual", 0));
    outsider.assign([partition.clone()]).unwrap();
    assert_eq!(numbers(&take(&mut outsider, 1)), [3]);
    outsider.commit_offsets(&[(partition, Offset(6))].into()).unwrap();
    assert_eq!(run(false), [6, 7, 8]);
}

pub fn automatic_commits_cover_what_was_polled(address: &str) {
    create(address, "automatic", 1);
    fill(address, "automatic", 0..5);
    let admin = admin(address);
    let committed = || admin.group_offsets("automatic").unwrap().into_values().next();

    let mut closing = member(address, "automatic", "automatic", &[]);
    take(&mut closing, 2);
    closing.close().unwrap();
    assert_eq!(committed(), Some(Offset(2)), "what was only fetched is not committed");

    let mut polling = member(address, "automatic", "automatic", &[("auto.commit.interval.ms", "10")]);
    assert_eq!(numbers(&take(&mut polling, 3)), [2, 3, 4]);
    wait_until("a poll to commit", || {
        polling.poll(MOMENT).unwrap().is_empty() && committed() == Some(Offset(5))
    });
}

pub fn members_hand_partitions_over_without_a_repeat(address: &str) {
    for (assignor, first_share) in [("range", [0, 1]), ("roundrobin", [0, 2])] {
        let name = format!("handed-{assignor}");
        create(address, &name, 4);
        let join = || member(address, &name, &name, &[("partition.assignment.strategy", assignor)]);
        let mut first = join();
        fill(address, &name, 0..40);
        let mut read = take(&mut first, 25);

        let mut second = join();
        read.extend(settle(&mut [&mut first, &mut second], &[2, 2]));
        let shares = [&first, &second]
            .map(|member| Vec::from_iter(member.assignment().iter().map(|one| one.partition)));
        assert_eq!(shares.iter().min().unwrap(), &first_share);
        let group = admin(address).describe_group(&name).unwrap();
        assert_eq!((&*group.state, &*group.assignor, group.members.len()), ("Stable", assignor, 2));

        fill(address, &name, 40..80);
        read.extend(take(&mut first, 5));
        first.close().unwrap();
        read.extend(take(&mut second, 80 - read.len()));
        assert_eq!(sorted(numbers(&read)), Vec::from_iter(0..80));
    }
}

pub fn a_group_notices_new_topics_and_partitions(address: &str) {
    let mut member = member(address, "growing", "growing", &[("metadata.max.age.ms", "100")]);
    let admin = admin(address);
    wait_until("the group to form", || {
        assert!(member.poll(MOMENT).unwrap().is_empty());
        admin.describe_group("growing").is_ok_and(|group| group.state == "Stable")
    });
    create(address, "growing", 1);
    settle(&mut [&mut member], &[1]);
    admin.create_partitions("growing", 3).unwrap();
    fill(address, "growing", 0..6);
    assert_eq!(sorted(numbers(&take(&mut member, 6))), Vec::from_iter(0..6));
}

pub fn a_member_that_stops_polling_is_replaced(address: &str) {
    create(address, "stalled", 1);
    fill(address, "stalled", 0..2);
    let mut stalled = member(address, "stalled", "stalled", &[MANUAL, ("max.poll.interval.ms", "1000")]);
    assert_eq!(numbers(&take(&mut stalled, 1)), [0]);

    let mut successor = member(address, "stalled", "stalled", &[MANUAL]);
    assert_eq!(numbers(&take(&mut successor, 1)), [0]);
    assert!(stalled.commit().unwrap_err().is_rebalance());
    successor.close().unwrap();
    assert_eq!(numbers(&take(&mut stalled, 2)), [0, 1], "it rejoins, and drops what it had fetched");
}

pub fn a_member_that_cannot_take_part_is_told_why(address: &str) {
    create(address, "mismatched", 1);
    let join = |assignor| {
        member(address, "mismatched", "mismatched", &[("partition.assignment.strategy", assignor)])
    };
    let mut first = join("range");
    settle(&mut [&mut first], &[1]);
    let mut second = join("roundrobin");
    let error = wait_for("an error", || second.poll(MOMENT).err());
    assert_eq!(error.code(), Some(ErrorCode::InconsistentGroupProtocol));

    second.subscribe(["no/such name"]).unwrap();
    let error = wait_for("an error", || second.poll(MOMENT).err());
    assert_eq!(error.code(), Some(ErrorCode::InvalidTopicException));
}
