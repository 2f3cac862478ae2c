//! `shardlog cluster adopt`: an etcd that was restored or emptied takes up the logs on the brokers' disks.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use shardlog_harness::{Batch, Broker, Cluster, Finished, Record, run, shardlog, wait_until};

use crate::common::{kill_all, write_to_leader_alone};
use crate::membership::{assert_refused, launched};

const ALL: &str = "--brokers 1,2,3";
const QUICK_RETENTION: [(&str, &str); 2] =
    [("log.initial.task.delay.ms", "0"), ("log.retention.check.interval.ms", "50")];

fn try_adopting(broker: &Broker, flags: &str) -> Finished {
    let mut command = shardlog();
    command.args(["cluster", "adopt", "--json"]).args(broker.command().get_args().skip(1));
    run(command.args(flags.split(' ')), "")
}

#[track_caller]
fn adopt(broker: &Broker, flags: &str) -> Value {
    serde_json::from_str(&try_adopting(broker, flags).success()).unwrap()
}

#[track_caller]
fn assert_fails(broker: &Broker, flags: &str, complaint: &str) {
    let finished = try_adopting(broker, flags);
    assert!(finished.status.code() == Some(1) && finished.stderr.contains(complaint), "{finished:?}");
}

#[track_caller]
fn row<'a>(outcome: &'a Value, topic: &str) -> &'a Value {
    outcome["topics"].as_array().unwrap().iter().find(|row| row["topic"] == topic).unwrap()
}

/// Spares a test the wait.
fn end_leases(cluster: &Cluster) {
    for lease in cluster.etcd.call("lease/leases", &json!({}))["leases"].as_array().into_iter().flatten() {
        cluster.etcd.call("lease/revoke", lease);
    }
}

/// A record that any retention would delete.
fn ancient(value: &str) -> Batch {
    Batch::new([Record::new(value).at(1000)])
}

/// Returns once retention has had a turn on every broker.
fn let_retention_run(cluster: &Cluster, probe: &str) {
    let topic = cluster.create_topic(probe, 1, cluster.live().len() as i16, &[]);
    cluster.append(&topic, 0, &ancient("expired"));
    wait_until("retention", || cluster.live().iter().all(|&id| cluster[id].log_bytes(probe, 0).is_empty()));
}

fn strays(broker: &Broker) -> Vec<Vec<u8>> {
    let paths = fs::read_dir(broker.data_dir()).unwrap().map(|entry| entry.unwrap().path());
    let strays = paths.filter(|path| path.to_string_lossy().ends_with("-stray"));
    strays.map(|path| fs::read(path.join(format!("{:020}.log", 0))).unwrap()).collect()
}

fn ask(cluster: &Cluster, line: &str) -> String {
    run(shardlog().args(line.split(' ')).args(["-b", &cluster.bootstrap()]), "").success()
}

#[test]
fn a_restored_etcd_takes_up_all_that_happened_after_its_snapshot() {
    let mut cluster = Cluster::start_with(&[
        QUICK_RETENTION[0],
        QUICK_RETENTION[1],
        ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
        ("super.users", "User:ANONYMOUS"),
    ]);
    let unclean = [("unclean.leader.election.enable", "true")];
    let behind = cluster.create_assigned("behind", &[&[1, 2, 3]], &unclean);
    let [moved, grown, extended, _] =
        ["moved", "grown", "extended", "remade"].map(|name| cluster.create_assigned(name, &[&[2]], &[]));
    cluster.append(&moved, 0, &Batch::of(["before"]));
    cluster.append(&behind, 0, &Batch::of(["before"]));
    cluster.reassign("moved", 0, &[3]);
    cluster.wait_for_isr("moved", 0, &[3]);
    ask(&cluster, "acl create --user ann --operation Read --topic moved");
    let (data, backup) = (cluster.etcd.members[0].data_dir(), cluster[1].dir().join("backup"));
    cluster.etcd.members[0].freeze();
    run(Command::new("cp").arg("-a").args([&data, &backup]), "").success();
    cluster.etcd.members[0].thaw();

    // The snapshot permits broker 2 to delete this log.
    cluster.reassign("moved", 0, &[2]);
    cluster.wait_for_isr("moved", 0, &[2]);
    cluster.configure_topic("extended", &[("retention.ms", "-1")]);
    cluster.connect().delete_topic("remade");
    cluster[1].stop();
    ask(&cluster, "topic alter grown --partitions 2");
    let [new, remade] = ["new", "remade"].map(|name| cluster.create_assigned(name, &[&[2, 3]], &[]));
    let later = [(&behind, 0), (&moved, 0), (&grown, 1), (&new, 0), (&remade, 0)];
    later.iter().for_each(|(topic, index)| _ = cluster.append(topic, *index, &Batch::of(["after"])));
    cluster.append(&extended, 0, &ancient("old"));
    cluster.commit("group", "new", 0, 1);
    cluster[3].restart();
    let producer = cluster[3].connect().producer_id();
    let epochs = later.map(|(topic, index)| cluster.placement(&topic.name, index).leader_epoch);

    cluster.etcd.wipe();
    run(Command::new("cp").arg("-a").args([&backup, &data]), "").success();
    cluster.etcd.launch();
    for id in [2, 3] {
        assert!(cluster[id].wait_for_exit().stderr.contains("shardlog cluster adopt"));
    }
    end_leases(&cluster);
    assert_fails(&cluster[2], "--brokers 2,3", "etcd also knows broker 1");
    assert_fails(&cluster[2], "--brokers 1,3", "this is broker 2");
    let open = format!("{ALL} --override allow.everyone.if.no.acl.found=true");
    assert_fails(&cluster[2], &open, "open to all");
    for _ in 0..2 {
        assert_eq!(adopt(&cluster[2], ALL), json!({"state": "waiting", "brokers": [1, 3]}));
    }
    assert_refused(&cluster[2], &["waiting for the brokers' logs", "shardlog cluster adopt"]);
    adopt(&cluster[3], ALL);
    assert_eq!(adopt(&cluster[1], &format!("{ALL} --trust-settings"))["brokers"], json!([2, 3]));
    let outcome = adopt(&cluster[1], ALL);
    assert_eq!([&row(&outcome, "grown")["from"], &row(&outcome, "new")["from"]], ["etcd", "disks"]);
    let held = json!(["cleanup.policy=delete", "unclean.leader.election.enable=true"]);
    assert_eq!(row(&outcome, "behind")["held"], held);
    assert_eq!(row(&outcome, "new")["held"][0], "cleanup.policy=unknown");
    assert_eq!(adopt(&cluster[3], ALL)["state"], "not needed");

    // The broker that lacks records comes first.
    cluster.launch();
    for ((topic, index), epoch) in later.into_iter().zip(epochs) {
        let wanted = &["before", "after"][usize::from(![&behind, &moved].contains(&topic))..];
        cluster.wait_until_identical(&topic.name);
        assert_eq!(cluster.read_values(topic, index), wanted, "{}", topic.name);
        assert!(cluster.placement(&topic.name, index).leader_epoch > epoch);
        assert_eq!(cluster.append(topic, index, &Batch::of(["adopted"])), wanted.len() as i64);
    }
    assert_eq!(cluster.placement("moved", 0).replicas, [2]);
    assert_eq!(cluster.committed("group", "new", 0), 1);
    assert!(cluster.ids().into_iter().all(|id| cluster[id].connect().producer_id() > producer));
    assert!(ask(&cluster, "acl list").contains("User:ann"));
    let_retention_run(&cluster, "probe");
    assert_eq!(cluster.read_values(&extended, 0), ["old"]);
    assert!(cluster.ids().into_iter().all(|id| strays(&cluster[id]).is_empty()));
}

#[test]
fn an_emptied_etcd_is_filled_from_the_disks_and_a_copy_that_differs_is_kept_whole() {
    let mut cluster = Cluster::start_with(&QUICK_RETENTION);
    // More than one transaction's worth.
    let wide = cluster.create_topic("wide", 130, 2, &[("retention.ms", "-1")]);
    cluster.append(&wide, 129, &ancient("old"));
    cluster.commit("group", "wide", 129, 1);
    let forked = cluster.create_assigned("forked", &[&[1, 2, 3]], &[]);
    cluster.append(&forked, 0, &Batch::of(["shared"]));

    // Broker 1 has the longest log, and the others have what was acknowledged.
    [2, 3].into_iter().for_each(|id| cluster[id].freeze());
    // The first may still reach them, in the reply to a fetch that waits.
    (0..3).for_each(|_| _ = write_to_leader_alone(&cluster[1], &forked, "alone"));
    cluster[1].kill();
    [2, 3].into_iter().for_each(|id| cluster[id].thaw());
    cluster.append(&forked, 0, &Batch::of(["acknowledged"]));
    let (values, fork) = (cluster.read_values(&forked, 0), cluster[1].log_bytes("forked", 0));
    let mut producer = cluster[3].connect().producer_id();
    let mut epoch = cluster.placement("forked", 0).leader_epoch;
    let check = |cluster: &Cluster| {
        assert_eq!(cluster.read_values(&forked, 0), values);
        assert_eq!(cluster.read_values(&wide, 129), ["old"]);
        assert_eq!(cluster.committed("group", "wide", 129), 1);
    };
    [2, 3].into_iter().for_each(|id| cluster[id].freeze());
    [2, 3].into_iter().for_each(|id| cluster[id].kill());

    // The second time, neither the logs nor etcd show the last epochs and producer ids.
    for round in 0..2 {
        cluster.etcd.wipe();
        cluster.etcd.launch();
        assert_refused(&cluster[1], &["which etcd does not have", "shardlog cluster adopt"]);
        let [.., outcome] = [1, 2, 3].map(|id| adopt(&cluster[id], ALL));
        assert_eq!(row(&outcome, "forked")["diverged"], [json!(["0:1"]), json!([])][round]);
        cluster.launch();
        let_retention_run(&cluster, &format!("probe-{round}"));
        cluster.wait_until_in_sync("wide");
        cluster.wait_until_identical("forked");
        check(&cluster);
        assert!(matches!(&strays(&cluster[1])[..], [kept] if kept.starts_with(&fork)));
        let (now, next) = (cluster.placement("forked", 0).leader_epoch, cluster[1].connect().producer_id());
        assert!(now > epoch && next > producer);
        (epoch, producer) = (now, next);
        kill_all(&mut cluster);
    }
}

#[test]
fn a_broker_that_was_left_out_cannot_disturb_the_others_and_keeps_its_logs() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_assigned("t", &[&[1, 2, 3]], &[]);
    cluster.append(&topic, 0, &Batch::of(["kept"]));
    kill_all(&mut cluster);
    cluster.etcd.wipe();
    cluster.etcd.launch();
    let (left_out, log) = (cluster[3].data_dir(), cluster[3].log_bytes("t", 0));
    fs::write(left_out.join("shardlog.seen"), "1000000").unwrap();
    // Broker 2 has a new disk.
    cluster[2].wipe();
    for id in [1, 2] {
        adopt(&cluster[id], "--brokers 1,2");
    }
    [1, 2].into_iter().for_each(|id| cluster[id].launch());
    assert_eq!(cluster.read_values(&topic, 0), ["kept"]);

    assert_refused(&cluster[3], &["is newer than etcd"]);
    assert_fails(&cluster[3], ALL, "broker 1 is still registered");
    fs::remove_file(left_out.join("shardlog.seen")).unwrap();
    cluster.launch();
    assert!(matches!(&strays(&cluster[3])[..], [kept] if kept.starts_with(&log)));
}

#[test]
fn an_adoption_waits_for_as_long_as_a_dead_brokers_lease_lasts() {
    let mut cluster = launched(1, &[("broker.session.timeout.ms", "10000")]);
    cluster.create_topic("t", 1, 1, &[]);
    cluster[1].kill();
    fs::write(cluster[1].data_dir().join("shardlog.seen"), "1000000").unwrap();
    let outcome = adopt(&cluster[1], "--brokers 1 --override broker.session.timeout.ms=2000");
    assert_eq!(row(&outcome, "t")["topic"], "t");
}

#[test]
fn a_snapshot_from_before_an_adoption_is_refused_though_it_has_had_more_writes() {
    let mut cluster = Cluster::stopped(1, &[]);
    cluster.launch();
    let topics = Vec::from_iter((0..40).map(|index| cluster.create_topic(&format!("t{index}"), 1, 1, &[])));
    cluster.append(&topics[0], 0, &Batch::of(["kept"]));
    kill_all(&mut cluster);
    let (data, backup) = (cluster.etcd.members[0].data_dir(), cluster[1].dir().join("backup"));
    cluster.etcd.members[0].freeze();
    run(Command::new("cp").arg("-a").args([&data, &backup]), "").success();
    cluster.etcd.wipe();
    cluster.etcd.launch();
    adopt(&cluster[1], "--brokers 1");

    cluster.etcd.wipe();
    run(Command::new("cp").arg("-a").args([&backup, &data]), "").success();
    cluster.etcd.launch();
    end_leases(&cluster);
    assert_refused(&cluster[1], &["is newer than etcd"]);
    assert_eq!(row(&adopt(&cluster[1], "--brokers 1"), "t0")["from"], "etcd");
    cluster.launch();
    assert_eq!(cluster.read_values(&topics[0], 0), ["kept"]);
}
