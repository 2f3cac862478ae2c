//! Tables and JSON. Whatever bytes a name or a record holds, it fills one cell of one line.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// Prints rows, which are JSON objects: whole, or these columns of them.
    pub fn list(self, columns: &[&str], rows: &[Value]) -> io::Result<()> {
        self.print(&json!(rows), |out| Table::new(columns).write(out, rows))
    }

    /// Prints what a command did: as a sentence, or as JSON.
    pub fn done(self, sentence: impl Display, facts: &Value) -> io::Result<()> {
        self.print(facts, |out| writeln!(out, "{}", printable(sentence.to_string().as_bytes())))
    }

    pub fn print(self, facts: &Value, text: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<()> {
        let mut out = Vec::new();
        if self.json {
            writeln!(out, "{facts:#}")?;
        } else {
            text(&mut out)?;
        }
        io::stdout().write_all(&out)
    }
}

/// Aligned columns, named by the rows' keys. A long table can be written in parts.
pub struct Table<'a> {
    columns: &'a [&'a str],
    /// Empty until the heading has been written.
    widths: Vec<usize>,
}

/// One long cell pushes the rest of its own line aside, not that of every line.
const MAX_COLUMN_WIDTH: usize = 80;

impl<'a> Table<'a> {
    pub fn new(columns: &'a [&'a str]) -> Self {
        Self { columns, widths: Vec::new() }
    }

    pub fn write(&mut self, out: &mut impl Write, rows: &[Value]) -> io::Result<()> {
        let heading = self.columns.iter().map(|name| name.to_uppercase().replace('_', "-")).collect();
        let mut lines: Vec<Vec<String>> = Vec::from_iter(self.widths.is_empty().then_some(heading));
        lines.extend(rows.iter().map(|row| self.columns.iter().map(|&name| cell(&row[name])).collect()));
        self.widths.resize(self.columns.len(), 0);
        for (column, width) in self.widths.iter_mut().enumerate() {
            *width =
                lines.iter().map(|line| line[column].width().min(MAX_COLUMN_WIDTH)).fold(*width, usize::max);
        }
        for line in lines {
            let padded = line
                .iter()
                .zip(&self.widths)
                .map(|(cell, width)| format!("{cell}{}", " ".repeat(width.saturating_sub(cell.width()) + 2)));
            writeln!(out, "{}", padded.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}

/// Writes a `name: value` line for each of these keys.
pub fn write_fields(out: &mut impl Write, keys: &[&str], facts: &Value) -> io::Result<()> {
    let width = keys.iter().map(|key| key.len() + 1).max().unwrap_or(0);
    keys.iter().try_for_each(|&key| writeln!(out, "{:width$}  {}", format!("{key}:"), cell(&facts[key])))
}

fn cell(value: &Value) -> String {
    let list = |items: Vec<String>| if items.is_empty() { "-".to_owned() } else { items.join(",") };
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) if text.is_empty() => "\"\"".to_owned(),
        Value::String(text) => printable(text.as_bytes()).into_owned(),
        Value::Array(items) => list(items.iter().map(cell).collect()),
        Value::Object(fields) => list(
            fields
                .iter()
                .map(|(key, value)| format!("{}={}", printable(key.as_bytes()), cell(value)))
                .collect(),
        ),
        other => other.to_string(),
    }
}

/// Text for a terminal: bytes that are not UTF-8, and characters that move the cursor, reorder the
/// line or hide, become escapes.
pub fn printable(bytes: &[u8]) -> Cow<'_, str> {
    let unsafe_char = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}')
    };
    if let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.contains(unsafe_char)) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\t' | '\n' | '\r' => text.extend(c.escape_default()),
                c if c.is_ascii_control() => _ = write!(text, "\\x{:02x}", c as u8),
                c if unsafe_char(c) => text.extend(c.escape_unicode()),
                c => text.push(c),
            }
        }
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text.into()
}

/// Nothing, if it is no list.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_default()
}

pub fn percent(share: &Value) -> String {
    format!("{:.0}%", number(share) * 100.0)
}

pub fn megabytes(bytes: &Value) -> String {
    format!("{:.1}", number(bytes) / 1e6)
}

/// A key or value in JSON: null, a string, or `{"base64": ...}` if it is not UTF-8.
pub fn json_bytes(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => json!({"base64": BASE64_STANDARD.encode(bytes)}),
    })
}

/// Headers in JSON: a list, since names may repeat.
pub fn json_headers<'a>(headers: impl Iterator<Item = shardlog_client::Header<'a>>) -> Value {
    headers.map(|(key, value)| json!({"key": json_bytes(Some(key)), "value": json_bytes(value)})).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_printable_can_move_the_cursor() {
        assert_eq!(printable("plain é 日本".as_bytes()), "plain é 日本");
        assert_eq!(printable(b"a\n\t\x1b[2J\xff\0"), r"a\n\t\x1b[2J\xff\x00");
        assert_eq!(printable("\u{9b}\u{202e}".as_bytes()), r"\u{9b}\u{202e}");
    }

    #[test]
    fn columns_line_up_by_display_width() {
        let rows = [json!({"name": "日本語", "in_sync": [1, 2]}), json!({"name": "a\nb", "in_sync": null})];
        let mut out = Vec::new();
        Table::new(&["name", "in_sync"]).write(&mut out, &rows).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "NAME    IN-SYNC\n日本語  1,2\na\\nb    -\n");
    }
}
