//! `drupe apply`.

use std::path::PathBuf;

use crate::client::Client;
use crate::manifests::apply::dry_run_all;
use crate::manifests::stack;
use crate::output::{Json, print_line};
use crate::{manifests, output};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  drupe apply -f examples/web.yaml\n  drupe apply -f compose.yaml --node-selector site=barn\n  drupe apply -f examples --dry-run"
)]
pub struct Options {
    /// A file, a folder of .yaml, .yml, .json and .service files, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    boards: manifests::StackPlacement,
    /// Have the master validate everything, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the resulting objects
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

pub async fn run(
    options: Options,
    client: impl FnOnce() -> anyhow::Result<Client>,
) -> anyhow::Result<()> {
    let manifests = manifests::read(&options.files, &options.boards)?;
    manifests::warn(&manifests);
    let mut client = client()?;
    let checked = dry_run_all(manifests, &mut client).await?;

    let mut results = Vec::new();
    for (step, mut result) in checked {
        if !options.dry_run {
            result = step.send(&mut client, "").await?;
            stack::prune(&result, &mut client).await?;
        }
        if options.output.is_none() {
            print_line(&format!(
                "{} {}{}",
                step.key,
                step.verb(&result),
                if options.dry_run { " (dry run)" } else { "" }
            ))?;
        }
        results.push(result.to_json());
    }
    if options.output.is_some() {
        output::json(&output::one_or_list(results, false))?;
    }
    Ok(())
}
