//! The manual's tables say what the broker does.

use std::collections::BTreeSet;

use shardlog_harness::Broker;
use shardlog_harness::messages::ApiKey;

/// The cells of each row of the tables under a heading, without their heads.
fn rows<'a>(page: &'a str, heading: &str) -> impl Iterator<Item = Vec<&'a str>> {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let tables = section.split("\n\n").filter(|paragraph| paragraph.starts_with('|'));
    tables.flat_map(|table| table.lines().skip(2)).map(|row| row.split('|').skip(1).map(str::trim).collect())
}

#[test]
fn the_apis_listed_are_those_advertised() {
    let listed: BTreeSet<_> = rows(include_str!("../../docs/compatibility.md"), "APIs")
        .filter(|cells| cells[1] != "none")
        .map(|cells| format!("{} {}", cells[0], cells[1]))
        .collect();
    let broker = Broker::start();
    let advertised = broker.connect().advertised().clone().into_iter().map(|(key, versions)| {
        match (ApiKey::try_from(key).unwrap(), versions.into_inner()) {
            (api, (first, last)) if first == last => format!("{api:?} {first}"),
            (api, (first, last)) => format!("{api:?} {first} to {last}"),
        }
    });
    assert_eq!(listed, advertised.collect());
}

#[test]
fn the_metrics_listed_are_those_served() {
    let listed =
        rows(include_str!("../../docs/monitoring.md"), "Metrics").map(|cells| cells[0].trim_matches('`'));
    let scrape = Broker::start().http_get("/metrics").body;
    let served = scrape.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    assert_eq!(listed.collect::<BTreeSet<_>>(), served.collect());
}

#[test]
fn the_metrics_that_kafkas_are_mapped_to_are_listed() {
    let words = include_str!("../../docs/jmx.md").split('`');
    for name in
        words.filter(|it| (it.starts_with("shardlog_") || it.starts_with("process_")) && !it.ends_with('_'))
    {
        assert!(include_str!("../../docs/monitoring.md").contains(&format!("| `{name}` |")), "{name}");
    }
}
