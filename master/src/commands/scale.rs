//! `drupe scale`.

use anyhow::ensure;
use serde_json::json;

use crate::client::Client;
use crate::output::print_line;
use crate::select::Selector;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  drupe scale deployment/web --replicas 3")]
pub struct Options {
    /// A kind followed by any number of names, or KIND/NAME
    #[arg(value_name = "KIND NAME", required = true)]
    what: Vec<String>,
    #[command(flatten)]
    selector: Selector,
    /// Scale all objects of this kind
    #[arg(long)]
    all: bool,
    /// The number of pods, or of a node group's machines
    #[arg(long, value_name = "COUNT")]
    replicas: u32,
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let keys = options.selector.keys(&options.what, &client)?;
    options.selector.require_explicit(&keys, options.all)?;
    for key in &keys {
        ensure!(
            key.kind.is_scalable(),
            "a {} has no replicas\n  name a Deployment, a StatefulSet or a NodeGroup",
            key.kind.name()
        );
    }
    for object in options.selector.fetch_to_change(&keys, &mut client).await? {
        client.patch(&object.key(), json!({ "spec": { "replicas": options.replicas } })).await?;
        print_line(&format!("{} scaled", object.key()))?;
    }
    Ok(())
}
