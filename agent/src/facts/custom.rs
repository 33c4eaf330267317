//! Custom facts: labels that the user's executables print as `KEY=VALUE` lines.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Error, anyhow, ensure};
use drupe_config::settings::check_declared_label;
use drupe_config::text;
use drupe_wire::Labels;
use drupe_wire::report::Condition;
use drupe_wire::text::sanitize;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

const MAX_PROGRAMS: usize = 16;
const MAX_OUTPUT_BYTES: usize = 4096;
/// This leaves room for the built-in labels within the limit on detected labels.
const MAX_LABELS: usize = 48;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct CustomFacts {
    outputs: BTreeMap<PathBuf, Labels>,
    faults: Vec<String>,
}

impl CustomFacts {
    /// Runs the programs in `dir` again. A program that fails keeps its previous labels, so that a
    /// brief failure moves no workload.
    pub async fn refreshed(mut self, dir: &Path) -> Self {
        let mut next = Self::default();
        let programs = programs(dir);
        if programs.len() > MAX_PROGRAMS {
            next.faults.push(format!("{} has over {MAX_PROGRAMS} programs", dir.display()));
        }
        // The programs run concurrently, so the total time is that of the slowest.
        let runs: Vec<_> = programs
            .into_iter()
            .take(MAX_PROGRAMS)
            .map(|path| (tokio::spawn(run(path.clone())), path))
            .collect();
        for (run, path) in runs {
            let room = MAX_LABELS.saturating_sub(next.labels().count());
            let labels = run.await.map_err(Error::from).flatten().and_then(|labels| {
                ensure!(
                    labels.len() <= room,
                    "all programs together may print {MAX_LABELS} labels"
                );
                Ok(labels)
            });
            let labels = labels.unwrap_or_else(|error| {
                next.faults.push(format!("{}: {error:#}", path.display()));
                self.outputs.remove(&path).unwrap_or_default()
            });
            tracing::debug!(program = %path.display(), labels = labels.len(), "ran a custom facts program");
            next.outputs.insert(path, labels);
        }
        next
    }

    /// Returns each label with its program. They are sorted by the program's name, so a later
    /// program overrides an earlier one.
    pub fn labels(&self) -> impl Iterator<Item = (&Path, (&String, &String))> {
        self.outputs
            .iter()
            .flat_map(|(path, labels)| labels.iter().map(move |label| (&**path, label)))
    }

    pub fn condition(&self) -> Condition {
        let (present, message) = (Some(!self.faults.is_empty()), sanitize(&self.faults.join("; ")));
        Condition { kind: "CustomFactsFailing".into(), present, message }
    }
}

/// Lists the executables in `dir`, except hidden files and editors' backups.
fn programs(dir: &Path) -> Vec<PathBuf> {
    let is_program = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_executable =
            path.metadata().is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0);
        is_executable && !name.starts_with('.') && !name.ends_with('~')
    };
    let mut paths: Vec<_> = dir
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(is_program)
        .collect();
    paths.sort();
    paths
}

async fn run(path: PathBuf) -> anyhow::Result<Labels> {
    let mut command = Command::new(path);
    command
        .env_remove("DRUPE_TOKEN")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .process_group(0);
    let mut child = command
        .spawn()
        .context("cannot run it; check its #! line, and that its lines do not end in CRLF")?;
    let output = tokio::time::timeout(TIMEOUT, output(&mut child)).await;
    // The child has an id only while it is still running. Kill its process group, so that its own
    // children end too.
    if let Some(id) = child.id() {
        _ = killpg(Pid::from_raw(id.cast_signed()), Signal::SIGKILL);
    }
    let output = output.map_err(|_| anyhow!("it took over {} s", TIMEOUT.as_secs()))??;
    let label = |line: &str| {
        let (key, value) = line
            .split_once('=')
            .with_context(|| format!("it printed {line:?}, and not KEY=VALUE"))?;
        check_declared_label(key.trim(), value.trim()).map_err(Error::msg)?;
        ensure!(key.trim() != "arch", "arch decides which images are pulled, so set it as a label");
        Ok((key.trim().into(), value.trim().into()))
    };
    text::decode(&output)?.lines().filter(|line| !line.trim().is_empty()).map(label).collect()
}

async fn output(child: &mut Child) -> anyhow::Result<Vec<u8>> {
    let mut output = Vec::new();
    let stdout = child.stdout.take().context("it has no output")?;
    stdout.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut output).await?;
    ensure!(output.len() <= MAX_OUTPUT_BYTES, "it printed over {MAX_OUTPUT_BYTES} bytes");
    let status = child.wait().await?;
    ensure!(status.success(), "it ended with {status}");
    Ok(output)
}
