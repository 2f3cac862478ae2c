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

/// An argument as a saved run may show it.
pub fn without_secret(argument: String) -> String {
    let flag = argument.find('=').filter(|_| argument.starts_with("--")).map_or(0, |at| at + 1);
    match argument[flag..].split_once('=') {
        Some((key, _)) if is_security_key(key.trim()) => format!("{}{key}=...", &argument[..flag]),
        _ => argument,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_run_keeps_no_password() {
        for (argument, shown) in [
            ("ssl.key.password=secret", "ssl.key.password=..."),
            ("--property=sasl.jaas.config=a password=\"b\";", "--property=sasl.jaas.config=..."),
            ("linger.ms=0", "linger.ms=0"),
            ("--duration=5", "--duration=5"),
        ] {
            assert_eq!(without_secret(argument.to_owned()), shown);
        }
    }
}
