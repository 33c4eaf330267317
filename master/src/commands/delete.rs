//! `drupe delete`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::bail;
use drupe_model::{Key, Kind, Object};
use hyper::Method;
use serde_json::json;

use crate::client::{Client, is_not_found, path};
use crate::manifests::stack;
use crate::output::{Json, print_line, print_note};
use crate::select::Selector;
use crate::{manifests, output};

/// How long to wait for a deletion, on top of the pod's grace period.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(after_help = "\
Deleting a node disconnects its board, revokes its certificate and deletes its pods.

Examples:
  drupe delete deployment web
  drupe delete -f app.yaml
  drupe delete pod web-x7k2p --force")]
pub struct Options {
    /// A kind followed by any number of names, or KIND/NAME
    #[arg(value_name = "KIND [NAME]", required_unless_present = "files")]
    what: Vec<String>,
    /// Delete what these files or folders define
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1.., conflicts_with_all = ["what", "labels", "all_namespaces", "all"])]
    files: Vec<PathBuf>,
    #[command(flatten)]
    selector: Selector,
    /// Delete all objects of this kind
    #[arg(long)]
    all: bool,
    /// The seconds that a pod gets between SIGTERM and SIGKILL [default: the pod's own setting]
    #[arg(long, value_name = "SECONDS")]
    grace_period: Option<u32>,
    /// Remove a pod from the API at once. An offline board keeps running it until it reconnects
    #[arg(long)]
    force: bool,
    /// What to do with the objects that these own. A deletion in the foreground waits for them
    #[arg(long, value_name = "MODE", default_value = "background", value_parser = ["background", "foreground", "orphan"])]
    cascade: String,
    /// Wait until the objects are gone
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    wait: bool,
    /// Succeed even if an object does not exist
    #[arg(long)]
    ignore_not_found: bool,
    /// Print the deleted objects
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    // To the API, zero means "do not wait for the board". Only --force may ask for that.
    let grace =
        if options.force { Some(0) } else { options.grace_period.map(|seconds| seconds.max(1)) };
    let policy = options.cascade[..1].to_uppercase() + &options.cascade[1..];
    let (mut deleted, mut errors) = (Vec::new(), Vec::new());
    for key in keys(&options, &mut client).await? {
        match client
            .send(
                Method::DELETE,
                &path(&key, &[]),
                Some(&json!({ "gracePeriodSeconds": grace, "propagationPolicy": policy })),
            )
            .await
        {
            Ok(object) => deleted.push(Object::deserialize(key.kind, object)?),
            // Deleting an owner may already have deleted other selected objects.
            Err(error) if is_not_found(&error) && (options.ignore_not_found || options.all) => {}
            Err(error) => errors.push(format!("{error:#}")),
        }
    }
    match options.output {
        Some(Json::Json) => {
            let is_selection = options.all || !options.selector.labels.is_empty();
            let items = deleted.iter().map(Object::to_json).collect();
            output::json(&output::one_or_list(items, is_selection))?
        }
        None => deleted
            .iter()
            .try_for_each(|object| print_line(&format!("{} deleted", object.key())))?,
    }
    for object in deleted.iter().filter(|object| options.wait && object.metadata().is_deleted()) {
        wait_until_gone(object, &mut client).await?;
    }
    for object in &deleted {
        stack::prune(object, &mut client).await?;
    }
    manifests::fail_if_any(&errors)
}

async fn keys(options: &Options, client: &mut Client) -> anyhow::Result<Vec<Key>> {
    if !options.files.is_empty() {
        let mut manifests =
            manifests::read(&options.files, &Default::default(), Some(client.namespace()))?;
        stack::prepare_deletion(&mut manifests, client).await?;
        let keys = manifests.into_iter().map(|manifest| manifest.key(client));
        let mut keys = keys.collect::<anyhow::Result<Vec<_>>>()?;
        // Namespaces are deleted after the objects in them.
        keys.sort_by_key(|key| key.kind);
        return Ok(keys);
    }
    let keys = options.selector.keys(&options.what, client)?;
    options.selector.require_explicit(&keys, options.all)?;
    if keys.iter().all(|key| !key.name.is_empty()) {
        return Ok(keys);
    }
    let found = options.selector.fetch(&keys, client).await?;
    if found.is_empty() {
        print_note("No resources found.");
    }
    Ok(found.iter().map(Object::key).collect())
}

pub async fn wait_until_gone(object: &Object, client: &mut Client) -> anyhow::Result<()> {
    let (key, metadata, start) = (object.key(), object.metadata(), Instant::now());
    let timeout =
        TIMEOUT + Duration::from_secs(metadata.deletion_grace_period_seconds.unwrap_or(30).into());
    let mut announced = false;
    while client.find(&key).await?.is_some_and(|found| found.metadata().uid == metadata.uid) {
        if start.elapsed() > timeout {
            match key.kind {
                _ if !metadata.finalizers.is_empty() => {
                    bail!(
                        "{key} still exists, and waits for the finalizers {}",
                        metadata.finalizers.join(", ")
                    )
                }
                Kind::PersistentVolumeClaim => {
                    bail!("{key} still exists, and will be deleted when no pod uses it")
                }
                Kind::PersistentVolume => bail!(
                    "{key} still exists, and will be deleted when its boards have erased it\n  they must be online, and have a current agent"
                ),
                _ => {}
            }
            bail!(
                "{key} still exists, and will be deleted when its board is back\n  `drupe delete pod NAME --force` removes a pod at once"
            );
        }
        if start.elapsed() > Duration::from_secs(2) && !std::mem::replace(&mut announced, true) {
            print_note(&format!(
                "Waiting for {key} to be deleted. Ctrl-C stops waiting, but does not cancel the deletion."
            ));
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}
