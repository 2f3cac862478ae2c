//! Reads Java properties, as `java.util.Properties` does, but for what people never mean: a byte-order mark
//! and spaces after a value are dropped, and text is UTF-8 wherever it can be.

use shardlog_cluster::Settings;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: \\u must be followed by four hex digits; write a plain backslash as \\\\")]
pub struct BadEscape {
    line: usize,
}

/// The keys and values of a properties file. The last value of a repeated key wins.
pub fn parse(bytes: &[u8]) -> Result<Settings, BadEscape> {
    let text = decode(bytes).replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']).map(str::trim_start));
    let mut settings = Settings::new();
    while let Some((line, first)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut entry = first.trim_end().to_owned();
        // An odd number of backslashes at the end continues the entry on the next line.
        while entry.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
            entry.pop();
            let Some((_, next)) = lines.next() else { break };
            entry.push_str(next.trim_end());
        }
        let (key, value) = split_entry(&entry);
        let (key, value) = unescape(key).zip(unescape(value.trim_end())).ok_or(BadEscape { line })?;
        settings.insert(key, value);
    }
    Ok(settings)
}

fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => match std::str::from_utf8(rest) {
            Ok(text) => text.to_owned(),
            // ISO 8859-1, which is what Java reads.
            Err(_) => rest.iter().map(|&byte| char::from(byte)).collect(),
        },
    }
}

/// The key ends at the first `=`, `:` or space that is not escaped.
fn split_entry(entry: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = entry.find(|c: char| {
        let ends = !escaped && (c == '=' || c == ':' || c.is_whitespace());
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = entry.split_at(end.unwrap_or(entry.len()));
    let rest = rest.trim_start();
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start())
}

fn unescape(text: &str) -> Option<String> {
    // In UTF-16, since two `\u` escapes may make one character.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let plain = match (c == '\\').then(|| chars.next()) {
            None => c,
            Some(None) => break,
            Some(Some('t')) => '\t',
            Some(Some('n')) => '\n',
            Some(Some('r')) => '\r',
            Some(Some('f')) => '\x0c',
            Some(Some('u')) => {
                let unit = (0..4).try_fold(0, |unit, _| Some(unit * 16 + chars.next()?.to_digit(16)?))?;
                units.push(unit as u16);
                continue;
            }
            Some(Some(other)) => other,
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "node.id=7\nlisteners=A://h:1,B://h:2\nlog.dirs=/données\n";

    #[test]
    fn untidy_files_read_like_a_clean_one() {
        let utf16 =
            |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{CLEAN}").encode_utf16().flat_map(unit).collect();
        let variants: [Vec<u8>; 11] = [
            format!("\u{feff}{CLEAN}").into(),
            CLEAN.replace('\n', "\r\n").into(),
            CLEAN.replace('\n', "\r").into(),
            CLEAN.replace('=', " : ").into(),
            CLEAN.replace('=', "\t").into(),
            CLEAN.replace('\n', " \t\n\n  # a comment \\\n ! another\n  ").into(),
            CLEAN.replace(',', ",\\ \r\n    ").replace("://", "\\://").into(),
            format!("node.id=1\n{}", CLEAN.replace('é', "\\u00e9").trim_end()).into(),
            CLEAN.chars().map(|c| c as u8).collect(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        let clean = [("node.id", "7"), ("listeners", "A://h:1,B://h:2"), ("log.dirs", "/données")];
        for variant in variants {
            let want = clean.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
            assert_eq!(parse(&variant), Ok(want), "{:?}", String::from_utf8_lossy(&variant));
        }
    }

    #[test]
    fn escapes_are_javas() {
        let settings = parse(br"a\=b\ c = = \t\\\ud83d\ude00#x").unwrap();
        assert_eq!(settings["a=b c"], "= \t\\😀#x");
        assert_eq!(parse(b"bare\nlast=x\\").unwrap().into_values().collect::<Vec<_>>(), ["", "x"]);
    }

    #[test]
    fn a_bad_escape_is_reported_with_its_line() {
        assert_eq!(parse(b"a=1\r\n\r\nlog.dirs=C:\\users"), Err(BadEscape { line: 3 }));
    }
}
