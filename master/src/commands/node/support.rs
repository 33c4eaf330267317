//! The commands for remote troubleshooting: `drupe node reboot`, `logs` and `bundle`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use drupe_model::kinds::node::REBOOT_ANNOTATION;
use drupe_model::{Key, Node, Time, Typed};
use http_body_util::{BodyExt, Limited};
use hyper::Method;
use serde_json::json;

use crate::client::{Client, path};
use crate::commands::describe::describe;
use crate::output::{print_line, print_note, replace_controls};

/// This is several times what a well-behaved board sends.
const MAX_BYTES: usize = 4 << 20;

async fn text(node: &Key, what: &str, client: &mut Client) -> anyhow::Result<String> {
    let body =
        client.open(Method::GET, &format!("{}/{what}", path(node, &[])), "*/*", None).await?;
    let body = Limited::new(body, MAX_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
    Ok(replace_controls(&String::from_utf8_lossy(&body.to_bytes()).replace('\t', " ")))
}

pub async fn reboot(node: &Key, mut client: Client) -> anyhow::Result<()> {
    let object = client.get(node).await?;
    let board = Node::of(&object).context("that is not a node")?;
    let boot = &board.status.node_info.boot_id;
    ensure!(!boot.is_empty(), "{} has not reported its boot id; wait until it is Ready", node.name);
    client
        .patch(node, json!({ "metadata": { "annotations": { REBOOT_ANNOTATION: boot } } }))
        .await?;
    let when = if board.is_connected() {
        "now"
    } else {
        "when it is back, unless it has rebooted in the meantime"
    };
    Ok(print_line(&format!("{node} reboots {when}"))?)
}

pub async fn logs(node: &Key, mut client: Client) -> anyhow::Result<()> {
    Ok(print_line(text(node, "log", &mut client).await?.trim_end())?)
}

/// Writes a support bundle. It leaves out the pods' specs and logs and the user's annotations,
/// because those may hold secrets.
pub async fn bundle(node: &Key, output: Option<PathBuf>, mut client: Client) -> anyhow::Result<()> {
    let mut object = client.get(node).await?;
    object.metadata_mut().annotations.retain(|key, _| key.starts_with("drupe.io/"));
    let masters = describe(&object, &mut client).await?;
    let boards = text(node, "diagnosis", &mut client).await.unwrap_or_else(|error| {
        print_note(&format!("warning: the bundle has only what the master knows: {error:#}"));
        format!("\n## The board did not answer\n\n{error:#}\n")
    });
    let (name, version) = (&node.name, drupe_model::VERSION);
    let whole = format!(
        "# {name} at {}, by drupe {version}\n\n{}\n{boards}",
        Time::now(),
        replace_controls(&masters)
    );
    let output = output.unwrap_or(format!("{name}-support.txt").into());
    std::fs::write(&output, whole).with_context(|| format!("cannot write {}", output.display()))?;
    Ok(print_line(&output.display().to_string())?)
}
