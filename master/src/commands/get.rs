//! `drupe get`.

use std::collections::BTreeSet;

use drupe_model::api::table::{Table, or_none};
use drupe_model::meta::pairs;
use drupe_model::{Key, Kind, Labels, Object};

use crate::client::{Client, path};
use crate::output;
use crate::output::{DataFormat, Format, format_table, print_line, print_note};
use crate::select::Selector;

#[derive(clap::Args)]
#[command(after_help = help())]
pub struct Options {
    /// A kind followed by any number of names, or KIND/NAME
    #[arg(value_name = "KIND [NAME]", required = true)]
    pub what: Vec<String>,
    #[command(flatten)]
    pub selector: Selector,
    /// The output format [default: a table]
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
    /// Add a column for each of these labels
    #[arg(short = 'L', long, value_name = "KEY", value_delimiter = ',')]
    pub label_columns: Vec<String>,
    /// Add a column with all labels
    #[arg(long)]
    pub show_labels: bool,
    /// Leave out the table's header
    #[arg(long)]
    pub no_headers: bool,
}

fn help() -> String {
    let plurals: BTreeSet<_> = Kind::ALL.iter().map(|kind| kind.plural()).collect();
    let lines: Vec<_> = Vec::from_iter(plurals).chunks(6).map(|line| line.join(", ")).collect();
    format!(
        "\
Kinds (`all` means workloads and Services):
  {}

Examples:
  drupe get nodes -L arch,ssd,public_ip
  drupe get pods -o wide -l app=web
  drupe get deployment web -o json",
        lines.join(",\n  ")
    )
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let keys = options.selector.keys(&options.what, &client)?;
    let Some(format) = options.output.filter(|format| *format != Format::Wide) else {
        return tables(&options, &keys, &mut client).await;
    };
    let objects = options.selector.fetch(&keys, &mut client).await?;
    if format == Format::Name {
        return Ok(objects.iter().try_for_each(|object| print_line(&object.key().to_string()))?);
    }
    let items = objects.iter().map(Object::to_json).collect();
    let value = output::one_or_list(items, keys.iter().any(|key| key.name.is_empty()));
    if format == Format::Yaml { DataFormat::Yaml } else { DataFormat::Json }.print(&value)
}

async fn tables(options: &Options, keys: &[Key], client: &mut Client) -> anyhow::Result<()> {
    let groups: Vec<_> = keys.chunk_by(|a, b| a.kind == b.kind).collect();
    let mut texts = Vec::new();
    for group in &groups {
        let mut lines = Vec::new();
        for key in *group {
            let table =
                client.table(&path(key, &[("labelSelector", &options.selector.labels)])).await?;
            let prefix =
                if groups.len() > 1 { format!("{}/", key.kind.qualified()) } else { String::new() };
            let shows_namespace = key.kind.is_namespaced() && key.namespace.is_empty();
            let has_head = options.no_headers || !lines.is_empty() || table.rows.is_empty();
            lines.extend(
                rows(table, options, &prefix, shows_namespace).into_iter().skip(has_head.into()),
            );
        }
        texts.extend((!lines.is_empty()).then(|| format_table(&lines)));
    }
    match keys.iter().find(|key| !key.namespace.is_empty()) {
        _ if !texts.is_empty() => print_line(&texts.join("\n\n"))?,
        Some(key) => print_note(&format!("No resources found in the namespace {}.", key.namespace)),
        None => print_note("No resources found."),
    }
    Ok(())
}

/// Returns the header, and then a row for each object.
fn rows(table: Table, options: &Options, prefix: &str, shows_namespace: bool) -> Vec<Vec<String>> {
    let columns = &table.column_definitions;
    let line = |namespace: String, cells: Vec<String>, labels: Vec<String>, all_labels: String| {
        let shown = cells
            .into_iter()
            .zip(columns)
            .filter(|(_, c)| c.priority == 0 || options.output == Some(Format::Wide));
        (shows_namespace.then_some(namespace).into_iter())
            .chain(shown.map(|(cell, _)| cell))
            .chain(labels)
            .chain(options.show_labels.then_some(all_labels))
            .collect()
    };
    let names = columns.iter().map(|column| column.name.to_uppercase()).collect();
    let label_names = options
        .label_columns
        .iter()
        .map(|key| key.rsplit('/').next().unwrap_or(key).to_uppercase());
    let mut lines = vec![line("NAMESPACE".into(), names, label_names.collect(), "LABELS".into())];
    for mut row in table.rows {
        let metadata = &mut row.object["metadata"];
        let labels: Labels = serde_json::from_value(metadata["labels"].take()).unwrap_or_default();
        let chosen =
            options.label_columns.iter().map(|key| labels.get(key).cloned().unwrap_or_default());
        if let Some((name, _)) =
            row.cells.iter_mut().zip(columns).find(|(_, column)| column.name == "Name")
        {
            name.insert_str(0, prefix);
        }
        let namespace = metadata["namespace"].as_str().unwrap_or_default().into();
        lines.push(line(namespace, row.cells, chosen.collect(), or_none(pairs(&labels).join(","))));
    }
    lines
}
