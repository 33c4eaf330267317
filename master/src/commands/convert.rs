//! `drupe convert`.

use std::path::PathBuf;

use crate::output::DataFormat;
use crate::{manifests, output};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  drupe convert -f web@1.service\n  drupe convert -f marathon-app.json -o json"
)]
pub struct Options {
    /// A manifest, a Compose file, a fleet unit, a Marathon app, a folder of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    boards: manifests::StackPlacement,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: DataFormat,
}

pub fn run(options: Options, namespace: Option<&str>) -> anyhow::Result<()> {
    let manifests = manifests::read(&options.files, &options.boards, namespace)?;
    manifests::warn(&manifests);
    let item = |manifest: manifests::Manifest| {
        let (key, mut value) = (manifest.object.key(), manifest.source.document.value);
        if let Some(name) =
            namespace.filter(|_| key.kind.is_namespaced() && key.namespace.is_empty())
        {
            value["metadata"]["namespace"] = name.into();
        }
        value
    };
    let items = manifests.into_iter().map(item).collect();
    options.output.print(&output::list(items))
}
