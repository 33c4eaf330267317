//! The results of the checks, as text and as JSON.

use std::fmt;

use anyhow::ensure;
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Outcome {
    Pass,
    /// The board will work, but not as well as it could.
    Warn,
    Fail,
    /// The check could not run, because something that it needs is missing.
    Skip,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    outcome: Outcome,
    /// What the check found. After a failure or a warning, it also says what to do.
    message: String,
}

#[derive(Default)]
pub struct Report(Vec<Check>);

impl Report {
    pub(super) fn add(&mut self, name: &'static str, outcome: Outcome, message: impl Into<String>) {
        self.0.push(Check { name, outcome, message: message.into() });
    }

    pub(super) fn require(&mut self, name: &'static str, result: anyhow::Result<String>) {
        match result {
            Ok(found) => self.add(name, Outcome::Pass, found),
            Err(error) => self.add(name, Outcome::Fail, format!("{error:#}")),
        }
    }

    pub(super) fn warn_if(&mut self, name: &'static str, fault: Option<&str>, otherwise: &str) {
        self.add(
            name,
            if fault.is_some() { Outcome::Warn } else { Outcome::Pass },
            fault.unwrap_or(otherwise),
        );
    }

    pub fn result(&self) -> anyhow::Result<()> {
        let failed: Vec<_> = self
            .0
            .iter()
            .filter(|check| check.outcome == Outcome::Fail)
            .map(|check| check.name)
            .collect();
        ensure!(
            failed.is_empty(),
            "this board is not fit to be a node; fix: {}",
            failed.join(", ")
        );
        Ok(())
    }

    pub fn to_json(&self) -> Value {
        json!({ "fit": self.result().is_ok(), "checks": self.0 })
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
        self.result().map_or(Ok(()), |()| writeln!(f, "\nThis board is fit to be a node."))
    }
}
