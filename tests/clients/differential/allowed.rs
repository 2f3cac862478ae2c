//! How any two replies may differ. A step blurs what is peculiar to its API with `Side::compare_as`.
//! docs/testing.md lists both kinds; keep the list short.

use shardlog_harness::messages::ApiKey;

use super::tree::Tree;

/// Fields whose values are not compared, in any reply.
const IGNORED: &[&str] = &[
    // Prose: each broker has its own words.
    "error_message",
    "batch_index_error_message",
    "documentation",
    // Where the broker happens to run.
    "port",
    "cluster_id",
    "log_dir",
    "total_bytes",
    "usable_bytes",
];

/// Removes the allowed differences from a reply. Ids that a broker makes up have been replaced by then.
pub fn blur(api: ApiKey, reply: &mut Tree) {
    reply.edit(&mut |node| {
        node.children.retain(|child| !IGNORED.contains(&&*child.field));
        if node.child("error_code").is_some_and(|code| code.value != "0") {
            // In Kafka it depends on which check failed.
            node.children.retain(|child| child.field != "log_start_offset");
        }
        // Kafka leaves out some of the topics of which no partition was asked for.
        let is_bare = |topic: &Tree| {
            let partitions = ["partitions", "partition_responses", "results_by_partition"]
                .iter()
                .find_map(|name| topic.child(name));
            partitions.is_some_and(|all| all.children.is_empty()) && topic.child("error_code").is_none()
        };
        node.children.retain(|child| !is_bare(child));
        // Kafka answers in the order of its hash tables, unless the reply is one page of several.
        if node.value == "[" && api != ApiKey::DescribeTopicPartitions {
            node.children.sort();
        }
    });
}
