//! The shortest run that has every kind of fault.

use std::process::Command;

#[test]
fn a_round_of_every_fault_leaves_no_anomaly() {
    let mut run = Command::new(env!("CARGO_BIN_EXE_shardlog-faults"));
    let status = run.args(["run", "--seed", "1", "--seconds", "1", "--brokers", "4"]).status().unwrap();
    assert!(status.success(), "{status}");
}
