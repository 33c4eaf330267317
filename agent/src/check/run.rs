//! Runs every check in turn.

use anyhow::Context;

use super::report::{Outcome, Report};
use super::system::{cgroups, disk, kernel, network};
use super::{container, master};
use crate::config::Config;
use crate::facts::custom::CustomFacts;
use crate::host::root::Root;
use crate::runtime::Runtime;
use crate::state::State;
use crate::{facts, runtime};

pub async fn run(config: &Config, image: Option<String>) -> Report {
    let (root, mut report) = (Root::live(), Report::default());
    let survey = facts::survey(
        &root,
        config,
        &CustomFacts::default().refreshed(&config.facts_dir).await,
        None,
    );
    let state = State::inspect(&config.state_dir);
    let membership = state.as_ref().and_then(|state| state.membership().ok().flatten());

    report.require("kernel", kernel(&survey, &root));
    match cgroups(&root) {
        Ok(found) => report.warn_if("cgroups", survey.fault("LimitsNotEnforced"), &found),
        error => report.require("cgroups", error),
    }

    let socket =
        config.runtime.clone().or(membership.as_ref().map(|membership| membership.runtime.clone()));
    match runtime::find(socket).await {
        Ok(socket) => {
            let runtime =
                Runtime { board: survey.board(), ..Runtime::new(socket.clone(), "check", "check") };
            let version =
                runtime.version().await.map(|version| format!("{version} at {}", socket.display()));
            report.require("runtime", version.map_err(Into::into));
            report.require("container", container::start(&runtime).await);
            if let Some(image) = image {
                let pulled = runtime.pull(&image, &[]).await.map(|()| format!("pulled {image}"));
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

    match network(&root).await {
        Ok(found) => report.add("network", Outcome::Pass, found),
        Err(error) => report.add(
            "network",
            Outcome::Warn,
            format!("pods will reach no other board: {error:#}"),
        ),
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
