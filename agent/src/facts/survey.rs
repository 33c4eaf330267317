//! Collects all of the board's facts, with the evidence for each detected label.

use std::collections::BTreeMap;
use std::fmt;

use drupe_wire::Labels;
use drupe_wire::report::{Condition, Facts};
use serde_json::{Value, json};

use super::arch::Arch;
use super::custom::CustomFacts;
use super::{arch, board, devices, health, network, resources, ssd};
use crate::config::Config;
use crate::host::image::image;
use crate::host::root::{Root, field};
use crate::runtime::Board;
use crate::state::Outbox;

pub struct Survey {
    facts: Facts,
    conditions: Vec<Condition>,
    /// Why each detected label has its value.
    evidence: BTreeMap<String, String>,
    board: Board,
    pub(super) celsius: Option<f64>,
}

/// Detects the board's facts. `previous` provides hysteresis, so that a reading near a threshold is
/// not reported again and again.
pub fn survey(
    root: &Root,
    config: &Config,
    custom: &CustomFacts,
    previous: Option<&Survey>,
) -> Survey {
    let network = network::detect(if root.is_live() { network::interfaces() } else { Vec::new() });
    let capacity = resources::capacity(root, &config.state_dir);
    let release = root.text("/etc/os-release").unwrap_or_default();
    let (image, image_version) = image(root).unwrap_or_default();
    let facts = Facts {
        declared: config.labels.clone(),
        allocatable: resources::allocatable(&capacity, config),
        capacity,
        addresses: network.addresses,
        devices: devices::offered(root),
        os: field(&release, "PRETTY_NAME", '=').unwrap_or("Linux").into(),
        kernel: root.text("/proc/sys/kernel/osrelease").unwrap_or_default(),
        agent: crate::version().into(),
        image,
        image_version,
        boot_id: root.text("/proc/sys/kernel/random/boot_id").unwrap_or_default(),
        ..Facts::default()
    };

    let detected = arch::detect(root);
    let arch = config.labels.get("arch").and_then(|name| Arch::named(name));
    let arch = arch.or(detected.as_ref().map(|(arch, _)| *arch));
    let board = Board {
        platform: arch.map(|arch| arch.platform),
        limits_memory: resources::has_memory_cgroup(root),
        data_mount: config.data_mount.clone(),
    };
    let mut conditions = health::conditions(root, config, previous.map_or(&[], |p| &p.conditions));
    conditions.push(custom.condition());
    let celsius = health::celsius(root);
    let mut survey = Survey { facts, conditions, evidence: BTreeMap::new(), board, celsius };

    if let Some((arch, evidence)) = detected {
        survey.detect("arch", arch.name, evidence);
    }
    if let Some(arch) = arch {
        survey.detect("kubernetes.io/arch", arch.kubernetes, "Kubernetes' name for arch");
    }
    survey.detect("kubernetes.io/os", "linux", "the agent runs only on Linux");
    let (ssd, evidence) = ssd::detect(root, config.data_mount.as_deref());
    survey.detect("ssd", ssd, evidence);
    survey.detect("public_ip", network.is_public, network.evidence);
    for (key, value, evidence) in board::detect(root) {
        survey.detect(key, value, evidence);
    }
    for (key, present, evidence) in devices::detect(root) {
        survey.detect(key, present, evidence);
    }
    if let Some(celsius) = celsius {
        let was = previous.and_then(|previous| previous.facts.detected.get("temperature"));
        let band = health::band(celsius, was.map(String::as_str));
        survey.detect("temperature", band, format!("the processor is at {celsius:.1} °C"));
    }
    for (program, (key, value)) in custom.labels() {
        survey.detect(key, value, format!("printed by {}", program.display()));
    }
    survey
}

impl Survey {
    fn detect(&mut self, key: &str, value: impl ToString, evidence: impl Into<String>) {
        self.facts.detected.insert(key.into(), value.to_string());
        self.evidence.insert(key.into(), evidence.into());
    }

    pub fn board(&self) -> Board {
        self.board.clone()
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// Returns the message of the condition of this kind, if that condition is true.
    pub fn fault(&self, kind: &str) -> Option<&str> {
        let present = self.conditions.iter().find(|c| c.kind == kind && c.present == Some(true));
        present.map(|condition| condition.message.as_str())
    }

    pub(crate) fn publish(&self, outbox: &Outbox) {
        outbox.set_facts(self.facts.clone());
        self.conditions.iter().for_each(|condition| outbox.set_condition(condition));
    }

    pub fn labels(&self) -> Labels {
        self.facts.detected.clone().into_iter().chain(self.facts.declared.clone()).collect()
    }

    fn why(&self, key: &str) -> String {
        match (self.facts.declared.contains_key(key), self.facts.detected.get(key)) {
            (true, Some(value)) => format!("declared, overruling {value}: {}", self.evidence[key]),
            (true, None) => "declared".into(),
            (false, _) => self.evidence[key].clone(),
        }
    }

    pub fn to_json(&self) -> Value {
        let (facts, labels) = (&self.facts, self.labels());
        let resources = |r: &drupe_wire::report::Resources| json!({ "cpuMillis": r.cpu_millis, "memoryBytes": r.memory_bytes, "diskBytes": r.disk_bytes, "pods": r.pods });
        json!({
            "evidence": labels.keys().map(|key| (key, self.why(key))).collect::<BTreeMap<_, _>>(),
            "labels": labels,
            "platform": self.board.platform,
            "capacity": resources(&facts.capacity),
            "allocatable": resources(&facts.allocatable),
            "addresses": facts.addresses,
            "devices": facts.devices,
            "conditions": self.conditions,
            "temperatureCelsius": self.celsius,
            "os": facts.os,
            "kernel": facts.kernel,
            "agent": facts.agent,
            "image": facts.image,
            "imageVersion": facts.image_version,
        })
    }
}

impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Facts { capacity, allocatable, addresses, os, kernel, .. } = &self.facts;
        let labels: Vec<_> =
            self.labels().iter().map(|(k, v)| (format!("{k}={v}"), self.why(k))).collect();
        let width = labels.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
        writeln!(f, "{:width$}   EVIDENCE", "ATTRIBUTE")?;
        for (label, why) in labels {
            writeln!(f, "{label:width$}   {why}")?;
        }
        writeln!(f, "\nSystem:     {os}, kernel {kernel}")?;
        writeln!(f, "CPU:        {}m, {}m for pods", capacity.cpu_millis, allocatable.cpu_millis)?;
        writeln!(
            f,
            "Memory:     {} MiB, {} MiB for pods",
            capacity.memory_bytes >> 20,
            allocatable.memory_bytes >> 20
        )?;
        writeln!(
            f,
            "Disk:       {} MiB, {} MiB for pods",
            capacity.disk_bytes >> 20,
            allocatable.disk_bytes >> 20
        )?;
        let addresses: Vec<_> = addresses.iter().map(|address| address.ip.as_str()).collect();
        writeln!(
            f,
            "Addresses:  {}",
            if addresses.is_empty() { "none".into() } else { addresses.join(", ") }
        )?;
        for condition in self.conditions.iter().filter(|condition| condition.present == Some(true))
        {
            writeln!(f, "Warning:    {}", condition.message)?;
        }
        Ok(())
    }
}
