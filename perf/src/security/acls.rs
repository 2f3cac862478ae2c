//! Small requests under 10,000 ACLs, against a broker with no authorizer.

use anyhow::{Result, ensure};
use shardlog_client::admin::{Acl, AclFilter, Operation, PatternType, Permission, ResourceType};

use super::admin;
use crate::Setup;
use crate::brokers::in_turn;
use crate::sample::Sample;
use crate::server::Server;
use crate::table::Table;
use crate::workloads::{SMALL, Workload};

/// The machine's speed drifts within seconds by more than ACLs cost. Many brief rounds give both brokers the same drift.
const ROUNDS: u32 = 80;
const BRIEF: Workload = Workload { seconds: 0.25, ..SMALL };
const COUNT: usize = 10_000;
/// The load is no super user. It may create the ACLs because none guards the cluster.
const SETTINGS: [&str; 2] = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found=true",
];
const LOAD: &str = "User:ANONYMOUS";
/// A topic that the load may not write.
const GUARDED: &str = "first";

pub fn measure(setup: &Setup) -> Result<Table> {
    let title = format!("ACLs, with {}", setup.placement.describe());
    let mut table = Table::new(title, &["No authorizer", "10,000 ACLs"], &["Times better without"]);
    let start = |settings| {
        let server = Server::shardlog(setup, settings)?;
        server.first_acknowledgement()?;
        server.create(SMALL.name, SMALL.partitions, &[]).map(|_| server)
    };
    let servers = &[start(&[])?, start(&SETTINGS)?];
    let admin = admin(&servers[1])?;
    admin.create_acls(&acls())?;
    let held = admin.describe_acls(&AclFilter::default())?.len();
    ensure!(held == COUNT, "the broker holds {held} of {COUNT} ACLs");
    ensure!(servers[1].append(GUARDED, b"key").is_err(), "the broker does not enforce its ACLs");

    in_turn(servers, |_, server| SMALL.prepare(setup, server))?;
    for _ in 0..setup.rounds(ROUNDS) {
        in_turn(servers, |column, server| {
            let round = BRIEF.run(setup, server, SMALL.name)?;
            Sample::of(&round, 0.0).record_broker(&mut table, SMALL.name, SMALL.figures, column);
            Ok(())
        })?;
    }
    Ok(table)
}

/// Half are prefixed, and a tenth are denials. One in fifty is about the load's topic, for another user.
fn acls() -> Vec<Acl> {
    let other = |number: usize| {
        let name = if number % 100 < 2 { SMALL.name.to_owned() } else { format!("{}-{number}", SMALL.name) };
        let mut acl =
            Acl::allow(format!("User:{}", number / 10), Operation::Write, ResourceType::Topic, name);
        acl.pattern = [PatternType::Literal, PatternType::Prefixed][number % 2];
        acl.permission = if number % 10 == 1 { Permission::Deny } else { Permission::Allow };
        acl
    };
    let own = [(Operation::Write, SMALL.name), (Operation::Describe, GUARDED)];
    let own = own.map(|(operation, topic)| Acl::allow(LOAD, operation, ResourceType::Topic, topic));
    (own.len()..COUNT).map(other).chain(own).collect()
}
