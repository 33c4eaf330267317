//! Expands Compose variables such as `${NAME:-default}`, and parses `.env` files.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use drupe_model::Labels;
use drupe_model::problem::quote;

/// The limit on the text that expansion may add in one stack. Variables that refer to each other
/// can grow exponentially.
const MAX_EXPANDED_BYTES: usize = 4 * 1024 * 1024;
const MAX_DEPTH: usize = 16;

#[derive(Default)]
pub struct Variables {
    pub defined: Labels,
    /// The variables that were used but had neither a value nor a default.
    pub unset: RefCell<BTreeSet<String>>,
    expanded: Cell<usize>,
    /// The variables that come from the `.env` of an included file.
    included: BTreeSet<String>,
}

fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let starts_well = !text.starts_with(|c: char| c.is_ascii_digit());
    text.split_at(if starts_well { end.unwrap_or(text.len()) } else { 0 })
}

/// Splits the text after a `${` at the matching closing brace.
fn split_braces(text: &str) -> Result<(&str, &str), String> {
    let mut depth = 1;
    for (index, c) in text.char_indices() {
        match c {
            '{' if depth == MAX_DEPTH => {
                return Err(format!("has over {MAX_DEPTH} levels of nested braces"));
            }
            '{' => depth += 1,
            '}' if depth == 1 => return Ok((&text[..index], &text[index + 1..])),
            '}' => depth -= 1,
            _ => {}
        }
    }
    Err("has a ${ that is never closed; write $$ for a dollar sign".into())
}

impl Variables {
    /// Adds the variables of an included file. Those of the including file have precedence.
    pub fn include(&mut self, variables: Labels) -> Result<(), String> {
        for (name, value) in variables {
            match self.defined.get(&name) {
                None => {
                    self.included.insert(name.clone());
                    self.defined.insert(name, value);
                }
                Some(other) if *other != value && self.included.contains(&name) => {
                    return Err(format!(
                        "{name} differs from that of another included file; rename one of them"
                    ));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    pub fn expand(&self, text: &str) -> Result<String, String> {
        self.expand_with(text, &Labels::new())
    }

    /// Expands the text. In a `.env` file, `earlier` holds the variables from the previous lines.
    fn expand_with(&self, text: &str, earlier: &Labels) -> Result<String, String> {
        let (mut result, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            let (expression, tail) = match after.strip_prefix('{') {
                Some(inside) => split_braces(inside)?,
                None => split_name(after),
            };
            let is_dollar = tail.len() == after.len();
            let value = if is_dollar { "$".into() } else { self.value(expression, earlier)? };
            self.expanded.set(self.expanded.get() + value.len());
            if self.expanded.get() > MAX_EXPANDED_BYTES {
                return Err(format!(
                    "makes the expanded variables exceed {} MiB",
                    MAX_EXPANDED_BYTES >> 20
                ));
            }
            result.extend([before, &value]);
            rest = tail.strip_prefix('$').filter(|_| is_dollar).unwrap_or(tail);
        }
        Ok(result + rest)
    }

    fn value(&self, expression: &str, earlier: &Labels) -> Result<String, String> {
        let (name, modifier) = split_name(expression);
        let operation = modifier.strip_prefix(':').unwrap_or(modifier);
        let value = self.defined.get(name).or(earlier.get(name));
        let value = value.filter(|value| !(value.is_empty() && modifier.starts_with(':')));
        match (operation.split_at_checked(1).filter(|_| !name.is_empty()), value) {
            (None, _) if modifier.is_empty() && !name.is_empty() => {
                self.unset.borrow_mut().extend(value.is_none().then(|| name.into()));
                Ok(value.cloned().unwrap_or_default())
            }
            (Some(("-" | "?", _)), Some(value)) => Ok(value.clone()),
            (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => {
                self.expand_with(other, earlier)
            }
            (Some(("+", _)), None) => Ok(String::new()),
            (Some(("?", reason)), None) => {
                let colon = if reason.is_empty() { "" } else { ": " };
                Err(format!("needs {name} in the environment or in .env{colon}{reason}"))
            }
            _ => Err(format!(
                "has {} in braces, where Compose takes NAME or NAME:-default",
                quote(expression)
            )),
        }
    }

    /// Parses `.env` or an `env_file`. Errors never include a value, since it may be a password.
    pub fn parse(&self, bytes: &[u8]) -> Result<Labels, String> {
        let text = drupe_config::text::decode(bytes).map_err(|error| error.to_string())?;
        let (mut found, mut lines) = (Labels::new(), (1..).zip(text.lines()));
        while let Some((number, line)) = lines.next() {
            let line = line.trim_start();
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let line = line.strip_prefix("export ").unwrap_or(line);
            let (name, written) = line
                .split_once(['=', ':'])
                .map_or((line, None), |(name, value)| (name, Some(value)));
            let name = name.trim();
            if name.is_empty() || name.contains(char::is_whitespace) {
                return Err(format!("line {number} is not NAME=VALUE"));
            }
            let value = match written.map(|written| unquote(written, lines.by_ref().map(|(_, line)| line))) {
                None => self.defined.get(name).cloned(),
                Some(None) => return Err(format!("line {number} has a quote that is never closed")),
                Some(Some(text)) => Some(self.expand_with(&text, &found).map_err(|_| format!("line {number} has a $ that cannot be expanded; put the value in single quotes"))?),
            };
            found.extend(value.map(|value| (name.into(), value)));
        }
        Ok(found)
    }
}

/// Unquotes a value so that it is ready for expansion. A quoted value may continue on the `next`
/// lines.
fn unquote<'a>(written: &'a str, next: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut chars = written.trim_start().chars();
    let Some(quote) = chars.next().filter(|c| matches!(c, '"' | '\'')) else {
        return Some(written.split(" #").next()?.trim().into());
    };
    let (mut value, mut chars) =
        (String::new(), chars.chain(next.flat_map(|line| ['\n'].into_iter().chain(line.chars()))));
    loop {
        match (chars.next()?, quote) {
            (c, _) if c == quote => return Some(value),
            ('$', '\'') => value += "$$",
            ('\\', _) => match (chars.next()?, quote) {
                (c, _) if c == quote => value.push(c),
                ('$', '\'') => value += "\\$$",
                ('$', _) => value += "$$",
                ('n', '"') => value.push('\n'),
                ('r', '"') => value.push('\r'),
                ('t', '"') => value.push('\t'),
                ('\\', '"') => value.push('\\'),
                (c, _) => value.extend(['\\', c]),
            },
            (c, _) => value.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables() -> Variables {
        Variables {
            defined: [("A".into(), "1".into()), ("E".into(), String::new())].into(),
            ..Variables::default()
        }
    }

    #[test]
    fn variables_expand_as_in_compose() {
        let cases = [
            ("$A ${A}x $A.$A$A", "1 1x 1.11"),
            ("$$A $$$A $ $1 é$é $", "$A $1 $ $1 é$é $"),
            ("${A:-d} ${E:-d} ${E-d} ${N-d}", "1 d  d"),
            ("${A:+y} ${E:+y} ${E+y} ${N+y}", "y  y "),
            ("${N:-${M:-$A}} ${N:-{a}} ${A:?no}", "1 {a} 1"),
        ];
        for (text, expected) in cases {
            assert_eq!(variables().expand(text).as_deref(), Ok(expected), "{text}");
        }
        for text in ["${A", "${}", "${A:}", "${A/a/b}", "${Aé}", "${E:?}", &"${N:-".repeat(9999)] {
            assert!(variables().expand(text).is_err(), "{text}");
        }
    }

    #[test]
    fn files_of_variables_are_read_as_in_compose() {
        let file = "\u{feff}# c\r\nexport B = x y # c\r\nC='$A\\'\\n' # c\r\nD=\"$B\\t\\$A\r\n#\"\r\nF: a#b\r\nA\r\nN\r\n";
        let expected =
            [("A", "1"), ("B", "x y"), ("C", "$A'\\n"), ("D", "x y\t$A\n#"), ("F", "a#b")];
        assert_eq!(
            variables().parse(file.as_bytes()),
            Ok(expected.map(|(a, b)| (a.into(), b.into())).into())
        );

        let doubling = "X=abcd\n".to_owned() + &"X=$X$X\n".repeat(64);
        assert!(variables().parse(doubling.as_bytes()).is_err());
    }
}
