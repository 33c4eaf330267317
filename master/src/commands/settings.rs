//! `drupe settings`.

use anyhow::{Context, ensure};
use drupe_model::Kind;
use drupe_model::Settings;
use drupe_model::kinds::settings::NAME;
use drupe_model::problem::closest;
use drupe_model::resource::Resource;
use hyper::Method;
use serde_json::{Value, json};

use crate::client::{Client, path};
use crate::output;
use crate::output::{Json, print_line, print_note};

#[derive(clap::Args)]
#[command(after_help = "\
Switches, all false by default:
  enablePlacementOptions   binds each workload to its plane
  allowAdminsOnManagers    administrators' new workloads may run on manager nodes
  allowUsersOnManagers     all users' and service accounts' new workloads may run there too

The network between boards:
  podRange                 the pods' addresses, with a /24 for each board [default: 240.0.0.0/6]
  serviceRange             the Services' addresses [default: 244.0.0.0/16]
  relayMegabits            what a relay carries from each board per second [default: 20]

Images of other registries:
  imagePulls               Master: boards get them only from the master. Direct: only from the
                           registry. Auto: from the master if it can [default: Auto]

Examples:
  drupe settings enablePlacementOptions=true
  drupe settings podRange=10.42.0.0/16 serviceRange=10.43.0.0/16")]
pub struct Options {
    /// The settings to change. With none, the command prints the current settings
    #[arg(value_name = "SETTING=VALUE", value_parser = change)]
    changes: Vec<(String, Value)>,
    /// Make the change even if the master warns about it
    #[arg(long)]
    force: bool,
    /// Print the whole object
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

fn change(text: &str) -> Result<(String, Value), String> {
    let (name, value) = text.split_once('=').unwrap_or((text, ""));
    let mut defaults = Settings::default();
    defaults.set_defaults();
    let defaults = json!(defaults.spec);
    let names = Vec::from_iter(
        defaults.as_object().into_iter().flat_map(|it| it.keys()).map(String::as_str),
    );
    let near = closest(name, names.iter().copied())
        .ok_or_else(|| format!("choose from {}", names.join(", ")))?;
    let (parsed, form) = match &defaults[near] {
        Value::Bool(_) => {
            (value.parse().ok().map(Value::Bool), format!("{near}=true or {near}=false"))
        }
        Value::String(default) => {
            (Some(value.into()).filter(|_| !value.is_empty()), format!("it as in {near}={default}"))
        }
        default => {
            (value.parse::<u32>().ok().map(Into::into), format!("it as in {near}={default}"))
        }
    };
    parsed.filter(|_| near == name).map(|value| (name.into(), value)).ok_or(format!("write {form}"))
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let key = client.key(Kind::Settings, NAME);
    if !options.changes.is_empty() {
        let patch = json!({ "spec": options.changes.into_iter().collect::<Value>() });
        client.send(Method::PATCH, &path(&key, &[("dryRun", "All")]), Some(&patch)).await?;
        client.warnings.iter().for_each(|warning| print_note(&format!("warning: {warning}")));
        ensure!(
            options.force || client.warnings.is_empty(),
            "nothing was changed\n  deal with the warnings above first, or add --force"
        );
        client.send(Method::PATCH, &path(&key, &[]), Some(&patch)).await?;
    }
    let settings = client.send(Method::GET, &path(&key, &[]), None).await?;
    if options.output.is_some() {
        return Ok(output::json(&settings)?);
    }
    let settings = settings["spec"].as_object().context("the master sent no settings")?;
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    Ok(settings
        .iter()
        .try_for_each(|(name, value)| print_line(&format!("{name}={}", text(value))))?)
}
