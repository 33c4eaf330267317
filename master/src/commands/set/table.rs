//! Reads boards' values from a CSV file, as spreadsheets save it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use drupe_model::Node;
use drupe_model::problem::{closest, quote};

use super::write::Edit;

const MAX_BYTES: u64 = 64 * 1024 * 1024;
const DELIMITERS: [char; 3] = [',', ';', '\t'];

/// Returns the changes for each board.
pub fn read(path: &Path, nodes: &[&Node]) -> anyhow::Result<BTreeMap<String, Vec<Edit>>> {
    let (mut bytes, shown) = (Vec::new(), path.display());
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {shown}"))?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{shown} is over {} MiB", MAX_BYTES >> 20);
    ensure!(!bytes.starts_with(b"PK\x03\x04"), "{shown} is a workbook\n  save it as CSV UTF-8");
    let names = nodes.iter().map(|node| &*node.metadata.name).collect();
    drupe_config::text::decode(&bytes)
        .map_err(Into::into)
        .and_then(|text| parse(&text, &names))
        .with_context(|| shown.to_string())
}

/// Returns the delimiter and the table. Excel names its delimiter in a first line of its own, and
/// otherwise it is the first that follows the first heading.
fn split_delimiter(text: &str) -> (char, &str) {
    let text = text.trim_start_matches(['\r', '\n']);
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    let delimiter = first.chars().find(|it| DELIMITERS.contains(it)).unwrap_or(',');
    (delimiter, if first.trim_start_matches('"').starts_with("sep=") { rest } else { text })
}

fn parse(text: &str, nodes: &BTreeSet<&str>) -> anyhow::Result<BTreeMap<String, Vec<Edit>>> {
    let (delimiter, table) = split_delimiter(text);
    ensure!(
        table.matches('"').count() % 2 == 0,
        "a quotation mark is not closed\n  write a cell that has one as in \"5\"\" disk\""
    );
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(u8::try_from(delimiter)?)
        .has_headers(false)
        .flexible(true)
        .from_reader(table.as_bytes());
    let records = reader.records().collect::<Result<Vec<_>, _>>()?;
    let mut rows = records.iter().filter(|row| row.iter().any(|cell| !cell.trim().is_empty()));
    let head = Vec::from_iter(rows.next().into_iter().flatten().map(str::trim));
    ensure!(
        head.len() > 1 && !nodes.contains(&*head[0].to_lowercase()),
        "its first row must name the columns, as in node,OFFSET,API_KEY"
    );
    if let Some((_, name)) =
        head.iter().enumerate().find(|(at, name)| !name.is_empty() && head[..*at].contains(name))
    {
        bail!("two columns are named {}", quote(name));
    }
    let mut boards = BTreeMap::new();
    for row in rows {
        let line = row.position().map_or(0, |it| it.line())
            + text[..text.len() - table.len()].matches('\n').count() as u64;
        // A spreadsheet capitalises the first letter of a cell, and a node's name has no capitals.
        let node = row[0].trim().to_lowercase();
        if !nodes.contains(&*node) {
            let hint = closest(&node, nodes.iter().copied())
                .map_or("the first column must name a board that has joined".into(), |near| {
                    format!("did you mean {near}?")
                });
            bail!("line {line}: no board is named {}\n  {hint}", quote(&node));
        }
        let mut edits = Vec::new();
        // An empty cell leaves the board's value as it is.
        for (at, cell) in
            row.iter().map(str::trim).enumerate().skip(1).filter(|(_, cell)| !cell.is_empty())
        {
            let name = head.get(at).filter(|name| !name.is_empty());
            let name = name.with_context(|| format!("line {line}: column {} has a value but no name\n  put a value that has a {delimiter:?} in quotation marks", at + 1))?;
            edits.push(((*name).into(), Some(cell.replace("\r\n", "\n").into())));
        }
        ensure!(
            boards.insert(node.clone(), edits).is_none(),
            "line {line}: {node} has an earlier row too"
        );
    }
    ensure!(!boards.is_empty(), "it has no row for any board");
    Ok(boards)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let boards = parse(text, &["pi-1", "pi-2"].into()).map_err(|error| error.to_string())?;
        let cell = |(name, value): &Edit| {
            format!("{name}={}", String::from_utf8_lossy(value.as_deref().unwrap_or_default()))
        };
        Ok(Vec::from_iter(boards.iter().map(|(node, edits)| {
            format!("{node}:{}", Vec::from_iter(edits.iter().map(cell)).join("|"))
        }))
        .join(" "))
    }

    #[test]
    fn every_way_to_save_a_table_gives_the_same_values() {
        let tables = [
            "node,A,B\npi-1,\"0,5\",x\npi-2,,007\n",
            "sep=;\r\nBoard;A;B;;\r\nPi-1;0,5;x;;\r\n;;;;\r\npi-2;;007;;\r\n",
            "\n\"node\"\t\"A\"\t\"B\"\npi-1 \t 0,5\tx\n\npi-2\t\t007",
        ];
        for table in tables {
            assert_eq!(read(table).as_deref(), Ok("pi-1:A=0,5|B=x pi-2:B=007"), "{table}");
        }
    }

    #[test]
    fn an_ambiguous_table_is_refused_with_its_cause() {
        let cases = [
            ("pi-1,5\npi-2,6", "first row must name"),
            ("node,A\npi-1,0,5", "line 2: column 3 has a value but no name"),
            ("node,A\npi-1,1\npi-1,2", "line 3: pi-1 has an earlier row"),
            ("node,A\npi1,1", "line 2: no board is named"),
            ("node,A,A\npi-1,1,2", "two columns"),
            ("node,A\npi-1,\"1\npi-2,2", "not closed"),
        ];
        for (table, cause) in cases {
            assert!(
                read(table).is_err_and(|error| error.contains(cause)),
                "{table}: {:?}",
                read(table)
            );
        }
    }
}
