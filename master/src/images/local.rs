//! The Docker or Podman on the user's machine.

use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use drupe_images::archive::Archive;
use tokio::process::Command;

#[derive(Default, clap::Args)]
pub struct Choice {
    /// The program that has and builds images on this machine [default: docker if it runs, or else podman]
    #[arg(long, value_name = "PROGRAM", env = "DRUPE_BUILDER")]
    builder: Option<String>,
}

pub struct Runtime {
    program: String,
    pub is_podman: bool,
}

impl Choice {
    /// Returns the first runtime for which `test`, a command of the runtime, succeeds.
    pub async fn find(&self, test: &[&str]) -> anyhow::Result<Option<Runtime>> {
        for program in self.builder.as_deref().map_or(vec!["docker", "podman"], |it| vec![it]) {
            let run = async |words: &[&str]| Command::new(program).args(words).output().await;
            match run(test).await {
                Ok(output) if output.status.success() => {
                    // Podman is often installed under Docker's name.
                    let is_podman = run(&["--version"]).await?.stdout.starts_with(b"podman");
                    return Ok(Some(Runtime { program: program.into(), is_podman }));
                }
                Err(error) if self.builder.is_some() => {
                    bail!("cannot run {program}: {error}\n  check --builder")
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

impl Runtime {
    /// Prepares a command whose output goes to stderr, so that stdout holds only what scripts need.
    pub fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.arg(verb).stdin(Stdio::null()).stdout(std::io::stderr()).kill_on_drop(true);
        command
    }

    pub async fn run(&self, command: &mut Command) -> anyhow::Result<()> {
        let status =
            command.status().await.with_context(|| format!("cannot run {}", self.program))?;
        let verb = command.as_std().get_args().next().unwrap_or_default().display();
        ensure!(status.success(), "`{} {verb}` has failed; its reason is above", self.program);
        Ok(())
    }

    pub async fn save(&self, image: &str) -> anyhow::Result<Archive> {
        let dir = tempfile::tempdir()?;
        let (path, quiet) = (dir.path().join("image.tar"), self.is_podman.then_some("--quiet"));
        self.run(self.command("save").args(quiet).arg("--output").arg(&path).args(["--", image]))
            .await?;
        Archive::open(&path)
    }
}
