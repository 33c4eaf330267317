//! `drupe top`.

use anyhow::ensure;
use drupe_model::api::METRICS_VERSION;
use drupe_model::quantity::{CPU, MEMORY, Quantity};
use drupe_model::{Kind, Node, Object, Typed};
use hyper::Method;
use serde_json::Value;

use crate::client::{Client, path};
use crate::output;
use crate::output::{Json, format_table, print_line, print_note};
use crate::select::Selector;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  drupe top nodes\n  drupe top pods -l app=web")]
pub struct Options {
    /// Either nodes or pods, and optionally a name
    #[arg(value_name = "KIND [NAME]", required = true, num_args = 1..=2)]
    what: Vec<String>,
    #[command(flatten)]
    selector: Selector,
    /// Print the metrics as the API returns them
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let keys = options.selector.keys(&options.what, &client)?;
    ensure!(
        keys.len() == 1 && matches!(keys[0].kind, Kind::Node | Kind::Pod),
        "say either nodes or pods"
    );
    let objects = options.selector.fetch(&keys, &mut client).await?;
    let core = path(&keys[0], &[("labelSelector", &options.selector.labels)]);
    let answer = client
        .send(Method::GET, &core.replacen("/api/v1", &format!("/apis/{METRICS_VERSION}"), 1), None)
        .await?;
    if options.output.is_some() {
        return Ok(output::json(&answer)?);
    }
    if objects.is_empty() {
        print_note("No resources found.");
        return Ok(());
    }
    let items = answer["items"].as_array().map_or(std::slice::from_ref(&answer), Vec::as_slice);
    let by_name: std::collections::BTreeMap<_, _> = items
        .iter()
        .map(|item| {
            (
                ["namespace", "name"].map(|key| item["metadata"][key].as_str().unwrap_or_default()),
                item,
            )
        })
        .collect();
    let mut rows = vec![["NAMESPACE", "NAME", "CPU", "MEMORY"].map(String::from).to_vec()];
    for object in &objects {
        let (namespace, name) = (&object.metadata().namespace, &object.metadata().name);
        let item = by_name.get(&[&**namespace, name]);
        let [cpu, memory] = [CPU, MEMORY]
            .map(|resource| item.map_or("<unknown>".into(), |item| cell(object, item, resource)));
        rows.push(vec![namespace.to_string(), name.to_string(), cpu, memory]);
    }
    if keys[0].kind == Kind::Node || !options.selector.all_namespaces {
        rows.iter_mut().for_each(|row| _ = row.remove(0));
    }
    Ok(print_line(&format_table(&rows))?)
}

/// Formats the usage of one resource. For a node, it adds the percentage of the allocatable amount.
fn cell(object: &Object, item: &Value, resource: &str) -> String {
    let parts = item["containers"].as_array().map_or(std::slice::from_ref(item), Vec::as_slice);
    let amounts =
        parts.iter().filter_map(|part| part["usage"][resource].as_str()?.parse::<Quantity>().ok());
    let millis = amounts.fold(0u64, |sum, amount| sum.saturating_add(amount.millis()));
    let amount =
        if resource == CPU { format!("{millis}m") } else { format!("{}Mi", (millis / 1000) >> 20) };
    let whole = Node::of(object).and_then(|node| node.status.allocatable.get(resource));
    match whole.and_then(|whole| millis.saturating_mul(100).checked_div(whole.millis())) {
        Some(percent) => format!("{amount} ({percent}%)"),
        None => amount,
    }
}
