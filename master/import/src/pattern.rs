//! Converts a regular expression or a glob to a label requirement.

use drupe_model::schema::MAX_LIST_ITEMS;
use drupe_model::selector::{Operator, Requirement};
use drupe_wire::names;
use regex_syntax::hir::{Class, Hir, HirKind, Look, Repetition};

const MAX_BYTES: usize = 256;
const LABEL_BYTES: usize = 63;
const TOO_MANY_VALUES: &str = "matches too many values to list; only literals, classes, groups, |, ?, {N}, .* and .+ can be converted";

/// Returns the characters that a label value can contain.
fn alphabet() -> impl Iterator<Item = u8> {
    (b'-'..=b'z').filter(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte))
}

/// Returns a requirement that the whole value matches the regex or, if `wanted` is false, that it
/// does not.
pub fn regex(key: &str, regex: &str, wanted: bool) -> Result<Requirement, &'static str> {
    if regex.is_empty() || regex.len() > MAX_BYTES {
        return Err("must be 1 to 256 bytes long");
    }
    // Java, which Marathon uses, interprets these differently from this parser.
    if ["*+", "++", "?+", "}+", "[:", "--", "~~"].iter().any(|sign| regex.contains(sign)) {
        return Err("uses a possessive quantifier or an unusual class");
    }
    let mut parser =
        regex_syntax::ParserBuilder::new().unicode(false).utf8(false).nest_limit(16).build();
    let tree = parser.parse(regex).or(Err("is not a regular expression that Drupe can read"))?;
    let mut values = expand(&tree, true, true)?;
    values.retain(|value| names::label_value(&value.replace(['*', '?'], "x")).is_ok());
    values.sort();
    values.dedup();
    let operator = match (values.iter().any(|value| value.contains(['*', '?'])), wanted) {
        _ if values.is_empty() => return Err("matches nothing that a label can hold"),
        (false, true) => Operator::In,
        (false, false) => Operator::NotIn,
        (true, true) => Operator::Like,
        (true, false) => Operator::NotLike,
    };
    Ok(Requirement::new(key, operator, values))
}

/// Returns a requirement that the value matches a glob in the syntax of Go's `path.Match`.
pub fn glob(key: &str, glob: &str) -> Result<Requirement, &'static str> {
    let (mut translated, mut in_class) = (String::new(), false);
    for c in glob.chars() {
        in_class = c == '[' || (in_class && c != ']');
        match c {
            '\\' => return Err("has a backslash"),
            _ if in_class || c == ']' => translated.push(c),
            '*' => translated += ".*",
            '?' => translated.push('.'),
            _ => translated += &regex_syntax::escape(&c.to_string()),
        }
    }
    if in_class {
        return Err("has a [ with no ]");
    }
    regex(key, &translated, true)
}

/// Returns wildcard patterns, using `*` and `?`, that together match the same values as the regex
/// tree.
fn expand(tree: &Hir, at_start: bool, at_end: bool) -> Result<Vec<String>, &'static str> {
    let inner = |tree| expand(tree, false, false);
    let patterns = match tree.kind() {
        HirKind::Empty => vec![String::new()],
        HirKind::Look(Look::Start) if at_start => vec![String::new()],
        HirKind::Look(Look::End) if at_end => vec![String::new()],
        HirKind::Look(_) => return Err("has an anchor in its middle"),
        HirKind::Literal(text) => {
            let is_possible = text.0.iter().all(|byte| alphabet().any(|known| known == *byte));
            Vec::from_iter(is_possible.then(|| String::from_utf8_lossy(&text.0).into()))
        }
        HirKind::Class(class) => {
            let has = |byte: &u8| match class {
                Class::Bytes(class) => class.iter().any(|r| (r.start()..=r.end()).contains(byte)),
                Class::Unicode(class) => {
                    class.iter().any(|r| (r.start()..=r.end()).contains(&char::from(*byte)))
                }
            };
            if alphabet().all(|byte| has(&byte)) {
                vec!["?".into()]
            } else {
                alphabet().filter(has).map(|byte| char::from(byte).into()).collect()
            }
        }
        HirKind::Capture(group) => expand(&group.sub, at_start, at_end)?,
        HirKind::Alternation(trees) => trees
            .iter()
            .map(|tree| expand(tree, at_start, at_end))
            .collect::<Result<Vec<_>, _>>()?
            .concat(),
        HirKind::Concat(trees) => {
            trees.iter().enumerate().try_fold(vec![String::new()], |heads, (i, tree)| {
                join(&heads, &expand(tree, at_start && i == 0, at_end && i + 1 == trees.len())?)
            })?
        }
        HirKind::Repetition(repetition) => repeat(repetition, &inner(&repetition.sub)?)?,
    };
    if patterns.len() > MAX_LIST_ITEMS { Err(TOO_MANY_VALUES) } else { Ok(patterns) }
}

fn repeat(
    Repetition { min, max, .. }: &Repetition,
    once: &[String],
) -> Result<Vec<String>, &'static str> {
    let most = max.unwrap_or(*min);
    if most as usize > LABEL_BYTES || (max.is_none() && once != ["?"]) {
        return Err(TOO_MANY_VALUES);
    }
    let (mut all, mut run) = (Vec::new(), vec![String::new()]);
    for times in 0..=most {
        if times > 0 {
            run = join(&run, once)?;
        }
        if times >= *min {
            all.extend(run.iter().cloned());
        }
    }
    if max.is_none() { join(&all, &["*".into()]) } else { Ok(all) }
}

fn join(heads: &[String], tails: &[String]) -> Result<Vec<String>, &'static str> {
    let longest = |texts: &[String]| texts.iter().map(String::len).max().unwrap_or(0);
    if heads.len() * tails.len() > MAX_LIST_ITEMS || longest(heads) + longest(tails) > LABEL_BYTES {
        return Err(TOO_MANY_VALUES);
    }
    Ok(heads
        .iter()
        .flat_map(|head| tails.iter().map(move |tail| format!("{head}{tail}")))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_regular_expression_is_converted_exactly_or_refused() {
        let converted = [
            ("rack-[1-3]", "k in (rack-1,rack-2,rack-3)"),
            (r"^(eu|us)\.a?$", "k in (eu.a,us.a)"),
            ("pi-.*", "k like (pi-*)"),
            ("a.+|b.", "k like (a?*,b?)"),
            ("(?i)a[12]{2}", "k in (A11,A12,A21,A22,a11,a12,a21,a22)"),
        ];
        for (text, expected) in converted {
            assert_eq!(regex("k", text, true).unwrap().to_string(), expected);
        }
        for text in [
            "",
            r"rack-\d+",
            r"\w{9}",
            "(?!a)b",
            "a b",
            "a^b",
            ".*+a",
            "(((a{60}){60}){60})",
            r"a\*",
        ] {
            assert!(regex("k", text, true).is_err(), "{text}");
        }
    }

    #[test]
    fn a_dot_in_a_glob_is_literal() {
        assert_eq!(glob("k", "web.[12]*").unwrap().to_string(), "k like (web.1*,web.2*)");
        assert!(glob("k", "web[1").is_err());
    }
}
