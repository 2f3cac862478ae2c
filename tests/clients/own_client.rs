//! Our client and command line against Apache Kafka, and in one group with other people's consumers.

#[path = "../scenarios/mod.rs"]
mod scenarios;

use std::collections::BTreeSet;

use scenarios::{BROKER_SETTINGS, MOMENT, admin, create, fill, member, numbers, producer, sorted};
use shardlog_client::Record;
use shardlog_client::admin::NewTopic;
use shardlog_harness::messages::FindCoordinatorRequest;
use shardlog_harness::{Broker, Connection, request, text, wait_until};
use shardlog_kafka::{Builder, Kafka};

use shardlog_harness::drivers::{Client, Member};

fn kafka() -> Builder {
    let builder = Kafka::builder().property("offsets.topic.num.partitions", 3);
    BROKER_SETTINGS.into_iter().fold(builder, |builder, (key, value)| builder.property(key, value))
}

#[test]
fn every_scenario_passes_against_kafka() {
    let kafka = kafka().start().unwrap();
    let mut failed = Vec::new();
    macro_rules! run_each {
        ($($module:ident::$name:ident,)*) => {$(
            let address = kafka.address();
            if std::panic::catch_unwind(|| scenarios::$module::$name(&address)).is_err() {
                failed.push(stringify!($name));
            }
        )*};
    }
    scenarios::with_all!(run_each);
    assert_eq!(failed, [""; 0]);
}

#[test]
fn a_transaction_that_hangs_in_kafka_is_aborted() {
    let kafka = kafka().property("transaction.partition.verification.enable", false).start().unwrap();
    create(&kafka.address(), "t", 1);
    let mut connection = Connection::open(&kafka.address());
    let batch = shardlog_harness::raw::transactional(&[0, 1], 4242, 0, 0).encode();
    let write =
        request::produce(&connection.topic("t"), [(0, batch)]).with_transactional_id(Some(text("none")));
    // The last version that does not tell the coordinator.
    wait_until("the write", || {
        connection.call_at(11, &write).responses[0].partition_responses[0].error_code == 0
    });
    scenarios::transactions::abort_the_hanging_transaction(&kafka.address(), "t", 4242);
}

#[test]
fn producer_and_group_outlive_a_kafka_broker_that_leads_and_coordinates() {
    const RECORDS: usize = 30_000;
    let mut nodes = kafka().property("broker.session.timeout.ms", 6000).start_cluster(3).unwrap();
    let bootstrap = Vec::from_iter(nodes.iter().map(Kafka::address)).join(",");
    admin(&bootstrap).create_topic(&NewTopic::new("t").partitions(6).replication_factor(3)).unwrap();
    let mut member = member(&bootstrap, "t", "g", &[("auto.commit.interval.ms", "100")]);
    wait_until("an assignment", || member.poll(MOMENT).unwrap().is_empty() && member.assignment().len() == 6);
    let find = FindCoordinatorRequest::default().with_key(text("g"));
    let coordinator = Connection::open(&nodes[0].address()).call_at(3, &find).node_id.0;

    let mut read = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let settings =
                [("partitioner", "round-robin"), ("batch.size", "500"), ("buffer.memory", "50000")];
            let producer = producer(&bootstrap, &settings);
            for number in 0..RECORDS {
                producer.send(Record::to("t").value(&number.to_string())).unwrap();
                if number == RECORDS / 3 {
                    drop(nodes.remove(coordinator as usize - 1));
                }
            }
            producer.close().unwrap();
        });
        // A rebalance may repeat records, at the same offsets.
        let mut seen = BTreeSet::new();
        wait_until("every record", || {
            let records = member.poll_at_most(RECORDS, MOMENT).unwrap().into_iter();
            read.extend(records.filter(|record| seen.insert((record.partition, record.offset))));
            read.len() >= RECORDS
        });
    });
    assert!(sorted(numbers(&read)) == Vec::from_iter(0..RECORDS));
    read.sort_by_key(|record| record.partition);
    assert!(
        read.chunk_by(|one, next| one.partition == next.partition)
            .all(|records| numbers(records).is_sorted())
    );

    let admin = admin(&bootstrap);
    wait_until("commits at the new coordinator", || {
        member.poll_at_most(RECORDS, MOMENT).unwrap();
        admin.group_offsets("g").unwrap().values().map(|offset| offset.0).sum::<i64>() == RECORDS as i64
    });
    assert_eq!(admin.list_groups().unwrap().len(), 1);
}

#[test]
fn our_consumer_shares_a_group_with_javas_and_librdkafkas() {
    let broker = Broker::start_with(&BROKER_SETTINGS);
    let address = broker.address();
    // The first to join leads the group, and assigns for all.
    for (assignor, we_lead) in [("range", true), ("roundrobin", false)] {
        create(&address, assignor, 6);
        let join = || member(&address, assignor, assignor, &[]);
        let mut leader = we_lead.then(join);
        if let Some(ours) = &mut leader {
            wait_until("ours to lead", || {
                ours.poll(MOMENT).unwrap().is_empty() && ours.assignment().len() == 6
            });
        }
        let mut others = [Client::Java, Client::Librdkafka]
            .map(|client| client.join(&address, assignor, assignor, assignor));
        let mut ours = leader.unwrap_or_else(|| {
            wait_until("another to lead", || others.iter_mut().any(|other| !other.assigned().is_empty()));
            join()
        });
        wait_until("two partitions each", || {
            assert!(ours.poll(MOMENT).unwrap().is_empty());
            let mut shares = vec![Vec::from_iter(ours.assignment().iter().map(|one| one.partition))];
            shares.extend(others.iter_mut().map(|other| other.assigned()));
            shares.iter().all(|share| share.len() == 2) && sorted(shares.concat()) == [0, 1, 2, 3, 4, 5]
        });

        fill(&address, assignor, 0..60);
        let mut read = numbers(&scenarios::take(&mut ours, 20));
        others.iter_mut().for_each(|other| other.wait_for_records(20));
        // Each side goes on from the other's commits.
        let theirs = if we_lead {
            ours.close().unwrap();
            fill(&address, assignor, 60..120);
            wait_until("the others to read on", || {
                others.iter_mut().map(|other| other.records().len()).sum::<usize>() >= 100
            });
            others.map(|mut other| other.records())
        } else {
            let theirs = others.map(Member::leave);
            fill(&address, assignor, 60..120);
            read.extend(numbers(&scenarios::take(&mut ours, 60)));
            theirs
        };
        read.extend(theirs.concat().iter().map(|(_, record)| record.value_text().parse::<usize>().unwrap()));
        assert_eq!(sorted(read), Vec::from_iter(0..120));
    }
}
