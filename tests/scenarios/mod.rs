//! What our client and command line must do against any broker. `tests/broker` runs each scenario
//! against shardlog, and `tests/clients` against Apache Kafka. They may share a broker, so each names
//! its own topics and groups.

pub mod cli;
pub mod consumer;
pub mod producer;
pub mod transactions;

use std::time::Duration;

use shardlog_client::admin::NewTopic;
use shardlog_client::blocking::{Admin, Consumer, Producer};
use shardlog_client::{ClientConfig, ConsumerConfig, ConsumerRecord, ProducerConfig, Record};
use shardlog_harness::wait_until;

/// Calls a macro with every scenario, as `module::name`.
macro_rules! with_all {
    ($callback:ident) => {
        $callback! {
            producer::every_codec_carries_keys_headers_and_nulls,
            producer::each_partitioner_places_records_as_promised,
            producer::a_batch_leaves_when_it_has_its_bytes_or_its_records,
            producer::every_level_of_acks_delivers,
            producer::a_refused_batch_is_reported_and_later_ones_arrive,
            producer::a_bad_record_is_refused_by_its_send,
            producer::tasks_share_a_producer_within_a_small_buffer,
            consumer::a_consumer_seeks_by_offset_and_time,
            consumer::a_position_outside_the_log_is_reset_or_reported,
            consumer::manual_commits_give_at_least_once_or_at_most_once,
            consumer::automatic_commits_cover_what_was_polled,
            consumer::members_hand_partitions_over_without_a_repeat,
            consumer::a_group_notices_new_topics_and_partitions,
            consumer::a_member_that_stops_polling_is_replaced,
            consumer::a_member_that_cannot_take_part_is_told_why,
            cli::topics_are_created_altered_and_deleted,
            cli::a_refused_change_is_named_and_changes_nothing,
            cli::settings_are_shown_and_changed,
            cli::lines_go_in_and_come_out,
            cli::a_bad_line_stops_the_producer_after_the_good_ones,
            cli::a_group_resumes_shows_its_lag_and_is_reset,
            cli::a_running_consumer_holds_its_group_until_a_signal,
            cli::a_slow_reader_does_not_hold_up_commits,
            cli::a_member_with_no_share_is_at_its_end,
            cli::a_closed_pipe_is_no_error,
            cli::a_group_of_the_new_protocol_is_shown_beside_a_classic_one,
            transactions::read_committed_skips_aborted_records_and_waits_for_open_ones,
            transactions::read_committed_waits_for_a_commit_that_a_transaction_holds,
            transactions::transactions_are_listed_and_described,
            transactions::a_transaction_that_is_not_hanging_is_aborted_only_by_force,
        }
    };
}
pub(crate) use with_all;

/// Spares each new group its first three seconds.
pub const BROKER_SETTINGS: [(&str, &str); 1] = [("group.initial.rebalance.delay.ms", "0")];
pub const MOMENT: Duration = Duration::from_millis(20);

pub fn admin(address: &str) -> Admin {
    Admin::connect(ClientConfig::new(address)).unwrap()
}

pub fn create(address: &str, topic: &str, partitions: i32) {
    admin(address).create_topic(&NewTopic::new(topic).partitions(partitions)).unwrap();
}

pub fn producer_config(address: &str, settings: &[(&str, &str)]) -> ProducerConfig {
    let mut config = ProducerConfig::new(address);
    settings.iter().for_each(|(key, value)| config.set(key, value).unwrap());
    config
}

pub fn producer(address: &str, settings: &[(&str, &str)]) -> Producer {
    Producer::connect(producer_config(address, settings)).unwrap()
}

/// Starts from the earliest record, and hears of rebalances quickly.
pub fn consumer(address: &str, settings: &[(&str, &str)]) -> Consumer {
    let mut config = ConsumerConfig::new(address);
    let quick =
        [("auto.offset.reset", "earliest"), ("heartbeat.interval.ms", "100"), ("fetch.max.wait.ms", "50")];
    quick.iter().chain(settings).for_each(|(key, value)| config.set(key, value).unwrap());
    Consumer::connect(config).unwrap()
}

pub fn member(address: &str, topic: &str, group: &str, settings: &[(&str, &str)]) -> Consumer {
    let mut member = consumer(address, &[&[("group.id", group)], settings].concat());
    member.subscribe([topic]).unwrap();
    member
}

/// Sends these numbers as text, to each partition in turn.
pub fn fill(address: &str, topic: &str, numbers: std::ops::Range<usize>) {
    let producer = producer(address, &[("partitioner", "round-robin")]);
    for number in numbers {
        producer.send(Record::to(topic).value(&number.to_string())).unwrap();
    }
    producer.close().unwrap();
}

/// Polls for exactly `count` records.
#[track_caller]
pub fn take(consumer: &mut Consumer, count: usize) -> Vec<ConsumerRecord> {
    let mut records = Vec::new();
    wait_until(&format!("{count} records"), || {
        records.extend(consumer.poll_at_most(count - records.len(), MOMENT).unwrap());
        records.len() == count
    });
    records
}

/// The numbers that these records carry.
pub fn numbers(records: &[ConsumerRecord]) -> Vec<usize> {
    records
        .iter()
        .map(|record| str::from_utf8(record.value.as_ref().unwrap()).unwrap().trim().parse().unwrap())
        .collect()
}

pub fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}
