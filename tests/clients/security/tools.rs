//! Kafka's tools for ACLs, SCRAM users and quotas, unchanged.

use shardlog_harness::Finished;

use super::locked::Locked;
use crate::kafka_tools::{assert_row, try_tool};

fn try_as(locked: &Locked, (mechanism, user): (&str, &str), class: &str, args: &str) -> Finished {
    let (address, file) = (locked.address(mechanism), locked.java_file(mechanism, user));
    try_tool(class, &format!("--bootstrap-server {address} --command-config {file} {args}"), "")
}

const ROOT: (&str, &str) = ("PLAIN", "root");

#[test]
fn the_acls_tool_adds_lists_and_removes() {
    let locked = Locked::start(&[]);
    let acls = |who, args| try_as(&locked, who, "AclCommand", args);
    let prefixed = "--topic logs. --resource-pattern-type prefixed";
    let add =
        format!("--add --allow-principal User:bob --deny-principal User:eve --operation Read {prefixed}");
    acls(ROOT, &add).success();
    let refused = acls(("PLAIN", "bob"), "--list");
    assert!(
        !refused.status.success() && format!("{refused:?}").contains("ClusterAuthorizationException"),
        "{refused:?}"
    );

    let remove = format!("--remove --force --deny-principal User:eve --operation Read {prefixed}");
    let matching = "--list --topic logs.web --resource-pattern-type match";
    acls(ROOT, &remove).success();
    let listed = acls(ROOT, matching).success();
    assert!(listed.contains("resourceType=TOPIC, name=logs., patternType=PREFIXED"), "{listed}");
    assert_row(&listed, "(principal=User:bob, host=*, operation=READ, permissionType=ALLOW)");
    assert!(!listed.contains("User:eve"), "{listed}");
}

#[test]
fn the_configs_tool_manages_scram_users_and_quotas() {
    let locked = Locked::start(&[("super.users", "User:root;User:dan")]);
    let configs = |who, args| try_as(&locked, who, "ConfigCommand", args);
    let dan = ("SCRAM-SHA-512", "dan");
    configs(ROOT, "--alter --user dan --add-config SCRAM-SHA-512=[iterations=8192,password=dan-secret]")
        .success();
    configs(dan, "--alter --user dan --add-config producer_byte_rate=1048576,request_percentage=150")
        .success();
    let described = configs(dan, "--describe --entity-type users").success();
    for part in ["SCRAM-SHA-512=iterations=8192", "producer_byte_rate=1048576.0", "request_percentage=150.0"]
    {
        assert!(described.contains(part), "{described}");
    }

    configs(dan, "--alter --user dan --delete-config SCRAM-SHA-512").success();
    let refused = configs(dan, "--describe --entity-type users");
    assert!(!refused.status.success() && refused.stderr.contains("invalid credentials"), "{refused:?}");
}
