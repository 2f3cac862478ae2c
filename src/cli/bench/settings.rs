//! What a workload takes from `--command-config`.

use anyhow::Result;
use shardlog_bench::Workload;
use shardlog_client::{ConsumerConfig, ProducerConfig, is_security_key};

use crate::cli::args::{Pair, known_to};
use crate::cli::command_config::{ClientFile, CommandConfig, warn_of_unused};

type Pick = fn(&[Pair]) -> Result<Vec<Pair>>;

/// Lays the workload's properties over those of the file that its clients know. All connections of a run share
/// one security, so that is taken out of them.
pub fn load(file: &CommandConfig, workload: &mut Workload) -> Result<ClientFile> {
    let (producers, consumers): (Pick, Pick) = (known_to::<ProducerConfig>, known_to::<ConsumerConfig>);
    let clients = match workload {
        Workload::ClientProduce { properties, .. } => vec![(properties, producers)],
        Workload::GroupConsume { properties } => vec![(properties, consumers)],
        Workload::ClientEndToEnd { producer_properties, consumer_properties, .. } => {
            vec![(producer_properties, producers), (consumer_properties, consumers)]
        }
        Workload::Produce(_) | Workload::Consume { .. } | Workload::EndToEnd { .. } => Vec::new(),
    };
    let file = file.load(clients.iter().flat_map(|(properties, _)| properties.iter()))?;
    let mut unused = file.settings.clone();
    for (properties, pick) in clients {
        let mut known = pick(&file.settings)?;
        // Each run has a group of its own.
        known.retain(|(key, _)| key != "group.id");
        unused.retain(|pair| !known.contains(pair));
        properties.retain(|(key, _)| !is_security_key(key));
        properties.splice(..0, known);
    }
    warn_of_unused(unused.iter().map(|(key, _)| key));
    Ok(file)
}
