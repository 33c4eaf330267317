//! `drupe apply`.

mod changes;
mod watch;

use std::path::PathBuf;

use anyhow::ensure;
use drupe_model::Object;
use drupe_model::api::plan::Request;

use super::rollout::status::{Watch, follow};
use crate::client::Client;
use crate::images::{build, downloads, local};
use crate::manifests::apply::{Step, dry_run_all};
use crate::manifests::stack;
use crate::output::{Json, print_line, print_note};
use crate::{manifests, output, values};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  drupe apply -f examples/web.yaml
  drupe apply -f compose.yaml --node-selector site=barn
  drupe apply -f compose.yaml -f compose.prod.yaml
  drupe apply -f compose.yaml --watch bench-pi
  drupe apply -f examples --dry-run")]
pub struct Options {
    /// A file, a folder of .yaml, .yml, .json and .service files, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    boards: manifests::StackPlacement,
    /// Have the master validate everything, but build and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Build nothing. A service runs its `image`, or else the image that it has now
    #[arg(long)]
    no_build: bool,
    /// After a build, do not wait for the rollout
    #[arg(short, long)]
    detach: bool,
    /// Build and apply a Compose stack again at each save, on this board alone, and print its logs
    #[arg(long, value_name = "NODE", value_parser = values::node)]
    #[arg(conflicts_with_all = ["dry_run", "no_build", "detach", "output", "node_selector", "all_boards"])]
    watch: Option<String>,
    #[command(flatten)]
    builder: local::Choice,
    /// Print the resulting objects
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

pub async fn run(
    options: Options,
    namespace: Option<&str>,
    client: impl FnOnce() -> anyhow::Result<Client>,
) -> anyhow::Result<()> {
    if let Some(node) = &options.watch {
        return watch::run(&options, node, client()?).await;
    }
    let manifests = manifests::read(&options.files, &options.boards, namespace)?;
    manifests::warn(&manifests);
    let mut client = client()?;
    let mut checked = dry_run_all(manifests, &mut client).await?;
    let built = Vec::from_iter(
        checked.iter().filter(|(step, _)| has_builds(step)).map(|(step, _)| step.key.clone()),
    );
    let builds = !built.is_empty() && !options.no_build && !options.dry_run;
    if builds {
        build::build_all(&mut checked, &options.builder, None, &mut client).await?;
        let objects = checked.iter().map(|(_, result)| result.clone());
        match downloads::plan(objects, Request::default(), &mut client).await {
            Ok(plan) => plan.downloads.iter().for_each(|it| print_note(&downloads::describe(it))),
            Err(error) => print_note(&format!(
                "warning: cannot tell what the boards will download: {error:#}"
            )),
        }
    } else {
        let unbuilt = build::keep_images(&mut checked)?.join(", ");
        ensure!(
            unbuilt.is_empty() || options.dry_run,
            "nothing has been built for {unbuilt} yet\n  leave out --no-build, or name an `image`"
        );
    }

    let results = send_all(checked, &options, &mut client).await?;
    if options.output.is_some() {
        output::json(&output::one_or_list(results.iter().map(Object::to_json).collect(), false))?;
    } else if builds && !options.detach {
        for key in built {
            follow(&key, &Watch::after_a_build(), client.another()).await?;
        }
    }
    Ok(())
}

fn has_builds(step: &Step) -> bool {
    !step.manifest.source.document.builds.is_empty()
}

async fn send_all(
    checked: Vec<(Step, Object)>,
    options: &Options,
    client: &mut Client,
) -> anyhow::Result<Vec<Object>> {
    let (mut results, mode) = (Vec::new(), if options.dry_run { " (dry run)" } else { "" });
    let report = |line: String| if options.output.is_none() { print_line(&line) } else { Ok(()) };
    for (step, mut result) in checked {
        if !options.dry_run {
            result = step.send(client, "").await?;
            stack::prune(&result, client).await?;
        }
        report(format!("{} {}{mode}", step.key, step.verb(&result)))?;
        results.push(result);
    }
    if !options.dry_run {
        let removed = stack::remove_former_parts(&results, client).await?;
        removed.iter().try_for_each(|key| report(format!("{key} deleted")))?;
    }
    Ok(results)
}
