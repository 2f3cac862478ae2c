//! `shardlog acl`.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use shardlog_client::admin::{
    Acl, AclFilter, Operation, PatternFilter, PatternType, Permission, ResourceType,
};

use super::args::Connection;
use super::output::Format;

const EXAMPLES: &str = "\
Examples:
  shardlog acl create --user alice --producer --topic orders
  shardlog acl create --user billing --consumer --topic orders --group billing
  shardlog acl create --user etl --operation All --topic staging. --prefixed
  shardlog acl create --user '*' --deny --operation Read --topic payroll
  shardlog acl list --topic orders                   # all that apply to it, prefixed and * too
  shardlog acl delete --user alice --topic orders --dry-run";

const CLUSTER_NAME: &str = "kafka-cluster";
const COLUMNS: [&str; 7] = ["resource", "name", "pattern", "principal", "host", "operation", "permission"];

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Acls {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Allow or deny operations, and print the ACLs that say so
    #[command(after_help = EXAMPLES, alias = "add")]
    Create(Selection),
    /// List the ACLs: all, or those that fit the flags
    #[command(after_help = EXAMPLES)]
    List(Selection),
    /// Delete the ACLs that fit the flags, and print them. Denials go only with --deny
    #[command(after_help = EXAMPLES, alias = "remove")]
    Delete {
        #[command(flatten)]
        selection: Selection,
        /// Only print them
        #[arg(long)]
        dry_run: bool,
    },
}

/// Every flag that takes a value may be repeated.
#[derive(Args)]
struct Selection {
    /// A user's name, or * for everyone (repeatable)
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// The same in full, such as User:CN=alice (repeatable)
    #[arg(long, value_name = "TYPE:NAME", value_parser = principal)]
    principal: Vec<String>,
    /// The client's IP address [default: any] (repeatable)
    #[arg(long, value_name = "ADDRESS", value_parser = host)]
    host: Vec<String>,
    /// Denials, which outweigh what is allowed
    #[arg(long)]
    deny: bool,

    /// Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs, ClusterAction, IdempotentWrite
    /// or All, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = "Operations")]
    operation: Vec<Operation>,
    /// Write, Describe and Create on the topics; Write and Describe on the transactional ids
    #[arg(long, requires = "topic", conflicts_with_all = ["deny", "cluster"], help_heading = "Operations")]
    producer: bool,
    /// Read and Describe on the topics; Read on the groups
    #[arg(long, requires_all = ["topic", "group"], conflicts_with_all = ["deny", "cluster"])]
    #[arg(help_heading = "Operations")]
    consumer: bool,

    /// A topic, or * for all (repeatable)
    #[arg(long, value_name = "NAME", help_heading = "Resources")]
    topic: Vec<String>,
    /// A consumer group, or * for all (repeatable)
    #[arg(long, value_name = "ID", help_heading = "Resources")]
    group: Vec<String>,
    /// A transactional id, or * for all (repeatable)
    #[arg(long, value_name = "ID", help_heading = "Resources")]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long, help_heading = "Resources")]
    cluster: bool,
    /// The names are the starts of names
    #[arg(long, conflicts_with = "cluster", help_heading = "Resources")]
    prefixed: bool,
}

fn principal(text: &str) -> Result<String, &'static str> {
    let is_whole = text.split_once(':').is_some_and(|(kind, name)| !kind.is_empty() && !name.is_empty());
    is_whole.then(|| text.to_owned()).ok_or("expected User:NAME; or give the name alone to --user")
}

/// A broker compares the text with the client's address, so that a host name would never match.
fn host(text: &str) -> Result<String, &'static str> {
    match text.parse() {
        // As Java writes it.
        Ok(IpAddr::V6(address)) => Ok(address.segments().map(|part| format!("{part:x}")).join(":")),
        Ok(IpAddr::V4(_)) => Ok(text.to_owned()),
        Err(_) if text == "*" => Ok(text.to_owned()),
        Err(_) => Err("expected an IP address or *"),
    }
}

/// Each of `values`, or one `None` for "any".
fn each_or_any<T>(values: Vec<T>) -> Vec<Option<T>> {
    if values.is_empty() { vec![None] } else { values.into_iter().map(Some).collect() }
}

impl Selection {
    fn principals(&self) -> Vec<String> {
        self.user.iter().map(|name| format!("User:{name}")).chain(self.principal.iter().cloned()).collect()
    }

    fn resources(&self) -> Vec<(ResourceType, &str)> {
        let named = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
        ];
        let named =
            named.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, name.as_str())));
        named.chain(self.cluster.then_some((ResourceType::Cluster, CLUSTER_NAME))).collect()
    }

    fn operations(&self, resource: Option<ResourceType>) -> Result<Vec<Operation>> {
        use Operation::*;
        let (producer, consumer): (&[_], &[_]) = match resource {
            Some(ResourceType::Topic) => (&[Write, Describe, Create], &[Read, Describe]),
            Some(ResourceType::Group) => (&[], &[Read]),
            Some(ResourceType::TransactionalId) => (&[Write, Describe], &[]),
            _ => (&[], &[]),
        };
        let mut operations = self.operation.clone();
        operations.extend(producer.iter().filter(|_| self.producer));
        operations.extend(consumer.iter().filter(|_| self.consumer));
        ensure!(
            !operations.is_empty() || !(self.producer || self.consumer),
            "--group goes with --consumer, and --transactional-id with --producer"
        );
        Ok(operations)
    }

    fn pattern(&self) -> PatternType {
        if self.prefixed { PatternType::Prefixed } else { PatternType::Literal }
    }

    fn permission(&self) -> Permission {
        if self.deny { Permission::Deny } else { Permission::Allow }
    }

    /// One for each combination. `base` has what the flags leave open.
    fn filters(&self, base: &AclFilter) -> Result<Vec<AclFilter>> {
        let mut filters = Vec::new();
        for resource in each_or_any(self.resources()) {
            let mut filter = base.clone();
            (filter.resource, filter.name) = resource.map(|(kind, name)| (kind, name.to_owned())).unzip();
            if self.prefixed {
                filter.pattern = PatternFilter::Only(PatternType::Prefixed);
            } else if resource.is_none() {
                filter.pattern = PatternFilter::Any;
            }
            for operation in each_or_any(self.operations(filter.resource)?) {
                for principal in each_or_any(self.principals()) {
                    for host in each_or_any(self.host.clone()) {
                        (filter.operation, filter.principal, filter.host) =
                            (operation, principal.clone(), host);
                        filters.push(filter.clone());
                    }
                }
            }
        }
        Ok(filters)
    }

    fn acls(&self) -> Result<Vec<Acl>> {
        let acl = |filter: AclFilter| {
            let missing = |what| move || anyhow::anyhow!("an ACL needs {what}");
            let principal = filter.principal.ok_or_else(missing("--user or --principal"))?;
            let resource = filter.resource.zip(filter.name);
            let (resource, name) =
                resource.ok_or_else(missing("--topic, --group, --transactional-id or --cluster"))?;
            let operation = filter.operation.ok_or_else(missing("--operation, --producer or --consumer"))?;
            ensure!(
                applies(operation, resource),
                "{operation} means nothing on a {resource}; create its ACLs apart"
            );
            let mut acl = Acl::allow(principal, operation, resource, name);
            (acl.pattern, acl.permission) = (self.pattern(), self.permission());
            acl.host = filter.host.unwrap_or(acl.host);
            Ok(acl)
        };
        self.filters(&AclFilter::default())?.into_iter().map(acl).collect()
    }
}

/// Whether a broker ever asks for this.
fn applies(operation: Operation, resource: ResourceType) -> bool {
    use Operation::*;
    let on = |resources: &[ResourceType]| resources.contains(&resource);
    match operation {
        All | Describe => true,
        Read | Delete => on(&[ResourceType::Topic, ResourceType::Group]),
        Write => on(&[ResourceType::Topic, ResourceType::TransactionalId]),
        Create | Alter => on(&[ResourceType::Topic, ResourceType::Cluster]),
        DescribeConfigs | AlterConfigs => !on(&[ResourceType::TransactionalId]),
        ClusterAction | IdempotentWrite => on(&[ResourceType::Cluster]),
        TwoPhaseCommit => on(&[ResourceType::TransactionalId]),
        _ => false,
    }
}

impl Acls {
    pub fn run(self) -> Result<()> {
        let describe = |filters: Vec<AclFilter>| {
            let admin = self.connection.admin()?;
            let found = filters.iter().map(|filter| admin.describe_acls(filter));
            anyhow::Ok(found.collect::<Result<Vec<_>, _>>()?.concat())
        };
        let mut base = AclFilter::default();
        let mut acls = match &self.action {
            Action::Create(selection) => {
                let acls = selection.acls()?;
                self.connection.admin()?.create_acls(&acls)?;
                acls
            }
            Action::List(selection) => {
                (base.pattern, base.permission) =
                    (PatternFilter::Match, selection.deny.then_some(Permission::Deny));
                describe(selection.filters(&base)?)?
            }
            Action::Delete { selection, dry_run } => {
                ensure!(
                    !selection.principals().is_empty() || !selection.resources().is_empty(),
                    "say which ACLs to delete, with --user or a resource such as --topic"
                );
                // Taking rights away must never give any, as deleting a denial would.
                base.permission = Some(selection.permission());
                base.pattern = PatternFilter::Only(selection.pattern());
                let filters = selection.filters(&base)?;
                let acls = if *dry_run {
                    describe(filters)?
                } else {
                    self.connection.admin()?.delete_acls(&filters)?
                };
                ensure!(
                    !acls.is_empty(),
                    "no ACL fits; `shardlog acl list` shows them, and some need --prefixed or --deny"
                );
                acls
            }
        };
        acls.sort();
        acls.dedup();
        Ok(self.format.list(&COLUMNS, &Vec::from_iter(acls.iter().map(row)))?)
    }
}

fn row(acl: &Acl) -> Value {
    json!({
        "resource": acl.resource.to_string(),
        "name": acl.name,
        "pattern": acl.pattern.to_string(),
        "principal": acl.principal,
        "host": acl.host,
        "operation": acl.operation.to_string(),
        "permission": acl.permission.to_string(),
    })
}
