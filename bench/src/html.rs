//! Saved runs as one page, which has no script and loads nothing.

use crate::chart::{self, Line, Scale, escape};
use crate::report::figure;
use crate::saved::{DIRECTIONS, Saved, rows};
use crate::tally::Counts;
use crate::timeline::Sample;

/// As many as `page.css` has colours.
const COLOURS: usize = 6;
const HEAD: &str = "<!doctype html>
<html lang='en'>
<meta charset='utf-8'>
<meta name='viewport' content='width=device-width, initial-scale=1'>
<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">
<title>shardlog bench</title>";

/// The figures of the runs, their throughput over time and their latency by percentile.
pub fn html(runs: &[Saved]) -> String {
    let mut page =
        format!("{HEAD}\n<style>\n{}</style>\n<h1>shardlog bench</h1>\n", include_str!("page.css"));
    for (index, run) in runs.iter().enumerate() {
        let command = escape(&run.arguments.join(" "));
        page += &format!("<p>{}<br><code>shardlog {command}</code></p>\n", name(index, run));
        for warning in run.report.warnings() {
            page += &format!("<p class='warning'>Warning: {}</p>\n", escape(&warning));
        }
    }
    page += &table(runs);
    let counts: [fn(&Sample) -> Counts; 2] = [|sample| sample.produced, |sample| sample.consumed];
    for ((direction, flow), counts) in DIRECTIONS.into_iter().zip(counts) {
        let axes = [("seconds", Scale::Linear), ("MB/s", Scale::Linear)];
        page += &plot(&format!("Throughput: {direction}"), axes, runs, |run| {
            flow(&run.report).map_or(Vec::new(), |_| throughput(&run.report.timeline, counts))
        });
        let axes = [("percentile", Scale::Nines), ("ms", Scale::Logarithmic)];
        page += &plot(&format!("Latency: {direction}"), axes, runs, |run| {
            let percentiles = flow(&run.report).into_iter().flat_map(|flow| &flow.percentiles);
            percentiles.map(|point| [point.percent, point.ms]).collect()
        });
    }
    page + "</html>\n"
}

fn name(index: usize, run: &Saved) -> String {
    format!("<bdi class='name run{}'>{}</bdi>", index % COLOURS, escape(&run.label))
}

fn table(runs: &[Saved]) -> String {
    let is_pair = runs.len() == 2;
    let names = runs.iter().enumerate().map(|(index, run)| name(index, run));
    let headings = names.chain(is_pair.then(|| "second / first".to_owned()));
    let headings: String = headings.map(|heading| format!("<th>{heading}")).collect();
    let mut table = format!("<h2>Figures</h2>\n<div><table>\n<tr><td>{headings}\n");
    for row in rows(runs) {
        let values = row.values.iter().copied().chain(is_pair.then(|| row.ratio()));
        let cells: String = values.map(|value| format!("<td>{}", value.map_or("-".into(), figure))).collect();
        table += &format!("<tr><th scope='row'>{}{cells}\n", row.name);
    }
    table + "</table></div>\n"
}

/// A chart of the runs that have points, or nothing.
fn plot(
    title: &str,
    axes: [(&str, Scale); 2],
    runs: &[Saved],
    points: impl Fn(&Saved) -> Vec<[f64; 2]>,
) -> String {
    let (mut lines, mut legend) = (Vec::new(), Vec::new());
    for (index, run) in runs.iter().enumerate() {
        let points = points(run);
        if !points.is_empty() {
            lines.push(Line { run: index % COLOURS, points });
            legend.push(name(index, run));
        }
    }
    if lines.is_empty() {
        return String::new();
    }
    format!("<h2>{title}</h2>\n<p>{}</p>\n{}\n", legend.join(" "), chart::lines(axes, &lines))
}

/// A step for each stretch between two samples.
fn throughput(timeline: &[Sample], counts: fn(&Sample) -> Counts) -> Vec<[f64; 2]> {
    let start = [Sample::default()];
    let steps = start.iter().chain(timeline).zip(timeline).flat_map(|(from, to)| {
        let rate =
            counts(to).bytes.saturating_sub(counts(from).bytes) as f64 / 1e6 / (to.seconds - from.seconds);
        [[from.seconds, rate], [to.seconds, rate]]
    });
    steps.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::report;

    #[test]
    fn a_users_text_stays_text() {
        let text = "</code><script>'\"&\n";
        let page = html(&[Saved::new(text.into(), [text.to_owned()].into_iter(), report(0.5, 1))]);
        assert!(!page.contains("<script"));
        assert!(page.contains("shardlog &lt;/code&gt;&lt;script&gt;&#39;&quot;&amp;\\n</code>"), "{page}");
    }

    #[test]
    fn a_stall_shows_as_no_throughput() {
        let sample = |seconds, bytes| Sample {
            seconds,
            produced: Counts { bytes, ..Counts::default() },
            ..Sample::default()
        };
        let points = throughput(&[sample(0.5, 1_000_000), sample(1.0, 1_000_000)], |sample| sample.produced);
        assert_eq!(points, [[0.0, 2.0], [0.5, 2.0], [0.5, 0.0], [1.0, 0.0]]);
    }
}
