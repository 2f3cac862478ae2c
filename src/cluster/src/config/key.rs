//! One setting's definition, and the parsing and checking of its values.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

/// The default of a limit that is off.
pub(super) const NEVER: &str = "9223372036854775807";
/// The documentation of a key that shardlog knows and ignores.
pub(super) const NO_EFFECT: &str = "Accepted for compatibility with Kafka. It has no effect.";

/// A setting that was refused. The text is worded as Kafka's is, since tools show it to people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidConfig(pub String);

/// The type of a setting. The numbers are those of DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    /// Its value is never shown.
    Password = 9,
}

/// Which values of its type a setting accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Any,
    AtLeast(i64),
    /// Both ends are allowed.
    Between(i64, i64),
    /// For a list, this holds of each item.
    OneOf(&'static [&'static str]),
    /// 1 to 9, or -1 for the codec's default.
    GzipLevel,
    /// `partition:broker` pairs, or `*`.
    Replicas,
    /// Brokers' ids, each spelt the one way, so that subtracting one from a list finds it.
    Brokers,
    /// `address:count` pairs.
    AddressLimits,
}

/// The definition of a setting.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub rule: Rule,
    pub doc: &'static str,
}

/// A parsed value. It is displayed in the normal form that DescribeConfigs returns.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Boolean(bool),
    Integer(i64),
    Double(f64),
    String(String),
    List(Vec<String>),
}

/// The items of a comma-separated list.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let text = text.trim();
    text.split(',').map(str::trim).filter(move |_| !text.is_empty())
}

/// Parses a value with the rule [`Rule::AddressLimits`].
pub fn address_limits(text: &str) -> Option<BTreeMap<IpAddr, usize>> {
    let limit = |item: &str| {
        let (address, count) = item.rsplit_once(':')?;
        Some((address.trim_matches(['[', ']']).parse().ok()?, count.trim().parse().ok()?))
    };
    split_list(text).map(limit).collect()
}

impl Key {
    /// A key that takes any value of its type.
    pub const fn new(name: &'static str, kind: Kind, default: &'static str, doc: &'static str) -> Key {
        Key { name, kind, default: Some(default), rule: Rule::Any, doc }
    }

    /// A key with no default.
    pub const fn optional(name: &'static str, kind: Kind, doc: &'static str) -> Key {
        Key { name, kind, default: None, rule: Rule::Any, doc }
    }

    pub const fn rule(self, rule: Rule) -> Key {
        Key { rule, ..self }
    }

    pub const fn at_least(self, least: i64) -> Key {
        self.rule(Rule::AtLeast(least))
    }

    /// Whether the key changes anything in shardlog.
    pub fn has_effect(&self) -> bool {
        self.doc != NO_EFFECT
    }

    /// Parses `text` and checks it against the rule.
    pub fn parse(&self, text: &str) -> Result<Value, InvalidConfig> {
        let value = self.kind.parse(text.trim()).map_err(|why| self.invalid(text, why))?;
        self.rule.check(&value).map_err(|why| self.invalid(&value.to_string(), &why))?;
        Ok(value)
    }

    /// The error for a value that this key cannot take.
    pub fn invalid(&self, text: &str, why: &str) -> InvalidConfig {
        InvalidConfig(format!("Invalid value {text} for configuration {}: {why}", self.name))
    }
}

impl Kind {
    fn parse(self, text: &str) -> Result<Value, &'static str> {
        let integer = |parsed: Result<i64, _>, why| parsed.map(Value::Integer).map_err(|_| why);
        match self {
            Kind::Boolean if text.eq_ignore_ascii_case("true") => Ok(Value::Boolean(true)),
            Kind::Boolean if text.eq_ignore_ascii_case("false") => Ok(Value::Boolean(false)),
            Kind::Boolean => Err("Expected value to be either true or false"),
            Kind::String | Kind::Password => Ok(Value::String(text.to_owned())),
            Kind::Short => integer(text.parse::<i16>().map(i64::from), "Not a number of type SHORT"),
            Kind::Int => integer(text.parse::<i32>().map(i64::from), "Not a number of type INT"),
            Kind::Long => integer(text.parse::<i64>(), "Not a number of type LONG"),
            Kind::Double => match text.parse::<f64>() {
                Ok(number) if number.is_finite() => Ok(Value::Double(number)),
                _ => Err("Not a number of type DOUBLE"),
            },
            Kind::List => {
                let items: indexmap::IndexSet<&str> = split_list(text).collect();
                Ok(Value::List(items.into_iter().map(str::to_owned).collect()))
            }
        }
    }
}

impl Rule {
    fn check(self, value: &Value) -> Result<(), String> {
        let is_below = |bound: i64| match *value {
            Value::Double(number) => number < bound as f64,
            _ => value.integer().is_some_and(|number| number < bound),
        };
        let is_above = |bound: i64| match *value {
            Value::Double(number) => number > bound as f64,
            _ => value.integer().is_some_and(|number| number > bound),
        };
        match self {
            Rule::AtLeast(least) | Rule::Between(least, _) if is_below(least) => {
                Err(format!("Value must be at least {least}"))
            }
            Rule::Between(_, most) if is_above(most) => Err(format!("Value must be no more than {most}")),
            Rule::OneOf(choices) if !value.items().iter().all(|item| choices.contains(&item.as_str())) => {
                Err(format!("String must be one of: {}", choices.join(", ")))
            }
            Rule::GzipLevel if !matches!(value.integer(), Some(-1 | 1..=9)) => {
                Err("Value must be between 1 and 9 or equal to -1".to_owned())
            }
            Rule::Replicas if !is_replica_list(value.items()) => Err("Value must be the literal '*' or a \
                list of replicas in the format [partitionId]:[brokerId],[partitionId]:[brokerId],..."
                .to_owned()),
            Rule::Brokers if !value.items().iter().all(|item| is_broker_id(item)) => {
                Err("Value must be a list of broker ids, such as 2,3".to_owned())
            }
            Rule::AddressLimits if address_limits(&value.to_string()).is_none() => {
                Err("Value must be a list of IP addresses with counts, such as 10.0.0.1:500".to_owned())
            }
            _ => Ok(()),
        }
    }
}

fn is_broker_id(text: &str) -> bool {
    text.parse::<i32>().is_ok_and(|id| id >= 0 && id.to_string() == text)
}

fn is_replica_list(items: &[String]) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_pair = |item: &str| item.split_once(':').is_some_and(|(a, b)| is_number(a) && is_number(b));
    items == ["*"] || items.iter().all(|item| item.is_empty() || is_pair(item))
}

impl Value {
    pub fn integer(&self) -> Option<i64> {
        match *self {
            Value::Integer(number) => Some(number),
            _ => None,
        }
    }

    pub fn is_true(&self) -> bool {
        *self == Value::Boolean(true)
    }

    /// The items of a list; a string counts as one item.
    pub fn items(&self) -> &[String] {
        match self {
            Value::String(text) => std::slice::from_ref(text),
            Value::List(items) => items,
            _ => &[],
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Boolean(flag) => flag.fmt(f),
            Value::Integer(number) => number.fmt(f),
            // Java's `Double.toString`: plain in this range, otherwise scientific, always with a point.
            Value::Double(number) if *number == 0.0 || (1e-3..1e7).contains(&number.abs()) => {
                write!(f, "{number:?}")
            }
            Value::Double(number) => {
                let text = format!("{number:E}");
                f.write_str(&if text.contains('.') { text } else { text.replace('E', ".0E") })
            }
            Value::String(text) => f.write_str(text),
            Value::List(items) => f.write_str(&items.join(",")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(kind: Kind, rule: Rule, text: &str) -> Result<String, String> {
        let key = Key::optional("k", kind, "").rule(rule);
        key.parse(text).map(|value| value.to_string()).map_err(|error| error.0)
    }

    #[test]
    fn values_are_shown_in_kafkas_normal_form() {
        for (kind, text, normal) in [
            (Kind::Boolean, " TRUE ", "true"),
            (Kind::Long, "+007", "7"),
            (Kind::Double, "1", "1.0"),
            (Kind::Double, ".001", "0.001"),
            (Kind::Double, "0.0001", "1.0E-4"),
            (Kind::Double, "1.7976931348623157E308", "1.7976931348623157E308"),
            (Kind::List, "b , a,b", "b,a"),
            (Kind::List, " ", ""),
        ] {
            assert_eq!(parse(kind, Rule::Any, text).as_deref(), Ok(normal));
        }
    }

    #[test]
    fn a_refusal_names_the_value_the_key_and_the_reason() {
        for (kind, rule, text, why) in [
            (Kind::Long, Rule::Any, "soon", "Not a number of type LONG"),
            (Kind::Int, Rule::Any, "2147483648", "Not a number of type INT"),
            (Kind::Double, Rule::Any, "NaN", "Not a number of type DOUBLE"),
            (Kind::Boolean, Rule::Any, "yes", "Expected value to be either true or false"),
            (Kind::Long, Rule::AtLeast(-1), "-2", "Value must be at least -1"),
            (Kind::Double, Rule::Between(0, 1), "1.5", "Value must be no more than 1"),
            (Kind::List, Rule::OneOf(&["a", "b"]), "c", "String must be one of: a, b"),
            (Kind::Int, Rule::GzipLevel, "0", "Value must be between 1 and 9 or equal to -1"),
        ] {
            assert_eq!(
                parse(kind, rule, text),
                Err(format!("Invalid value {text} for configuration k: {why}"))
            );
        }
    }

    #[test]
    fn throttled_replicas_are_pairs_or_a_lone_star() {
        let accepted =
            ["", "*", "0:1, 2:3", "*,0:1", "0", "a:1"].map(|t| parse(Kind::List, Rule::Replicas, t).is_ok());
        assert_eq!(accepted, [true, true, true, false, false, false]);
    }
}
