//! Figures over several rounds, their medians and ratios, as Markdown and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};
use shardlog_bench::figure;

/// How a row's first column is compared with another.
#[derive(Clone, Copy, Debug)]
pub enum Better {
    /// The first over the other.
    Higher,
    /// The other over the first.
    Lower,
    /// Not at all.
    Neither,
}

pub struct Table {
    title: String,
    columns: Vec<String>,
    /// The headings of the ratios: one for each column but the first.
    ratios: Vec<String>,
    rows: Vec<Row>,
    notes: Vec<String>,
    /// By workload and column, the rounds in which the load was the limit.
    limited: BTreeMap<(String, usize), u32>,
}

struct Row {
    name: String,
    better: Better,
    /// For each column, the figure of each round.
    rounds: Vec<Vec<f64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct Spread {
    median: f64,
    least: f64,
    most: f64,
}

impl Table {
    pub fn new(title: String, columns: &[&str], ratios: &[&str]) -> Table {
        let owned = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect();
        Table {
            title,
            columns: owned(columns),
            ratios: owned(ratios),
            rows: Vec::new(),
            notes: Vec::new(),
            limited: BTreeMap::new(),
        }
    }

    /// `ratio` is the heading of the first column's ratio to this one.
    pub fn add_column(&mut self, name: &str, ratio: &str) {
        self.columns.push(name.to_owned());
        self.ratios.push(ratio.to_owned());
        self.rows.iter_mut().for_each(|row| row.rounds.push(Vec::new()));
    }

    /// Adds a row that is one row over another, round by round.
    pub fn divide(&mut self, name: &str, above: &str, below: &str) {
        let rounds = |name| self.rows.iter().filter(move |row| row.name == name).flat_map(|row| &row.rounds);
        let quotients =
            |(above, below): (&Vec<f64>, &Vec<f64>)| above.iter().zip(below).map(|(a, b)| a / b).collect();
        let rounds: Vec<_> = rounds(above).zip(rounds(below)).map(quotients).collect();
        assert_eq!(rounds.len(), self.columns.len(), "rows {above} and {below} were recorded");
        self.rows.push(Row { name: name.to_owned(), better: Better::Neither, rounds });
    }

    /// Adds one round's figure to a row, which is made if it is new.
    pub fn record(&mut self, name: &str, better: Better, column: usize, value: f64) {
        eprintln!("  {:<14} {name:<32} {:>10}", self.columns[column], figure(value));
        let place = self.rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
            self.rows.push(Row {
                name: name.to_owned(),
                better,
                rounds: vec![Vec::new(); self.columns.len()],
            });
            self.rows.len() - 1
        });
        self.rows[place].rounds[column].push(value);
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// Counts a round in which the load generator, and not the broker, was the limit.
    pub fn note_limit(&mut self, workload: &str, column: usize) {
        *self.limited.entry((workload.to_owned(), column)).or_default() += 1;
    }

    fn notes(&self) -> Vec<String> {
        let limits = self.limited.iter().map(|((workload, column), rounds)| {
            let name = &self.columns[*column];
            format!("In {rounds} of {name}'s `{workload}` rounds, the load generator was the limit: go by CPU time.")
        });
        self.notes.iter().cloned().chain(limits).collect()
    }

    pub fn markdown(&self) -> String {
        let line = |first: &str, cells: Vec<String>| format!("| {first} | {} |\n", cells.join(" | "));
        let headings = [&self.columns[..], &self.ratios].concat();
        let rule = vec!["---:".to_owned(); headings.len()];
        let mut text = format!("### {}\n\n{}{}", self.title, line("Figure", headings), line("---", rule));
        for row in &self.rows {
            let cells = row.spreads().chain(row.ratios().take(self.ratios.len()));
            text += &line(
                &row.name,
                cells.map(|cell| cell.map_or("-".into(), |cell| cell.to_string())).collect(),
            );
        }
        if self.rows.iter().flat_map(|row| &row.rounds).any(|rounds| rounds.len() > 1) {
            text += "\nEach figure is the median of its rounds, with the least and the most in brackets.";
        }
        self.notes().iter().fold(text, |text, note| format!("{text}\n{note}"))
    }

    pub fn json(&self) -> Value {
        let row = |row: &Row| {
            let (figures, ratios): (Vec<_>, Vec<_>) = (row.spreads().collect(), row.ratios().collect());
            json!({ "name": row.name, "rounds": row.rounds, "figures": figures, "ratios": ratios })
        };
        let rows: Vec<_> = self.rows.iter().map(row).collect();
        json!({ "title": self.title, "columns": self.columns, "ratios": self.ratios, "rows": rows, "notes": self.notes() })
    }
}

impl Row {
    fn spreads(&self) -> impl Iterator<Item = Option<Spread>> {
        self.rounds.iter().map(|values| Spread::of(values.clone()))
    }

    /// The ratio of the medians, between the least and the most of rounds that ran side by side.
    fn ratios(&self) -> impl Iterator<Item = Option<Spread>> {
        self.rounds[1..].iter().map(|other| {
            let (above, below) = match self.better {
                Better::Higher => (&self.rounds[0], other),
                Better::Lower => (other, &self.rounds[0]),
                Better::Neither => return None,
            };
            let median = Spread::of(above.clone())?.median / Spread::of(below.clone())?.median;
            Some(Spread { median, ..Spread::of(above.iter().zip(below).map(|(a, b)| a / b).collect())? })
        })
    }
}

impl Spread {
    fn of(mut values: Vec<f64>) -> Option<Spread> {
        values.sort_by(f64::total_cmp);
        let (least, most, count) = (*values.first()?, *values.last()?, values.len());
        Some(Spread { median: values[(count - 1) / 2].midpoint(values[count / 2]), least, most })
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = [self.median, self.least, self.most].map(figure);
        if least == most { f.write_str(&median) } else { write!(f, "{median} ({least} to {most})") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_above_one_favours_the_first_column() {
        let mut table = Table::new("Title".into(), &["ours", "theirs"], &["Times better"]);
        for (ours, theirs) in [(60.0, 10.0), (80.0, 40.0), (900.0, 20.0)] {
            table.record("rate", Better::Higher, 0, ours);
            table.record("rate", Better::Higher, 1, theirs);
        }
        table.record("cost", Better::Lower, 0, 2.0);
        table.record("cost", Better::Lower, 1, 3.0);
        table.record("ours alone", Better::Lower, 0, 7.0);

        let markdown = table.markdown();
        assert_eq!(
            markdown.lines().skip(2).take(5).collect::<Vec<_>>(),
            [
                "| Figure | ours | theirs | Times better |",
                "| --- | ---: | ---: | ---: |",
                "| rate | 80 (60 to 900) | 20 (10 to 40) | 4 (2 to 45) |",
                "| cost | 2 | 3 | 1.50 |",
                "| ours alone | 7 | - | - |",
            ]
        );
        assert_eq!(
            table.json()["rows"][0]["ratios"][0],
            json!({ "median": 4.0, "least": 2.0, "most": 45.0 })
        );
    }

    #[test]
    fn a_late_column_and_a_quotient_line_up_with_the_rest() {
        let mut table = Table::new("Title".into(), &["ours"], &[]);
        table.record("few", Better::Higher, 0, 8.0);
        table.add_column("floor", "Of the floor");
        table.record("few", Better::Higher, 1, 10.0);
        table.record("many", Better::Higher, 0, 6.0);
        table.divide("many over few", "many", "few");
        let markdown = table.markdown();
        assert!(markdown.contains("| few | 8 | 10 | 0.800 |\n"), "{markdown}");
        assert!(markdown.contains("| many over few | 0.750 | - | - |\n"), "{markdown}");
    }

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(Spread::of(vec![9.0, 1.0, 2.0, 4.0]).unwrap().median, 3.0);
    }
}
