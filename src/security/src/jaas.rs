//! The syntax of `sasl.jaas.config`: `Module required name="value" ...;`.
//!
//! The text holds passwords, and a misplaced quote turns any part of it into one. So errors give
//! positions, never words.

use std::iter::Peekable;
use std::str::CharIndices;

use crate::settings::Settings;
use crate::{Mechanism, Properties, Result, error};

pub(crate) const KEY: &str = "sasl.jaas.config";

/// The options of the mechanism's login module, if the settings have one.
pub(crate) fn options(settings: Settings<'_>, mechanism: Mechanism) -> Result<Option<Properties>> {
    let Some(text) = settings.get(KEY) else { return Ok(None) };
    let (key, wanted) = (settings.name(KEY), mechanism.login_module());
    let (module, options) = parse(text).map_err(|Mistake(at, what)| {
        let at = text[..at].chars().count() + 1;
        error!("{key}: {what} at character {at}; write it as: {wanted} required name=\"value\" ...;")
    })?;
    // Kafka's PLAIN and SCRAM modules do the same for a client, and are often swapped.
    let takes_password = |mechanism| mechanism != Mechanism::OAuthBearer;
    match Mechanism::ALL.into_iter().find(|known| known.login_module() == module) {
        Some(named) if takes_password(named) == takes_password(mechanism) => Ok(Some(options)),
        _ => Err(error!("{key} names a login module that cannot be honoured for {mechanism}; use {wanted}")),
    }
}

#[derive(Debug, PartialEq)]
struct Mistake(usize, &'static str);

enum Token {
    Word(String),
    Equals,
    Semicolon,
    End,
}

fn parse(text: &str) -> Result<(String, Properties), Mistake> {
    let mut tokens = Tokens { text, chars: text.char_indices().peekable() };
    let module = tokens.word("the login module's name is missing")?;
    match tokens.next()? {
        (_, Token::Word(flag))
            if ["required", "requisite", "sufficient", "optional"].contains(&&*flag.to_lowercase()) => {}
        (at, _) => return Err(Mistake(at, "the word `required` is missing")),
    }
    let mut options = Properties::new();
    loop {
        let name = match tokens.next()? {
            (_, Token::Word(name)) => name,
            (_, Token::Semicolon) => break,
            (at, Token::End) => return Err(Mistake(at, "the closing semicolon is missing")),
            (at, Token::Equals) => return Err(Mistake(at, "an option's name is missing")),
        };
        match tokens.next()? {
            (_, Token::Equals) => options.insert(name, tokens.word("an option's value is missing")?),
            (at, _) => return Err(Mistake(at, "an option's `=` is missing")),
        };
    }
    match tokens.next()? {
        (_, Token::End) => Ok((module, options)),
        (at, _) => Err(Mistake(at, "only one login module is allowed, but more follows")),
    }
}

struct Tokens<'a> {
    text: &'a str,
    chars: Peekable<CharIndices<'a>>,
}

impl Tokens<'_> {
    fn word(&mut self, missing: &'static str) -> Result<String, Mistake> {
        match self.next()? {
            (_, Token::Word(word)) => Ok(word),
            (at, _) => Err(Mistake(at, missing)),
        }
    }

    fn next(&mut self) -> Result<(usize, Token), Mistake> {
        while let Some((at, first)) = self.chars.next() {
            let rest = &self.text[at..];
            match first {
                _ if first.is_whitespace() => {}
                '/' if rest.starts_with("//") => self.skip_to(rest.find('\n').map(|end| at + end)),
                '/' if rest.starts_with("/*") => self.skip_to(rest[2..].find("*/").map(|end| at + end + 4)),
                '=' => return Ok((at, Token::Equals)),
                ';' => return Ok((at, Token::Semicolon)),
                '"' | '\'' => {
                    let word = self.quoted(first).ok_or(Mistake(at, "a quote is never closed"))?;
                    return Ok((at, Token::Word(word)));
                }
                _ => {
                    let mut word = String::from(first);
                    let is_part = |&(_, c): &(usize, char)| !c.is_whitespace() && !"=;\"'".contains(c);
                    while let Some((_, c)) = self.chars.next_if(is_part) {
                        word.push(c);
                    }
                    return Ok((at, Token::Word(word)));
                }
            }
        }
        Ok((self.text.len(), Token::End))
    }

    fn skip_to(&mut self, end: Option<usize>) {
        while self.chars.next_if(|&(at, _)| end.is_none_or(|end| at < end)).is_some() {}
    }

    /// The escapes are those of Java's `StreamTokenizer`, with which Kafka reads the text.
    fn quoted(&mut self, quote: char) -> Option<String> {
        let mut word = String::new();
        loop {
            word.push(match self.chars.next()?.1 {
                c if c == quote => return Some(word),
                '\\' => match self.chars.next()?.1 {
                    'a' => '\x07',
                    'b' => '\x08',
                    'f' => '\x0c',
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'v' => '\x0b',
                    first @ '0'..='7' => self.octal(first),
                    other => other,
                },
                c => c,
            });
        }
    }

    fn octal(&mut self, first: char) -> char {
        let mut value = first as u8 - b'0';
        for _ in 0..if first <= '3' { 2 } else { 1 } {
            let Some((_, digit)) = self.chars.next_if(|(_, c)| c.is_digit(8)) else { break };
            value = value * 8 + (digit as u8 - b'0');
        }
        value.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_escapes_and_comments_are_javas() {
        let text =
            "a.B Required /* x=\"y\" */ one=\"a \\\"b\\\";\" two='c\\\\\\101\\t' // z\n three = bare-1 ;";
        let (module, options) = parse(text).unwrap();
        assert_eq!(module, "a.B");
        let options: Vec<_> = options.iter().map(|(k, v)| (k.as_str(), v.as_str())).collect();
        assert_eq!(options, [("one", "a \"b\";"), ("three", "bare-1"), ("two", "c\\A\t")]);
    }

    #[test]
    fn a_mistake_is_placed_but_not_quoted() {
        let module = Mechanism::Plain.login_module();
        for (text, told) in [
            (format!("{module} required password=\"hunter2\""), "semicolon"),
            (format!("{module} required password=\"hunter2;"), "never closed"),
            (format!("{module} required password=a hunter2;"), "`=` is missing"),
            (format!("{module} password=\"hunter2\";"), "`required` is missing"),
            (format!("{module} required; hunter2 required;"), "only one"),
            ("hunter2 required;".to_owned(), "login module that cannot be honoured"),
        ] {
            let properties = Properties::from([(format!("plain.{KEY}"), text)]);
            let settings = Settings::new(&properties).of(Mechanism::Plain);
            let error = options(settings, Mechanism::Plain).unwrap_err().0;
            assert!(error.starts_with("plain.sasl.jaas.config") && error.contains(told), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
