//! The README's chart: how many times better than Kafka, from the JSON of a comparison.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use shardlog_bench::escape;

use crate::brokers::TITLE;

const FIGURES: [(&str, &str); 7] = [
    ("small req/s", "Small requests per second"),
    ("16k MB/s", "Throughput, 16 KiB batches"),
    ("1000p MB/s", "Throughput, 1,000 partitions"),
    ("1m MB/s", "Throughput, 1 MB batches"),
    ("fetch MB/s", "Throughput, reading"),
    ("fetch cpu-s/GB", "CPU per GB read"),
    ("latency p99-ms", "p99 produce latency"),
];
const COLOURS: [&str; 2] = ["#1f6fb8", "#e08a2e"];
const WIDTH: f64 = 760.0;
const MARGIN: f64 = 20.0;
const LEFT: f64 = 235.0;
const LONGEST: f64 = WIDTH - LEFT - 70.0;
const BAR: f64 = 17.0;

pub fn from_file(path: &Path) -> Result<String> {
    let draw = || svg(&serde_json::from_slice(&fs::read(path)?)?);
    draw().with_context(|| format!("cannot draw {}", path.display()))
}

/// A group of bars for each figure, with one for each way of sharing the cores.
fn svg(results: &Value) -> Result<String> {
    let tables = results["tables"].as_array().context("it is not what --json writes")?;
    let tables: Vec<_> = tables
        .iter()
        .filter_map(|table| Some((table["title"].as_str()?.strip_prefix(TITLE)?, table)))
        .filter(|(_, table)| table["ratios"][0] == "Times better")
        .zip(COLOURS)
        .collect();
    let bars = |name: &str| -> Vec<_> {
        let ratio = |table: &Value| {
            table["rows"].as_array()?.iter().find(|row| row["name"] == name)?["ratios"][0]["median"].as_f64()
        };
        tables.iter().filter_map(|((_, table), colour)| Some((ratio(table)?, *colour))).collect()
    };
    let groups = FIGURES.map(|(name, label)| (label, bars(name)));
    let groups: Vec<_> = groups.into_iter().filter(|(_, bars)| !bars.is_empty()).collect();
    ensure!(!groups.is_empty(), "it has none of the default measurements beside Kafka");
    let unit =
        LONGEST / groups.iter().flat_map(|(_, bars)| bars).map(|(ratio, _)| *ratio).fold(1.0, f64::max);

    let text = |x: f64, y: f64, more: &str, text: &str| {
        format!("<text x='{x:.1}' y='{y:.1}' {more}>{}</text>\n", escape(text))
    };
    let rect = |x: f64, y: f64, width: f64, colour: &str| {
        format!("<rect x='{x}' y='{y}' width='{width:.1}' height='{}' fill='{colour}'/>\n", BAR - 2.0)
    };
    let kafka = tables[0].0.1["columns"][1].as_str().unwrap_or("Kafka");
    let title = format!("shardlog: times better than Apache {kafka}");
    let (mut body, mut y) = (text(MARGIN, 32.0, "font-size='18' font-weight='bold'", &title), 46.0);
    for ((cores, _), colour) in &tables {
        body += &(rect(MARGIN, y, BAR - 2.0, colour)
            + &text(MARGIN + 22.0, y + 12.0, "", &format!("With {cores}")));
        y += BAR + 3.0;
    }
    let (top, mut labels) = (y + 4.0, String::new());
    for (label, bars) in groups {
        y += 12.0;
        body += &text(LEFT - 10.0, y + BAR * bars.len() as f64 / 2.0 + 4.0, "text-anchor='end'", label);
        for (ratio, colour) in bars {
            body += &rect(LEFT, y, ratio * unit, colour);
            // Clear of Kafka's line.
            labels += &text(LEFT + ratio.max(1.0) * unit + 6.0, y + 12.0, "", &format!("{ratio:.1}×"));
            y += BAR;
        }
    }
    body += &format!(
        "<path d='M{:.1} {top}V{}' stroke='#222' stroke-dasharray='3'/>\n{labels}",
        LEFT + unit,
        y + 6.0
    );
    body += &text(LEFT + unit, y + 20.0, "text-anchor='middle'", "Kafka");
    body += &text(
        MARGIN,
        y + 44.0,
        "font-size='12' fill='#555'",
        results["machine"].as_str().unwrap_or_default(),
    );
    // With a ground of its own, since an image cannot know the colours of the page.
    Ok(format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{0}' viewBox='0 0 {WIDTH} {0}' \
         font-family='sans-serif' font-size='13' fill='#222' role='img'>\n<title>{1}</title>\n\
         <rect width='100%' height='100%' rx='6' fill='#fff'/>\n{body}</svg>\n",
        y + 58.0,
        escape(&title)
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::table::{Better, Table};

    #[test]
    fn bars_are_in_proportion_and_losses_are_drawn_too() {
        let mut table = Table::new(format!("{TITLE}one core"), &["shardlog", "Kafka 4"], &["Times better"]);
        for (name, better, ours) in
            [("small req/s", Better::Higher, 50.0), ("latency p99-ms", Better::Lower, 20.0)]
        {
            table.record(name, better, 0, ours);
            table.record(name, better, 1, 10.0);
        }
        let svg = svg(&json!({ "machine": "<CPU> & co", "tables": [table.json()] })).unwrap();
        let widths = [LONGEST, LONGEST / 10.0].map(|width| format!("width='{width:.1}'"));
        for part in [">5.0×<", ">0.5×<", &widths[0], &widths[1], "&lt;CPU&gt; &amp; co"] {
            assert!(svg.contains(part), "{part} in {svg}");
        }
        assert!(super::svg(&json!({ "tables": [] })).is_err());
    }
}
