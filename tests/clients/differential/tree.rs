//! Any decoded message as a tree of text, so that one comparison serves every API.

use std::fmt::{self, Debug, Display};

/// A line of a value's pretty `Debug` output, with the lines nested in it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tree {
    /// Empty for an array's element.
    pub field: String,
    /// A plain value, or the bracket that opens `children`.
    pub value: String,
    pub children: Vec<Tree>,
}

impl Tree {
    pub fn of(value: &impl Debug) -> Self {
        let text = format!("{value:#?}");
        Self::parse(&mut text.lines().map(|line| line.trim().trim_end_matches(','))).unwrap()
    }

    /// `None` at a closing bracket.
    fn parse<'a>(lines: &mut impl Iterator<Item = &'a str>) -> Option<Self> {
        let line = lines.next().filter(|line| !["}", "]", ")"].contains(line))?;
        let is_field = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let (field, value) = line.split_once(": ").filter(|(name, _)| is_field(name)).unwrap_or(("", line));
        let Some(bracket) = value.chars().last().filter(|last| "{[(".contains(*last)) else {
            let value = if value == "[]" { "[" } else { value };
            return Some(Self { field: field.into(), value: value.into(), children: Vec::new() });
        };
        let mut children: Vec<_> = std::iter::from_fn(|| Self::parse(lines)).collect();
        children.retain(|child| (&*child.field, &*child.value) != ("unknown_tagged_fields", "{}"));
        // `Some(x)` and `TopicName(x)` say no more than `x`.
        let tree = match (bracket, children.len()) {
            ('(', 1) => children.remove(0),
            _ => Self { field: String::new(), value: bracket.into(), children },
        };
        Some(Self { field: field.into(), ..tree })
    }

    pub fn child(&self, field: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.field == field)
    }

    /// Visits every node, children first.
    pub fn edit(&mut self, visit: &mut impl FnMut(&mut Self)) {
        self.children.iter_mut().for_each(|child| child.edit(visit));
        visit(self);
    }

    /// The path to the first place where the trees differ, and what each has there.
    pub fn difference(&self, other: &Self) -> Option<String> {
        if self.value != other.value || self.children.len() != other.children.len() {
            let only_in = |a: &Self, b: &Self| {
                let children =
                    a.children.iter().filter(|child| !b.children.contains(child)).cloned().collect();
                format!(
                    "{:.300}",
                    Self { field: String::new(), value: a.value.clone(), children }.to_string()
                )
            };
            return Some(format!(
                "{} is {} in Kafka, {} in shardlog",
                self.field,
                only_in(self, other),
                only_in(other, self)
            ));
        }
        let below = self.children.iter().zip(&other.children).find_map(|(a, b)| a.difference(b))?;
        Some(if self.field.is_empty() { below } else { format!("{}.{below}", self.field) })
    }
}

impl Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.field.is_empty() { "" } else { ":" };
        let children: Vec<_> = self.children.iter().map(Self::to_string).collect();
        let close =
            ["{}", "[]", "()"].iter().find(|pair| pair[..1] == self.value).map_or("", |pair| &pair[1..]);
        write!(f, "{}{colon}{}{}{close}", self.field, self.value, children.join(" "))
    }
}

#[test]
fn a_difference_is_named_by_its_path() {
    use shardlog_harness::{Batch, Record};
    let tree = |value| Tree::of(&Batch::new([Record::new("same: {").at(1), Record::new(value).at(1)]));
    assert_eq!(tree("a").difference(&tree("a")), None);
    assert_eq!(
        tree("a").difference(&tree("b")).unwrap(),
        r#"records.value is b"a" in Kafka, b"b" in shardlog"#
    );
}
