//! The coordinators beside Kafka's: small [`transactions`], and a large [`group`]. Their load is this
//! process's own thread, with a connection for each producer or member.

mod group;
mod links;
mod transactions;

use std::time::Instant;

use anyhow::Result;

use crate::brokers::in_turn;
use crate::server::Server;
use crate::table::Table;
use crate::{Measurement, Setup};

const SETTINGS: [(&str, &str); 2] =
    [("group.consumer.heartbeat.interval.ms", "500"), ("group.consumer.min.heartbeat.interval.ms", "500")];
/// Kafka holds a transaction's first write for this long while the last one's markers are out: 20 ms by
/// default, in which it would stand idle.
const KAFKA_SETTING: (&str, &str) = ("add.partitions.to.txn.retry.backoff.ms", "1");

pub fn is_wanted(setup: &Setup) -> bool {
    setup.wants(Measurement::Transactions) || setup.wants(Measurement::Group)
}

pub fn measure(setup: &Setup) -> Result<Table> {
    let mut table = setup.table_beside_kafka(format!("Coordinators, with {}", setup.placement.describe()));
    let quoted = |(key, value)| format!("`{key}={value}`");
    let mut note = format!("Further settings: {}", SETTINGS.map(quoted).join(", "));
    if setup.columns() > 1 {
        note += &format!(", and in Kafka {}", quoted(KAFKA_SETTING));
    }
    table.note(note + ".");
    let start = |column| {
        let mut settings = SETTINGS.to_vec();
        settings.extend((column > 0).then_some(KAFKA_SETTING));
        let server = Server::of_column(setup, column, &settings)?;
        server.first_acknowledgement()?;
        server.freeze().map(|()| server)
    };
    let servers = (0..setup.columns()).map(start).collect::<Result<Vec<_>>>()?;
    if setup.wants(Measurement::Transactions) {
        transactions::compare(setup, &servers, &mut table)?;
    }
    if setup.wants(Measurement::Group) {
        group::compare(setup, &servers, &mut table)?;
    }
    Ok(table)
}

/// Repeats an uncounted round on each broker for its column's seconds, and once at least.
fn warm_up(
    setup: &Setup,
    servers: &[Server],
    seconds: [f64; 2],
    mut round: impl FnMut(usize, &Server) -> Result<()>,
) -> Result<()> {
    let turn = |column: usize, server: &Server| {
        let (began, seconds) = (Instant::now(), setup.seconds(seconds[column]));
        eprintln!("warming {} up for {seconds:.0} s", server.name);
        loop {
            round(column, server)?;
            if began.elapsed().as_secs_f64() >= seconds {
                return Ok(());
            }
        }
    };
    in_turn(servers, turn).map(drop)
}
