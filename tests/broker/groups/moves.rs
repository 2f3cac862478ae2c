//! A coordinator changes shard with its partition.

use super::*;
use crate::moves::while_moving;

const OFFSETS_TOPIC: &str = "__consumer_offsets";
const SHARDS: [(&str, &str); 2] = [("shard.count", "3"), ("shard.balance", "off")];

#[test]
fn members_commit_and_stay_in_their_generation_through_hundreds_of_moves() {
    let broker = start_with(&SHARDS);
    let member = |group: &str, goes_on: &dyn Fn() -> bool| {
        let (mut client, mut offset) = (Client::of(&broker, group).alone(), 0);
        while goes_on() || offset == 0 {
            offset += 1;
            assert_eq!((client.commit("orders", offset), client.heartbeat()), (None, None));
            assert_eq!(client.offset("orders"), offset);
            assert!(client.list(&[], &[]).iter().any(|listed| listed == group));
        }
    };
    Client::of(&broker, "first");
    while_moving(
        &broker,
        OFFSETS_TOPIC,
        60,
        &[&|goes_on| member("a", goes_on), &|goes_on| member("b", goes_on)],
    );
}

#[test]
fn a_parked_join_and_its_timer_go_along() {
    let broker = start_with(&[&SHARDS[..], &[("group.min.session.timeout.ms", "1")]].concat());
    let (mut first, mut second) = (Client::of(&broker, "g").alone(), Client::of(&broker, "g"));
    second.obtain_id();
    let parked = second.connection.send(&second.join_request());
    wait_until("the rebalance", || first.heartbeat() == Some(ResponseError::RebalanceInProgress));
    broker.rotate(OFFSETS_TOPIC);
    second.connection.assert_waiting();
    assert_eq!(first.join().members.len(), 2);
    assert_eq!(error(second.connection.receive(parked).error_code), None);

    let mut silent = Client::of(&broker, "h").with_instance("only");
    let joined = silent.connection.call(&silent.join_request().with_session_timeout_ms(1500));
    silent.adopt(&joined);
    broker.rotate(OFFSETS_TOPIC);
    wait_until("its session to end", || silent.describe_at(5).members.is_empty());
}
