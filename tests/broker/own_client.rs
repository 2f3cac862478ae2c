//! Our client against shardlog: the scenarios that any broker must pass, and what needs a broker to fail.

#[path = "../scenarios/mod.rs"]
mod scenarios;

use std::sync::{Arc, Mutex};

use nix::sys::signal::Signal;
use scenarios::{BROKER_SETTINGS, create, fill, member, numbers, producer_config, sorted, take};
use shardlog_client::blocking::Producer;
use shardlog_client::{Delivery, Error, Record};
use shardlog_harness::{Batch, Broker, wait_until};

macro_rules! a_test_for_each {
    ($($module:ident::$name:ident,)*) => {$(
        #[test]
        fn $name() {
            scenarios::$module::$name(&Broker::start_with(&BROKER_SETTINGS).address());
        }
    )*};
}
scenarios::with_all!(a_test_for_each);

#[test]
fn a_transaction_that_no_coordinator_knows_is_aborted_without_force() {
    let mut broker = Broker::start();
    create(&broker.address(), "t", 1);
    fill(&broker.address(), "t", 0..1);
    broker.kill();
    // The broker takes no such batch from a client.
    let batch = Batch { leader_epoch: 0, ..shardlog_harness::raw::transactional(&[0, 1], 4242, 0, 0) };
    std::fs::write(broker.data_dir().join("t-0/00000000000000000000.log"), batch.encode()).unwrap();
    broker.launch();
    scenarios::transactions::abort_the_hanging_transaction(&broker.address(), "t", 4242);
}

/// A producer of numbered records to one partition, whose buffer holds about a hundred.
struct Numbered {
    producer: Producer,
    lost: Arc<Mutex<Vec<(usize, Error)>>>,
    broker: Broker,
}

impl Numbered {
    /// Has delivered record 0.
    fn start(settings: &[(&str, &str)]) -> Self {
        let broker = Broker::start();
        create(&broker.address(), "t", 1);
        let small = [("buffer.memory", "16000"), ("batch.size", "1200")];
        let mut config = producer_config(&broker.address(), &[&small, settings].concat());
        let lost = Arc::new(Mutex::new(Vec::new()));
        config.on_undelivered({
            let lost = Arc::clone(&lost);
            move |record, error| {
                let number = str::from_utf8(record.value.unwrap()).unwrap().trim().parse().unwrap();
                lost.lock().unwrap().push((number, error.clone()));
            }
        });
        let this = Self { producer: Producer::connect(config).unwrap(), lost, broker };
        // With a short limit, the topic's look-up can take more than one send.
        wait_until("a first record", || this.send(0).and_then(|delivery| delivery.wait()).is_ok());
        this.lost.lock().unwrap().clear();
        _ = this.producer.flush();
        this
    }

    fn send(&self, number: usize) -> Result<Delivery, Error> {
        send(&self.producer, number)
    }

    fn stored(&self) -> Vec<usize> {
        let mut connection = self.broker.connect();
        let topic = connection.topic("t");
        connection.read_values(&topic, 0).iter().map(|value| value.trim().parse().unwrap()).collect()
    }
}

fn send(producer: &Producer, number: usize) -> Result<Delivery, Error> {
    producer.send(Record::to("t").value(&format!("{number:100}")))
}

#[test]
fn a_full_buffer_fails_a_send_at_once_or_after_max_block_and_loses_nothing() {
    for policy in [("buffer.full.policy", "fail"), ("max.block.ms", "0"), ("max.block.ms", "200")] {
        let mut test = Numbered::start(&[policy]);
        test.broker.stop();
        let (refused, error) = (1..1000).find_map(|number| Some((number, test.send(number).err()?))).unwrap();
        assert!(matches!(error, Error::BufferFull), "{error}");
        assert!((14_000..=16_000).contains(&test.producer.buffered_bytes()));

        test.broker.launch();
        test.producer.flush().unwrap();
        assert_eq!(test.stored(), Vec::from_iter(0..refused));
    }
}

#[test]
fn a_full_buffer_makes_a_send_wait_for_the_broker() {
    let mut test = Numbered::start(&[]);
    test.broker.stop();
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| (1..1000).for_each(|number| drop(send(&test.producer, number).unwrap())));
        wait_until("the buffer to fill", || test.producer.buffered_bytes() > 14_000);
        assert!(!sender.is_finished());
        test.broker.launch();
    });
    test.producer.flush().unwrap();
    assert_eq!(test.stored(), Vec::from_iter(0..1000));
}

#[test]
fn a_full_buffer_drops_the_oldest_records_and_reports_each() {
    let mut test = Numbered::start(&[("buffer.full.policy", "drop-oldest")]);
    // Frozen, so that some batches stay in flight and the dropped ones leave a gap behind them.
    test.broker.process().signal(Signal::SIGSTOP);
    let deliveries: Vec<_> = (1..1000).map(|number| test.send(number).unwrap()).collect();
    assert!(test.producer.buffered_bytes() <= 16_000);
    test.broker.process().signal(Signal::SIGCONT);

    let error = test.producer.flush().unwrap_err();
    let (lost, stored) = (test.lost.lock().unwrap().clone(), test.stored());
    assert!(matches!(error, Error::Undelivered { records, .. } if records == lost.len() as u64), "{error}");
    assert!(
        lost.iter()
            .all(|(number, error)| matches!(error, Error::Dropped) && deliveries[number - 1].wait().is_err())
    );
    assert!(stored.is_sorted() && stored.ends_with(&Vec::from_iter(970..1000)), "{stored:?}");
    assert_eq!(
        sorted(lost.iter().map(|(number, _)| *number).chain(stored).collect()),
        Vec::from_iter(0..1000)
    );
}

#[test]
fn records_that_time_out_or_are_abandoned_are_reported() {
    let mut test = Numbered::start(&[]);
    let impatient =
        Producer::connect(producer_config(&test.broker.address(), &[("delivery.timeout.ms", "300")]))
            .unwrap();
    drop(send(&impatient, 0).unwrap().wait());
    test.broker.kill();
    let error = send(&impatient, 1).unwrap().wait().unwrap_err();
    assert!(matches!(error, Error::TimedOut { .. }), "{error}");

    let abandoned = test.send(2).unwrap();
    drop(test.producer);
    assert!(matches!(abandoned.outcome(), Some(Err(Error::Closed))));
    assert!(matches!(test.lost.lock().unwrap()[..], [(2, Error::Closed)]));
}

#[test]
fn retries_over_crashes_and_timeouts_neither_repeat_nor_reorder() {
    const RECORDS: usize = 30_000;
    let mut test = Numbered::start(&[("request.timeout.ms", "300"), ("retry.backoff.ms", "10")]);
    let (producer, broker) = (&test.producer, &mut test.broker);
    std::thread::scope(|scope| {
        let (progress, milestones) = std::sync::mpsc::sync_channel(0);
        scope.spawn(move || {
            for number in 1..RECORDS {
                send(producer, number).unwrap();
                if number % (RECORDS / 5) == 0 {
                    progress.send(()).unwrap();
                }
            }
        });
        for (round, ()) in milestones.into_iter().enumerate() {
            if round % 2 == 0 {
                broker.kill_and_restart();
            } else {
                // The broker then stores requests that the producer has given up on and will send again.
                broker.process().signal(Signal::SIGSTOP);
                std::thread::sleep(std::time::Duration::from_millis(500));
                broker.process().signal(Signal::SIGCONT);
            }
        }
    });
    test.producer.flush().unwrap();
    assert!(test.stored() == Vec::from_iter(0..RECORDS));
}

#[test]
fn a_member_carries_on_over_a_restart() {
    let mut broker = Broker::start_with(&BROKER_SETTINGS);
    let address = broker.address();
    create(&address, "t", 2);
    fill(&address, "t", 0..10);
    let mut member = member(&address, "t", "g", &[]);
    take(&mut member, 10);
    member.commit().unwrap();

    broker.kill_and_restart();
    fill(&address, "t", 10..20);
    assert_eq!(sorted(numbers(&take(&mut member, 10))), Vec::from_iter(10..20));
    member.close().unwrap();
}
