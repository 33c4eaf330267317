//! Label selectors, as written in manifests and in queries.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use drupe_macros::schema;
use drupe_wire::{Labels, names};
use serde::{Deserialize, Serialize};

use crate::problem::quote;
use crate::schema::string_enums;

/// Chooses objects by their labels. Every part must match, so an empty selector matches everything.
#[schema(atomic, hash_order = "matchLabels matchExpressions")]
#[derive(Eq, Hash)]
pub struct LabelSelector {
    /// Labels that must have exactly these values.
    #[field(proto = 1)]
    pub match_labels: Labels,
    /// Further tests that the labels must pass.
    #[field(proto = 2)]
    pub match_expressions: Vec<Requirement>,
}

/// A test of one label.
#[schema(hash_order = "key operator values")]
#[derive(Eq, Hash)]
pub struct Requirement {
    /// The label's key.
    #[field(proto = 1)]
    pub key: String,
    /// How the label is compared with the values.
    #[field(proto = 2)]
    pub operator: Option<Operator>,
    /// The values to compare with. It must be empty for `Exists` and `DoesNotExist`.
    #[field(proto = 3)]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    /// `Like` and `NotLike` are Drupe extensions. They work like `In` and `NotIn`, but with
    /// patterns in which `*` matches any text and `?` any one character.
    Like,
    NotLike,
}

string_enums!(Operator);

impl Requirement {
    pub fn new<T: Into<String>>(
        key: &str,
        operator: Operator,
        values: impl IntoIterator<Item = T>,
    ) -> Self {
        let values = values.into_iter().map(Into::into).collect();
        Self { key: key.into(), operator: Some(operator), values }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.admits(labels.get(&self.key).map(String::as_str))
    }

    /// Whether the label's value meets the requirement. `None` means that the label is missing.
    pub fn admits(&self, value: Option<&str>) -> bool {
        let any = |test: fn(&str, &str) -> bool| {
            value.is_some_and(|value| self.values.iter().any(|wanted| test(wanted, value)))
        };
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Some(Operator::In) => any(str::eq),
            Some(Operator::NotIn) => !any(str::eq),
            Some(Operator::Exists) => value.is_some(),
            Some(Operator::DoesNotExist) => value.is_none(),
            Some(Operator::Gt) => order() == Some(Ordering::Greater),
            Some(Operator::Lt) => order() == Some(Ordering::Less),
            Some(Operator::Like) => any(is_like),
            Some(Operator::NotLike) => !any(is_like),
            None => false,
        }
    }
}

/// Matches a wildcard pattern. It backtracks only to the latest `*`, so no pattern takes
/// exponential time.
fn is_like(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.as_bytes(), text.as_bytes());
    let mut retry: Option<(&[u8], &[u8])> = None;
    loop {
        match (pattern, text, retry) {
            ([b'*', rest @ ..], ..) => (pattern, retry) = (rest, Some((rest, text))),
            ([wanted, rest @ ..], [found, more @ ..], _) if wanted == found || *wanted == b'?' => {
                (pattern, text) = (rest, more);
            }
            ([], [], _) => return true,
            (.., Some((rest, [_, more @ ..]))) => {
                (pattern, text, retry) = (rest, more, Some((rest, more)))
            }
            _ => return false,
        }
    }
}

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.matches(labels))
    }

    pub fn requirements(&self) -> impl Iterator<Item = Requirement> {
        (self.match_labels.iter().map(|(key, value)| Requirement::new(key, Operator::In, [value])))
            .chain(self.match_expressions.iter().cloned())
    }
}

/// Reads `key`, `!key`, `key=value`, `key!=value`, `key in (a,b)` and `key notin (a,b)`.
impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let end = text.find(|c: char| c.is_whitespace() || "!=(".contains(c));
        let (key, rest) = text.split_at(end.unwrap_or(text.len()));
        let rest = rest.trim_start();
        let set = |word| {
            let list =
                rest.strip_prefix(word)?.trim_start().strip_prefix('(')?.strip_suffix(')')?;
            Some(list.split(',').collect::<Vec<_>>())
        };
        let (key, operator, values) = if let Some(key) = text.strip_prefix('!') {
            (key.trim(), Operator::DoesNotExist, vec![])
        } else if rest.is_empty() {
            (key, Operator::Exists, vec![])
        } else if let Some(value) = rest.strip_prefix("!=") {
            (key, Operator::NotIn, vec![value])
        } else if let Some(value) = rest.strip_prefix("==").or(rest.strip_prefix('=')) {
            (key, Operator::In, vec![value])
        } else if let Some(values) = set("in") {
            (key, Operator::In, values)
        } else if let Some(values) = set("notin") {
            (key, Operator::NotIn, values)
        } else {
            return Err(format!(
                "{} is not a selector; write key, !key, key=value, key!=value or key in (a,b)",
                quote(text)
            ));
        };
        let values: Vec<String> = values.into_iter().map(|value| value.trim().into()).collect();
        names::label(key, "")?;
        values.iter().try_for_each(|value| names::label(key, value))?;
        Ok(Self { key: key.into(), operator: Some(operator), values })
    }
}

impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        let terms = terms.filter(|_| !text.trim().is_empty());
        Ok(Self {
            match_expressions: terms.map(str::parse).collect::<Result<_, _>>()?,
            ..Self::default()
        })
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match (self.operator, self.values.len()) {
            (Some(Operator::In), 1) => write!(f, "{key}={values}"),
            (Some(Operator::NotIn), 1) => write!(f, "{key}!={values}"),
            (Some(Operator::In), _) => write!(f, "{key} in ({values})"),
            (Some(Operator::NotIn), _) => write!(f, "{key} notin ({values})"),
            (Some(Operator::Gt), _) => write!(f, "{key}>{values}"),
            (Some(Operator::Lt), _) => write!(f, "{key}<{values}"),
            (Some(Operator::Like), _) => write!(f, "{key} like ({values})"),
            (Some(Operator::NotLike), _) => write!(f, "{key} notlike ({values})"),
            (Some(Operator::DoesNotExist), _) => write!(f, "!{key}"),
            (Some(Operator::Exists) | None, _) => f.write_str(key),
        }
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.requirements().map(|part| part.to_string()).collect();
        f.write_str(&parts.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queries_mean_what_they_do_in_kubernetes() {
        let labels = Labels::from([("ssd".into(), "true".into()), ("site".into(), "barn".into())]);
        let cases = [
            ("", true),
            ("ssd", true),
            ("!ssd", false),
            ("!gpu, ssd == true", true),
            ("ssd=", false),
            ("gpu!=true", true),
            ("site in (home, barn),ssd!=false", true),
            ("site notin(barn)", false),
            ("gpu notin (a)", true),
        ];
        for (query, expected) in cases {
            let selector: LabelSelector = query.parse().unwrap();
            assert_eq!(selector.matches(&labels), expected, "{query}");
            assert_eq!(selector.to_string().parse(), Ok(selector));
        }
    }

    #[test]
    fn a_pattern_matches_the_whole_value() {
        let matching =
            [("*", ""), ("a*b*c", "aXbbYc"), ("web_?.*", "web_1.service"), ("*ab", "aab")];
        assert!(matching.iter().all(|(pattern, text)| is_like(pattern, text)));
        let others = [("", "a"), ("?", ""), ("a*", "ba"), ("*a", "ab"), ("a.*", "a")];
        assert!(!others.iter().any(|(pattern, text)| is_like(pattern, text)));
    }

    #[test]
    fn a_malformed_query_is_an_error() {
        for query in ["a,", ",", "=a", "a b", "a in (b", "a in b", "!a=b", "a=b=c", "a>1"] {
            assert!(query.parse::<LabelSelector>().is_err(), "{query}");
        }
    }
}
