//! `ssl.principal.mapping.rules`: from a certificate's subject to a user's name.

use regex_lite::{Captures, Regex};

use crate::{Result, error, quoted};

pub(super) struct Rules(Vec<Rule>);

enum Rule {
    Default,
    Replace { pattern: Regex, replacement: String, recase: fn(&str) -> String },
}

impl Rules {
    pub const KEY: &str = "ssl.principal.mapping.rules";

    pub fn parse(text: &str) -> Result<Self> {
        let (mut rules, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let malformed = || {
                error!(
                    "{} cannot be read from {} on; write DEFAULT or RULE:pattern/replacement/[L|U], with \
                     commas between them",
                    Self::KEY,
                    quoted(rest)
                )
            };
            let after = if let Some(after) = rest.strip_prefix("DEFAULT") {
                rules.push(Rule::Default);
                after
            } else {
                let (pattern, after) = rest.strip_prefix("RULE:").and_then(to_slash).ok_or_else(malformed)?;
                let (replacement, after) = to_slash(after).ok_or_else(malformed)?;
                let (recase, after): (fn(&str) -> String, _) = match after.split_at_checked(1) {
                    Some(("L", after)) => (str::to_lowercase, after),
                    Some(("U", after)) => (str::to_uppercase, after),
                    _ => (str::to_owned, after),
                };
                let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
                let pattern = whole.map_err(|cause| {
                    error!(
                        "{}: the pattern {} cannot be used: {cause}; rewrite it",
                        Self::KEY,
                        quoted(pattern)
                    )
                })?;
                rules.push(Rule::Replace { pattern, replacement: replacement.to_owned(), recase });
                after
            };
            rest = match after.trim_start() {
                "" => "",
                more => more.strip_prefix(',').ok_or_else(malformed)?.trim_start(),
            };
        }
        Ok(Self(rules))
    }

    /// The first rule that matches the whole subject decides.
    pub fn apply(&self, subject: &str) -> Result<String> {
        let name = self.0.iter().find_map(|rule| match rule {
            Rule::Default => Some(subject.to_owned()),
            Rule::Replace { pattern, replacement, recase } => {
                pattern.captures(subject).map(|groups| recase(&expand(replacement, &groups)))
            }
        });
        name.filter(|name| !name.is_empty()).ok_or_else(|| {
            error!("{} gives no name for the subject {}; add a rule for it", Self::KEY, quoted(subject))
        })
    }
}

/// Splits at the first slash that has no backslash before it.
fn to_slash(text: &str) -> Option<(&str, &str)> {
    let mut chars = text.char_indices();
    loop {
        match chars.next()? {
            (at, '/') => return Some((&text[..at], &text[at + 1..])),
            (_, '\\') => _ = chars.next(),
            _ => {}
        }
    }
}

/// Java's replacement syntax: `$1x` is group 1 and an x, and a backslash makes what follows literal.
fn expand(replacement: &str, groups: &Captures<'_>) -> String {
    let (mut name, mut rest) = (String::new(), replacement);
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        if c == '$'
            && let Some((group, after)) = reference(rest, groups)
        {
            name.push_str(group);
            rest = after;
        } else if c == '\\'
            && let Some(literal) = rest.chars().next()
        {
            name.push(literal);
            rest = &rest[literal.len_utf8()..];
        } else {
            name.push(c);
        }
    }
    name
}

/// The group that the text after a `$` names, by the most digits that name one, and the text after that.
fn reference<'h, 't>(text: &'t str, groups: &Captures<'h>) -> Option<(&'h str, &'t str)> {
    let (group, after) = match text.strip_prefix('{').and_then(|text| text.split_once('}')) {
        Some((name, after)) => (groups.name(name), after),
        None => (1..=text.bytes().take_while(u8::is_ascii_digit).count()).rev().find_map(|digits| {
            let number = text[..digits].parse().ok().filter(|&number| number < groups.len())?;
            Some((groups.get(number), &text[digits..]))
        })?,
    };
    Some((group.map_or("", |group| group.as_str()), after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_names_the_user() {
        let rules = Rules::parse(
            "RULE:^CN=(.*?),OU=Services.*$/$1/L, RULE:CN=([^,]*),OU=(\\w+),O=a\\/b/$1x@$2\\/$3/U,\n\
             RULE:^UID=(?<id>\\d+)$/${id}$10/,DEFAULT",
        )
        .unwrap();
        for (subject, name) in [
            ("CN=Duke,OU=Services,O=Org", "duke"),
            ("CN=ann,OU=ops,O=a/b", "ANNX@OPS/$3"),
            ("UID=7", "770"),
            ("CN=ann,OU=ops,O=a/b,C=X", "CN=ann,OU=ops,O=a/b,C=X"),
        ] {
            assert_eq!(rules.apply(subject).unwrap(), name);
        }
    }

    #[test]
    fn a_subject_without_a_rule_is_refused() {
        let error = Rules::parse("RULE:^CN=(.*)$/$1/").unwrap().apply("O=x").unwrap_err();
        assert!(error.0.contains("gives no name for the subject \"O=x\""), "{error}");
    }

    #[test]
    fn malformed_rules_are_refused() {
        for text in
            ["default", "DEFAULT/L", "RULE:a/b", "RULE:a/b/X", "RULE:(/b/", "RULE:a)(b/c/", "RULE:(?=a)/b/"]
        {
            assert!(Rules::parse(text).is_err_and(|error| error.0.starts_with(Rules::KEY)), "{text}");
        }
    }
}
