//! `drupelet check`: whether this board is fit to be a node. It changes nothing that lasts.

mod container;
mod master;

use std::fmt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use crate::config::Config;
use crate::facts::custom::Custom;
use crate::facts::{self, Survey};
use crate::root::Root;
use crate::runtime::{self, Engine};
use crate::state::State;

/// The oldest that Podman and Docker support on current distributions.
const OLDEST_KERNEL: [u32; 2] = [4, 19];

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Pass,
    /// The board will work, but not as well as it could.
    Warn,
    Fail,
    /// Something that it needs is missing.
    Skip,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    outcome: Outcome,
    /// What was found. After a failure or a warning, also what to do.
    message: String,
}

#[derive(Default)]
pub struct Report(Vec<Check>);

pub async fn run(config: &Config, image: Option<String>) -> Report {
    let (root, mut report) = (Root::live(), Report::default());
    let survey =
        facts::survey(&root, config, &Custom::default().refreshed(&config.facts_dir).await, None);
    let state = State::inspect(&config.state_dir);
    let membership = state.as_ref().and_then(|state| state.membership().ok().flatten());

    report.require("kernel", kernel(&survey, &root));
    match cgroups(&root) {
        Ok(found) => report.advise("cgroups", survey.fault("LimitsNotEnforced"), &found),
        error => report.require("cgroups", error),
    }

    let socket =
        config.runtime.clone().or(membership.as_ref().map(|membership| membership.runtime.clone()));
    match runtime::find(socket).await {
        Ok(socket) => {
            let engine =
                Engine { board: survey.board(), ..Engine::new(socket.clone(), "check", "check") };
            let version =
                engine.version().await.map(|version| format!("{version} at {}", socket.display()));
            report.require("runtime", version.map_err(Into::into));
            report.require("container", container::start(&engine).await);
            if let Some(image) = image {
                let pulled = engine.pull(&image, &[]).await.map(|()| format!("pulled {image}"));
                report.require(
                    "registry",
                    pulled.context("check the image's name, and the board's DNS, proxy and clock"),
                );
            }
        }
        Err(error) => {
            report.require("runtime", Err(error));
            report.add("container", Outcome::Skip, "there is no runtime to start one");
        }
    }

    report.require("disk", disk(&survey, &config.state_dir));
    let time = master::check(config, state.as_ref().zip(membership), &mut report).await;
    report.require("clock", master::clock(time));
    for (name, kind) in [
        ("memory", "MemoryPressure"),
        ("power", "UnderVoltage"),
        ("data-mount", "DataDiskMissing"),
        ("facts-dir", "CustomFactsFailing"),
    ] {
        if let Some(fault) = survey.fault(kind) {
            report.add(name, Outcome::Warn, fault);
        }
    }
    report
}

fn kernel(survey: &Survey, root: &Root) -> anyhow::Result<String> {
    let release = &survey.facts().kernel;
    let version: Vec<u32> =
        release.split(['.', '-']).take(2).map(|part| part.parse().unwrap_or(0)).collect();
    let [major, minor] = OLDEST_KERNEL;
    ensure!(
        version[..] >= OLDEST_KERNEL[..],
        "Linux {release} is too old; upgrade to {major}.{minor} or later"
    );
    for namespace in ["net", "pid", "mnt", "ipc", "uts"] {
        let is_there = root.list("/proc/self/ns").iter().any(|name| name == namespace);
        ensure!(
            is_there,
            "the kernel has no {namespace} namespaces; use the distribution's own kernel"
        );
    }
    let arch = survey
        .labels()
        .remove("arch")
        .context("the processor is neither ARM nor x86-64; use a board that is")?;
    Ok(format!("Linux {release}, for {arch} containers"))
}

fn cgroups(root: &Root) -> anyhow::Result<String> {
    match root.text("/sys/fs/cgroup/cgroup.controllers") {
        Some(controllers) if controllers.split(' ').any(|name| name == "cpu") => {
            Ok(format!("version 2, with {controllers}"))
        }
        None if root.resolve("/sys/fs/cgroup/cpu").is_dir() => Ok("version 1".into()),
        _ => bail!(
            "there is no CPU cgroup; mount cgroup2 on /sys/fs/cgroup, and take any cgroup_disable off the kernel's command line"
        ),
    }
}

fn disk(survey: &Survey, state_dir: &Path) -> anyhow::Result<String> {
    let state_dir = std::path::absolute(state_dir)?;
    let nearest = state_dir.ancestors().find(|dir| dir.exists()).unwrap_or(&state_dir);
    let trial = nearest.join(format!(".drupelet-check-{}", std::process::id()));
    let written =
        std::fs::write(&trial, "trial").and_then(|()| std::fs::File::open(&trial)?.sync_all());
    _ = std::fs::remove_file(&trial);
    if let Err(error) = written {
        bail!(
            "cannot write in {}: {error}; run as root, free some space, or choose another --state-dir",
            nearest.display()
        );
    }
    if let Some(fault) = survey.fault("DiskPressure") {
        bail!("{fault}");
    }
    Ok(format!(
        "{} can be written, on a disk of {} MiB",
        nearest.display(),
        survey.facts().capacity.disk_bytes >> 20
    ))
}

impl Report {
    fn add(&mut self, name: &'static str, outcome: Outcome, message: impl Into<String>) {
        self.0.push(Check { name, outcome, message: message.into() });
    }

    fn require(&mut self, name: &'static str, result: anyhow::Result<String>) {
        match result {
            Ok(found) => self.add(name, Outcome::Pass, found),
            Err(error) => self.add(name, Outcome::Fail, format!("{error:#}")),
        }
    }

    fn advise(&mut self, name: &'static str, fault: Option<&str>, otherwise: &str) {
        self.add(
            name,
            if fault.is_some() { Outcome::Warn } else { Outcome::Pass },
            fault.unwrap_or(otherwise),
        );
    }

    pub fn verdict(&self) -> anyhow::Result<()> {
        let failed: Vec<_> = self
            .0
            .iter()
            .filter(|check| check.outcome == Outcome::Fail)
            .map(|check| check.name)
            .collect();
        ensure!(
            failed.is_empty(),
            "this board is not fit to be a node; mend: {}",
            failed.join(", ")
        );
        Ok(())
    }

    pub fn to_json(&self) -> Value {
        json!({ "fit": self.verdict().is_ok(), "checks": self.0 })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check { name, outcome, message } in &self.0 {
            let outcome = match outcome {
                Outcome::Pass => "ok",
                Outcome::Warn => "WARN",
                Outcome::Fail => "FAIL",
                Outcome::Skip => "skip",
            };
            writeln!(
                f,
                "{outcome:4}  {name:9}  {}",
                message.replace("\n  ", &format!("\n{:17}", ""))
            )?;
        }
        self.verdict().map_or(Ok(()), |()| writeln!(f, "\nThis board is fit to be a node."))
    }
}
