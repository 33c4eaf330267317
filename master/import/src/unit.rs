//! Parses the options and command lines of a systemd unit.

use drupe_model::Labels;

use crate::file::Note;

const MAX_BYTES: usize = 64 * 1024;
const SECTIONS: [&str; 4] = ["Unit", "Service", "X-Fleet", "Install"];

pub struct Entry {
    pub line: u64,
    pub section: &'static str,
    pub key: String,
    pub value: String,
}

impl Entry {
    /// Returns a note about this option. `cause` completes a sentence that starts with the option's
    /// name.
    pub fn note(&self, cause: impl std::fmt::Display) -> Note {
        Note { line: Some(self.line), message: format!("{} {cause}", self.key) }
    }
}

fn is_blank(line: &str) -> bool {
    line.is_empty() || line.starts_with(['#', ';'])
}

pub fn is_unit(name: Option<&str>, text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| !is_blank(line)).unwrap_or_default();
    name.is_some_and(|name| name.ends_with(".service") || name.ends_with(".service.decorator"))
        || SECTIONS.iter().any(|section| first == format!("[{section}]"))
}

pub fn parse(text: &str) -> Result<Vec<Entry>, Note> {
    if text.len() > MAX_BYTES {
        return Err(Note {
            line: None,
            message: format!("a unit is at most {} KiB", MAX_BYTES >> 10),
        });
    }
    let (mut entries, mut section) = (Vec::new(), None);
    let mut lines =
        (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.starts_with(['#', ';']));
    while let Some((line, start)) = lines.next() {
        let refuse = |message: &str| Note { line: Some(line), message: message.into() };
        let mut whole = start.to_owned();
        while whole.ends_with('\\') {
            whole.pop();
            whole.push(' ');
            whole += lines.next().map_or("", |(_, next)| next);
        }
        if let Some(name) = whole.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let known = SECTIONS.into_iter().find(|known| *known == name);
            section = Some(known.ok_or_else(|| {
                refuse(&format!("[{name}] is not supported; Drupe reads {}", SECTIONS.join(", ")))
            })?);
        } else if !whole.is_empty() {
            let (key, value) =
                whole.split_once('=').ok_or_else(|| refuse("this line is not KEY=VALUE"))?;
            let section = section.ok_or_else(|| {
                refuse("this line is in no section, so the file is only a piece of a unit\n  add it to a unit that has [Service] and [X-Fleet]")
            })?;
            entries.push(Entry {
                line,
                section,
                key: key.trim().into(),
                value: value.trim().into(),
            });
        }
    }
    Ok(entries)
}

/// Replaces `%n`, `%N`, `%p`, `%i` and `%%`. `stem` is the unit's name without `.service`.
pub fn expand_specifiers(text: &str, stem: &str) -> Result<String, String> {
    let (prefix, instance) = stem.split_once('@').unwrap_or((stem, ""));
    let (mut result, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        match (c == '%').then(|| chars.next()).flatten() {
            None | Some('%') => result.push(c),
            Some('n') => result += &format!("{stem}.service"),
            Some('N') => result += stem,
            Some('p') => result += prefix,
            Some('i') => result += instance,
            Some(other) => {
                return Err(format!("has %{other}, whose value is known only on the board"));
            }
        }
    }
    Ok(result)
}

/// Splits at spaces outside quotes.
pub fn words(text: &str) -> Result<Vec<String>, String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', _) => match chars.next() {
                Some(next @ ('\\' | '"' | '\'' | ' ')) => word.get_or_insert_default().push(next),
                _ => {
                    return Err(
                        "has an escape other than \\\\, \\\", \\' and \\ before a space".into()
                    );
                }
            },
            ('"' | '\'', None) => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (_, Some(open)) if c == open => quote = None,
            (' ' | '\t', None) => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    if quote.is_some() {
        return Err("has a quote that is never closed".into());
    }
    words.extend(word);
    Ok(words)
}

/// Expands variables as systemd does. `${NAME}` is replaced anywhere. `$NAME` is replaced only as a
/// whole word, and its value is then split into words.
pub fn substitute(words: Vec<String>, variables: &Labels) -> Result<Vec<String>, String> {
    let mut budget = MAX_BYTES;
    let mut value = |name: &str| {
        let value =
            variables.get(name).ok_or(format!("uses ${name}, which no Environment= line sets"))?;
        budget =
            budget.checked_sub(value.len()).ok_or("is too long with its variables expanded")?;
        Ok::<_, String>(value)
    };
    let mut result = Vec::new();
    for word in words {
        if let Some(name) = word.strip_prefix('$').filter(|name| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        }) {
            result.extend(self::words(value(name)?)?);
            continue;
        }
        let (mut expanded, mut rest) = (String::new(), &*word);
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            if let Some((name, tail)) =
                after.strip_prefix('{').and_then(|open| open.split_once('}'))
            {
                expanded += value(name)?;
                rest = tail;
            } else {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        result.push(expanded + rest);
    }
    Ok(result)
}
