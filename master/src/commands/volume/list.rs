//! `drupe volume list`.

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::api::volumes::VolumeSizes;
use drupe_model::{Key, Kind, Object, PersistentVolume, PersistentVolumeClaim, Typed};
use futures_util::{StreamExt, stream};
use hyper::Method;
use indicatif::HumanBytes;
use serde::Serialize;
use serde_json::json;

use super::find::is_refusal;
use crate::client::{Client, path};
use crate::output::{self, Json, format_table, print_line, print_note};
use crate::values;

/// A user may have this many requests in progress.
const BOARDS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Options {
    /// List only the volumes on this node, and ask no other board
    #[arg(long, value_name = "NODE", value_parser = values::node)]
    node: Option<String>,
    /// List the volumes of every namespace. This is the default, unless -n is given
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Print machine-readable output
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Row {
    namespace: String,
    claim: String,
    volume: String,
    status: String,
    node: Option<String>,
    bytes: Option<u64>,
    #[serde(skip)]
    is_on_each_board: bool,
}

fn row(object: &Object) -> Option<Row> {
    let status =
        |phase: &str| if object.metadata().is_deleted() { "Terminating" } else { phase }.to_owned();
    if let Some(claim) = PersistentVolumeClaim::of(object) {
        let moving = claim.status.moving.as_ref().filter(|_| claim.is_moving());
        return Some(Row {
            namespace: claim.metadata.namespace.to_string(),
            claim: claim.metadata.name.to_string(),
            volume: claim.status.volume_name.clone(),
            status: status(moving.map_or(&claim.status.phase, |_| "Moving")),
            node: moving.map(|it| &*it.from).or(claim.node()).map(Into::into),
            bytes: None,
            is_on_each_board: claim.is_on_each_board(),
        });
    }
    let volume = PersistentVolume::of(object)?;
    Some(Row {
        namespace: volume.spec.claim_ref.namespace.clone(),
        claim: volume.spec.claim_ref.name.clone(),
        volume: volume.metadata.name.to_string(),
        status: status(&volume.status.phase),
        node: volume.node().map(Into::into),
        bytes: None,
        is_on_each_board: volume.node().is_none() && !volume.is_static(),
    })
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let everywhere = |kind| Key::new(kind, "", "");
    let claims = client.list(&everywhere(Kind::PersistentVolumeClaim), &[]).await?;
    // A user who may not list PersistentVolumes still sees the volumes of their claims.
    let volumes = match client.list(&everywhere(Kind::PersistentVolume), &[]).await {
        Err(error) if is_refusal(&error) => Vec::new(),
        listed => listed?,
    };
    let mut rows = Vec::from_iter(claims.iter().filter_map(row));
    let bound = BTreeSet::from_iter(rows.iter().map(|it| it.volume.clone()));
    rows.extend(volumes.iter().filter_map(row).filter(|it| !bound.contains(&it.volume)));
    let namespace = client.chosen_namespace.clone().filter(|_| !options.all_namespaces);
    rows.retain(|row| namespace.as_ref().is_none_or(|it| *it == row.namespace));

    let mut nodes = BTreeSet::from_iter(rows.iter().filter_map(|it| it.node.clone()));
    if let Some(node) = &options.node {
        nodes = [client.get(&client.key(Kind::Node, node)).await?.key().name.into()].into();
    } else if rows.iter().any(|it| it.is_on_each_board) {
        nodes.extend(
            client.list(&everywhere(Kind::Node), &[]).await?.iter().map(|it| it.key().name.into()),
        );
    }
    let sizes = measure(nodes, &client).await;
    let measured = rows.into_iter().flat_map(|row| match sizes.get(&row.volume) {
        None => vec![row],
        Some(copies) => Vec::from_iter(copies.iter().map(|(node, bytes)| Row {
            node: Some(node.clone()),
            bytes: Some(*bytes),
            ..row.clone()
        })),
    });
    let mut rows =
        Vec::from_iter(measured.filter(|it| options.node.is_none() || it.node == options.node));
    rows.sort();
    match options.output {
        Some(Json::Json) => output::json(&json!({ "items": rows }))?,
        None if rows.is_empty() => print_note("No resources found."),
        None => print_table(rows)?,
    }
    Ok(())
}

/// Returns, by the volume's name, each node that has it and its size there.
async fn measure(nodes: BTreeSet<String>, client: &Client) -> BTreeMap<String, Vec<(String, u64)>> {
    let ask = async |node: String| {
        let path = path(&client.key(Kind::Node, &node), &[]) + "/volumes";
        (client.another().send(Method::GET, &path, None).await, node)
    };
    let mut answers = stream::iter(nodes).map(ask).buffer_unordered(BOARDS_AT_ONCE);
    let mut sizes = BTreeMap::<_, Vec<_>>::new();
    while let Some((answer, node)) = answers.next().await {
        match answer.and_then(|it| Ok(serde_json::from_value(it)?)) {
            Ok(VolumeSizes { items }) => items.into_iter().for_each(|it| {
                sizes.entry(it.volume).or_default().push((node.clone(), it.bytes));
            }),
            Err(error) => print_note(&format!("warning: no sizes from {node}: {error:#}")),
        }
    }
    sizes
}

fn print_table(rows: Vec<Row>) -> std::io::Result<()> {
    let cells = rows.into_iter().map(|row| {
        let size = row.bytes.map_or("<unknown>".into(), |bytes| HumanBytes(bytes).to_string());
        let cells =
            [row.namespace, row.claim, row.volume, row.status, row.node.unwrap_or_default(), size];
        cells.map(|cell| if cell.is_empty() { "<none>".into() } else { cell }).to_vec()
    });
    let head =
        ["NAMESPACE", "CLAIM", "VOLUME", "STATUS", "NODE", "SIZE"].map(String::from).to_vec();
    print_line(&format_table(&Vec::from_iter([head].into_iter().chain(cells))))
}
