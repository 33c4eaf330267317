//! `drupe settings`.

use anyhow::{Context, ensure};
use drupe_model::Kind;
use drupe_model::kinds::settings::{NAME, SettingsSpec};
use drupe_model::problem::closest;
use hyper::Method;
use serde_json::{Value, json};

use crate::client::{Client, path};
use crate::output;
use crate::output::{Json, print_line, print_note};

#[derive(clap::Args)]
#[command(after_help = "\
Settings, all false by default:
  enablePlacementOptions   binds each workload to its plane
  allowAdminsOnManagers    administrators' new workloads may run on manager nodes
  allowUsersOnManagers     all users' and service accounts' new workloads may run there too

Example:
  drupe settings enablePlacementOptions=true")]
pub struct Options {
    /// The settings to change. With none, the command prints the current settings
    #[arg(value_name = "SETTING=BOOL", value_parser = change)]
    changes: Vec<(String, bool)>,
    /// Make the change even if some workloads would then fit on no board
    #[arg(long)]
    force: bool,
    /// Print the whole object
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

fn change(text: &str) -> Result<(String, bool), String> {
    let (name, value) = text.split_once('=').unwrap_or((text, ""));
    let known = json!(SettingsSpec::default());
    let names: Vec<_> = known
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys())
        .map(String::as_str)
        .collect();
    match (closest(name, names.iter().copied()), value.parse()) {
        (Some(near), Ok(value)) if near == name => Ok((name.into(), value)),
        (Some(near), _) => Err(format!("write {near}=true or {near}=false")),
        (None, _) => Err(format!("choose from {}", names.join(", "))),
    }
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let key = client.key(Kind::Settings, NAME);
    if !options.changes.is_empty() {
        let patch = json!({ "spec": options.changes.into_iter().collect::<Value>() });
        client.send(Method::PATCH, &path(&key, &[("dryRun", "All")]), Some(&patch)).await?;
        client.warnings.iter().for_each(|warning| print_note(&format!("warning: {warning}")));
        ensure!(
            options.force || client.warnings.is_empty(),
            "nothing was changed\n  fix the workloads in the warnings above first, or add --force"
        );
        client.send(Method::PATCH, &path(&key, &[]), Some(&patch)).await?;
    }
    let settings = client.send(Method::GET, &path(&key, &[]), None).await?;
    if options.output.is_some() {
        return Ok(output::json(&settings)?);
    }
    let settings = settings["spec"].as_object().context("the master sent no settings")?;
    Ok(settings.iter().try_for_each(|(name, value)| print_line(&format!("{name}={value}")))?)
}
