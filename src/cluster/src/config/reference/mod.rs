//! Generates the tables of keys in `docs/configuration.md`, and keeps that page equal to them.
//!
//! A row comes from the key's definition. [`notes`] says which table it is in, and what a reader needs besides.

mod notes;

use std::fs;

use notes::{NOTES, OWN_KEYS, SECTIONS, UNLIKE_KAFKA};

use super::key::NEVER;
use super::{BrokerKey, GROUP_KEYS, Key, Kind, Rule, TOPIC_KEYS, broker_key, broker_keys, topic_key};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");
const UPDATE: &str = "SHARDLOG_UPDATE_DOCS";

fn quoted<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(names.into_iter().map(|name| format!("`{name}`"))).join(", ")
}

fn default(key: &Key) -> String {
    let mark = if UNLIKE_KAFKA.contains(&key.name) { " †" } else { "" };
    match key.default {
        None | Some("") => String::new(),
        Some(NEVER) => "never".to_owned(),
        // A cell that cannot wrap would squeeze the others.
        Some(list) if list.len() > 30 => quoted(list.split(',')),
        Some(value) => format!("`{value}`{mark}"),
    }
}

fn values(key: &Key) -> String {
    let kind = format!("{:?}", key.kind).to_lowercase();
    match key.rule {
        Rule::AtLeast(least) => format!("{kind}, from {least}"),
        Rule::Between(least, most) => format!("{kind}, {least} to {most}"),
        Rule::OneOf(choices) if key.kind == Kind::List => {
            format!("list of {}", quoted(choices.iter().copied()))
        }
        Rule::OneOf(choices) => quoted(choices.iter().copied()),
        Rule::GzipLevel => format!("{kind}, 1 to 9, or -1"),
        _ => kind,
    }
}

fn meaning(key: &Key) -> String {
    let note = NOTES.iter().find(|(name, _)| *name == key.name).map(|(_, note)| *note);
    // DescribeConfigs gives the same text, so it is not Markdown.
    let doc = key.doc.replace('<', "&lt;").replace('|', r"\|");
    note.map_or(doc.clone(), |note| format!("{doc} {note}"))
}

fn table(head: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | ")).replace("|  |", "| |");
    let top = [format!("| {} |", head.join(" | ")), format!("|{}", "---|".repeat(head.len()))];
    Vec::from_iter(top.into_iter().chain(rows.map(line))).join("\n")
}

/// The key's section, and its place there. The longest prefix decides.
fn place(name: &str) -> (&'static str, usize) {
    let all = SECTIONS.iter().flat_map(|&(heading, prefixes)| {
        prefixes.iter().enumerate().map(move |(index, prefix)| (prefix, (heading, index)))
    });
    let found = all.filter(|(prefix, _)| name.starts_with(**prefix)).max_by_key(|(prefix, _)| prefix.len());
    found.unwrap_or_else(|| panic!("{name} is in none of SECTIONS")).1
}

fn broker_table(heading: &str) -> String {
    // Those that topics inherit are in the topics' table.
    let is_here =
        |it: &&BrokerKey| it.key.has_effect() && !it.is_inherited() && place(it.key.name).0 == heading;
    let mut keys = Vec::from_iter(broker_keys().filter(is_here));
    keys.sort_by_key(|it| place(it.key.name).1);
    let row = |BrokerKey { key, dynamic }: &BrokerKey| {
        let own = if OWN_KEYS.iter().any(|prefix| key.name.starts_with(prefix)) { " ‡" } else { "" };
        let dynamic = if *dynamic { " Dynamic." } else { "" };
        vec![format!("`{}`{own}", key.name), default(key), values(key), meaning(key) + dynamic]
    };
    table(&["Key", "Default", "Values", "Meaning"], keys.into_iter().map(row))
}

fn topic_table() -> String {
    let rows = TOPIC_KEYS.iter().filter(|it| it.key.has_effect()).map(|topic| {
        let (key, inherited) = (&topic.key, quoted(topic.synonyms.iter().map(|synonym| synonym.name)));
        let name = quoted([key.name]);
        let inherited = if inherited == name { "the same".to_owned() } else { inherited };
        vec![name, default(key), values(key), inherited, meaning(key)]
    });
    table(&["Key", "Default", "Values", "Broker key", "Meaning"], rows)
}

fn group_table() -> String {
    let rows = GROUP_KEYS.iter().map(|it| vec![quoted([it.key.name]), quoted([it.default]), meaning(it.key)]);
    table(&["Key", "Broker key", "Meaning"], rows)
}

fn idle_table() -> String {
    let of_topics = TOPIC_KEYS.iter().map(|it| &it.key).filter(|key| !key.has_effect());
    let of_brokers = broker_keys().map(|it| &it.key).filter(|key| !key.has_effect());
    let rows = [
        vec!["Topics".to_owned(), quoted(of_topics.map(|key| key.name))],
        vec!["Brokers".to_owned(), quoted(of_brokers.map(|key| key.name))],
    ];
    table(&["Of", "Keys"], rows.into_iter())
}

/// The page with the first table under each of these headings replaced.
fn generate(page: &str) -> String {
    let tables = SECTIONS.iter().map(|&(heading, _)| (heading, broker_table(heading))).chain([
        ("Topic keys", topic_table()),
        ("Group keys", group_table()),
        ("Keys with no effect", idle_table()),
    ]);
    let mut paragraphs = Vec::from_iter(page.split("\n\n").map(str::to_owned));
    for (heading, table) in tables {
        let from_heading =
            paragraphs.iter_mut().skip_while(|it| it.trim_start_matches('#') != format!(" {heading}"));
        let mut section = from_heading.skip(1).take_while(|it| !it.starts_with('#'));
        *section.find(|it| it.starts_with('|')).unwrap_or_else(|| panic!("no table is under {heading:?}")) =
            table;
    }
    paragraphs.join("\n\n")
}

#[test]
fn the_manual_has_the_generated_tables() {
    let page = fs::read_to_string(PAGE).unwrap();
    let generated = generate(&page);
    if std::env::var_os(UPDATE).is_some() {
        return fs::write(PAGE, generated).unwrap();
    }
    let differing = generated.lines().zip(page.lines()).find(|(wanted, found)| wanted != found);
    assert!(
        generated == page,
        "run this test with {UPDATE}=1; the code and the page differ at {differing:#?}"
    );
}

#[test]
fn the_notes_are_about_keys_that_exist() {
    for name in NOTES.iter().map(|(name, _)| name).chain(UNLIKE_KAFKA) {
        assert!(broker_key(name).is_some() || topic_key(name).is_some(), "{name}");
    }
    for prefix in SECTIONS.iter().flat_map(|(_, prefixes)| *prefixes).chain(OWN_KEYS) {
        assert!(broker_keys().any(|it| it.key.name.starts_with(prefix)), "{prefix}");
    }
}
