//! `drupe rollout status`.

use std::time::{Duration, Instant};

use anyhow::bail;
use drupe_model::api::progress::Progress;
use drupe_model::{Key, Kind};
use hyper::Method;

use super::Workload;
use crate::client::{Client, path};
use crate::output::{Json, print_line};
use crate::{output, values};

const INTERVAL: Duration = Duration::from_millis(500);
/// A stack's first version has nothing to roll back to, so its boards would keep trying for ever.
const PATIENCE_WITH_FAILURES: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    watch: Watch,
}

#[derive(clap::Args)]
pub struct Watch {
    /// Keep watching. With false, print the current state and exit
    #[arg(short, long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    watch: bool,
    /// Give up after this long, as in 90s or 5m; 0 means never
    #[arg(long, value_name = "TIME", value_parser = values::seconds)]
    timeout: Option<u32>,
    /// Print only the final state
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
    #[arg(skip)]
    ends_on_failures: bool,
}

impl Watch {
    pub fn after_a_build() -> Self {
        Self { watch: true, timeout: None, output: None, ends_on_failures: true }
    }

    pub fn is_json(&self) -> bool {
        self.output.is_some()
    }
}

pub async fn run(options: Options, client: Client) -> anyhow::Result<()> {
    follow(&options.workload.key(&client)?, &options.watch, client).await
}

pub async fn follow(key: &Key, options: &Watch, mut client: Client) -> anyhow::Result<()> {
    let (start, mut shown, mut first_failure) = (Instant::now(), String::new(), None);
    let progress = loop {
        let answer = client.send(Method::GET, &(path(key, &[]) + "/rollout"), None).await?;
        let progress: Progress = serde_json::from_value(answer)?;
        let Progress { updated, pending, failed, offline, .. } = progress;
        let mut text =
            format!("{updated} updated, {pending} pending, {failed} failed, {offline} offline");
        text.extend(progress.notes.iter().map(|note| format!("\n  {note}")));
        if options.output.is_none() && text != shown {
            print_line(&text)?;
            shown = text;
        }
        let limit = options.timeout.filter(|seconds| *seconds > 0);
        let is_late = limit.is_some_and(|seconds| start.elapsed().as_secs() >= seconds.into());
        if progress.is_done || progress.is_halted || is_late || !options.watch {
            break progress;
        }
        if options.ends_on_failures
            && failed > 0
            && first_failure.get_or_insert_with(Instant::now).elapsed() > PATIENCE_WITH_FAILURES
            && pending == 0
        {
            bail!(
                "{key} keeps failing, and its boards keep trying\n  run `drupe logs {}`",
                short(key)
            );
        }
        tokio::time::sleep(INTERVAL).await;
    };
    options.output.map(|_| output::json(&progress)).transpose()?;
    match progress {
        Progress { is_halted: true, is_paused: true, .. } => {
            bail!("the rollout of {key} is paused\n  run `drupe rollout resume {}`", short(key))
        }
        Progress { is_halted: true, .. } if key.kind == Kind::Upgrade => {
            bail!(
                "the rollout of {key} is halted\n  fix the cause and run `drupe upgrade {}` again",
                key.name
            )
        }
        Progress { is_halted: true, .. } => bail!(
            "the rollout of {key} is halted\n  apply a version that works, or run `drupe rollout undo {}`",
            short(key)
        ),
        Progress { is_done: false, .. } if options.watch => {
            bail!("{key} is not rolled out yet, and its rollout continues")
        }
        Progress { is_done: true, offline, .. } if options.output.is_none() => {
            let rest = if offline > 0 {
                "; the boards that are offline follow when they are back"
            } else {
                ""
            };
            Ok(print_line(&format!("{key} is rolled out{rest}"))?)
        }
        _ => Ok(()),
    }
}

fn short(key: &Key) -> String {
    format!("{}/{}", Kind::name(key.kind).to_lowercase(), key.name)
}
