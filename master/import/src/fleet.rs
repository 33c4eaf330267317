//! Converts a CoreOS fleet unit that starts `docker run` to a Deployment or a DaemonSet.

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::meta::Metadata;
use drupe_model::node_labels::HOSTNAME_LABEL;
use drupe_model::pod_spec::affinity::{NodeTerm, PodTerm};
use drupe_model::pod_spec::container::Pull;
use drupe_model::pod_spec::{PodSpec, PodTemplate};
use drupe_model::problem::{closest, quote};
use drupe_model::selector::{LabelSelector, Operator, Requirement};
use drupe_model::workload::{Strategy, StrategyType};
use drupe_model::{Labels, Shared};
use drupe_wire::names;

use crate::docker_run::Run;
use crate::file::{Document, Note};
use crate::unit::Entry;
use crate::{docker_run, pattern, plain_name, unit, workload};

/// The label that `MachineOf` and `Conflicts` in other units match. A label cannot contain `@`, so
/// it is replaced with `_`.
const UNIT_LABEL: &str = "drupe.io/unit";
const OPTIONS: [&str; 5] = ["MachineMetadata", "MachineID", "MachineOf", "Conflicts", "Global"];
/// Options that are ignored. They only control the `docker` process, which the agent replaces.
const IGNORED_OPTIONS: &str = "Documentation RestartSec TimeoutStartSec TimeoutSec KillMode NotifyAccess StartLimitInterval StartLimitBurst";

pub fn convert(name: Option<&str>, text: &str) -> Result<Document, Vec<Note>> {
    let entries = unit::parse(text).map_err(|note| vec![note])?;
    let stem = stem(name).map_err(|message| vec![Note { line: None, message }])?;
    let mut unit = Unit { stem, ..Unit::default() };
    // Read `Environment` first, because it also applies to commands on earlier lines.
    let (variables, others): (Vec<_>, Vec<_>) =
        entries.iter().partition(|e| e.key == "Environment");
    let mut errors = Vec::new();
    for entry in variables.into_iter().chain(others) {
        errors.extend(unit.take(entry).err().map(|cause| entry.note(cause)));
    }
    if errors.is_empty() { unit.finish().map_err(|note| vec![note]) } else { Err(errors) }
}

fn stem(name: Option<&str>) -> Result<&str, String> {
    let stem = name.and_then(|name| name.strip_suffix(".service"));
    let stem = stem.ok_or("a unit takes its name from its file\n  save it as NAME.service")?;
    if stem.ends_with('@') {
        return Err(format!("it is a template\n  name an instance, as in {stem}1.service"));
    }
    names::label_value(&unit_label(&format!("{stem}.service")))
        .map_err(|rule| format!("its name {rule}"))?;
    Ok(stem)
}

fn unit_label(name: &str) -> String {
    name.replace('@', "_")
}

#[derive(Default)]
struct Unit<'a> {
    stem: &'a str,
    description: Option<&'a str>,
    variables: Labels,
    run: Option<(u64, Run)>,
    pulls: bool,
    grace: Option<u32>,
    metadata: BTreeMap<String, BTreeSet<String>>,
    machine_id: Option<(&'a Entry, String)>,
    machine_of: Option<(&'a Entry, String)>,
    conflicts: Vec<Requirement>,
    is_global: bool,
    warnings: Vec<Note>,
}

impl<'a> Unit<'a> {
    fn take(&mut self, entry: &'a Entry) -> Result<(), String> {
        let value = || unit::expand_specifiers(&entry.value, self.stem);
        let is_basic = |name: &str| name.ends_with(".target") || name.starts_with("docker.");
        match (entry.section, &*entry.key) {
            ("X-Fleet", _) => return self.rule(entry),
            ("Install", _) => {}
            (_, key) if IGNORED_OPTIONS.split(' ').any(|ignored| ignored == key) => {}
            ("Unit", "Description") => self.description = Some(&entry.value),
            ("Unit", "After" | "Before" | "Requires" | "Wants" | "BindsTo" | "PartOf") => {
                if !entry.value.split_whitespace().all(is_basic) {
                    self.warnings.push(entry.note("is left out: workloads start in no order"));
                }
            }
            ("Service", "Restart") if entry.value == "always" => {}
            ("Service", "Restart") => {
                self.warnings.push(entry.note("is left out: Drupe always restarts"))
            }
            ("Service", "Type") if entry.value != "oneshot" => {}
            ("Service", "User" | "EnvironmentFile" | "TimeoutStopSec") => {
                self.warnings.push(entry.note("has no effect in Drupe, and is left out"));
            }
            ("Service", "Environment") => {
                for word in unit::words(&value()?)? {
                    let (name, value) = word.split_once('=').ok_or("must be NAME=VALUE")?;
                    self.variables.insert(name.into(), value.into());
                }
            }
            ("Service", "ExecStart" | "ExecStartPre" | "ExecStop" | "ExecStopPost") => {
                return self.command(entry, &value()?);
            }
            _ => return Err("is not supported by Drupe".into()),
        }
        Ok(())
    }

    fn command(&mut self, entry: &Entry, text: &str) -> Result<(), String> {
        let mut words =
            unit::substitute(unit::words(text.trim_start_matches('-'))?, &self.variables)?;
        let program = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        if let [shell, flag, script] = &words[..]
            && matches!((&*program(shell), &**flag), ("sh" | "bash", "-c"))
        {
            if script.contains(|c| "$`;&|<>()*?#~{[\\".contains(c)) {
                return Err("is a shell script\n  make it a plain `docker run`".into());
            }
            words = unit::words(script.trim().trim_start_matches("exec "))?;
        }
        if words.get(1).is_some_and(|word| word == "container") {
            words.remove(1);
        }
        let (verb, rest) = match &words[..] {
            [docker, verb, rest @ ..] if matches!(&*program(docker), "docker" | "podman") => {
                (&**verb, rest)
            }
            _ => ("", &[][..]),
        };
        match (&*entry.key, verb) {
            ("ExecStart", "run") if self.run.is_none() => {
                let run = docker_run::parse(rest, &self.variables)?;
                self.warnings.extend(run.warnings.iter().map(|warning| entry.note(warning)));
                self.run = Some((entry.line, run));
            }
            ("ExecStart", _) => return Err("must be the unit's one `docker run`".into()),
            (_, "pull") => self.pulls = true,
            ("ExecStop", "stop") if rest.len() > 1 => {
                let flags = rest[..rest.len() - 1].concat();
                let seconds =
                    ["--timeout", "--time", "-t"].iter().find_map(|flag| flags.strip_prefix(flag));
                let seconds = seconds.and_then(|text| text.trim_start_matches('=').parse().ok());
                self.grace = Some(seconds.ok_or("takes only -t SECONDS and the container's name")?);
            }
            ("ExecStop", "kill") if rest.len() > 1 => return Err("cannot choose a signal".into()),
            (_, "kill" | "rm" | "stop") => {}
            _ => return Err("is not supported, except for docker's pull, kill, rm and stop".into()),
        }
        Ok(())
    }

    fn rule(&mut self, entry: &'a Entry) -> Result<(), String> {
        let text = unit::expand_specifiers(&entry.value, self.stem)?;
        if let Some(sign) = drupe_config::text::pasted_character_hint(&text) {
            return Err(format!("is unreadable: {sign}"));
        }
        // fleet splits a value only if it starts and ends with a double quote.
        let is_list = text.starts_with('"') && text.ends_with('"');
        let values = if is_list { unit::words(&text)? } else { vec![text] };
        let key = match &*entry.key {
            "X-Conflicts" => "Conflicts",
            "X-ConditionMachineBootID" => "MachineID",
            key => key
                .strip_prefix("X-Condition")
                .filter(|new| OPTIONS[..3].contains(new))
                .unwrap_or(key),
        };
        for value in values {
            match key {
                _ if value.is_empty() => return Err("has no value".into()),
                "MachineMetadata" => self.pair(&value)?,
                "MachineID" => self.machine(entry, value)?,
                "MachineOf" => self.add_machine_of(entry, value)?,
                "Conflicts" => {
                    for glob in value.split_whitespace() {
                        let requirement = pattern::glob(UNIT_LABEL, &unit_label(glob));
                        self.conflicts.push(
                            requirement
                                .map_err(|cause| format!("has {}, which {cause}", quote(glob)))?,
                        );
                    }
                }
                "Global" => {
                    self.is_global = match &*value.to_lowercase() {
                        "true" | "yes" | "1" | "on" | "t" => true,
                        "false" | "no" | "0" | "off" | "f" => false,
                        _ => {
                            return Err(format!("is {}, but must be true or false", quote(&value)));
                        }
                    };
                }
                "Replaces" => {
                    return Err(
                        "is not supported: Drupe moves no pod to make room for another".into()
                    );
                }
                _ => {
                    let hint = closest(key, OPTIONS)
                        .map_or(format!("choose from {}", OPTIONS.join(", ")), |near| {
                            format!("did you mean {near}?")
                        });
                    return Err(format!("is not an option of [X-Fleet]\n  {hint}"));
                }
            }
        }
        Ok(())
    }

    fn pair(&mut self, text: &str) -> Result<(), String> {
        let pair = text
            .split_once('=')
            .filter(|(key, value)| !key.is_empty() && !value.is_empty() && !value.contains('='));
        let (key, value) = pair.ok_or_else(|| {
            format!("has {}, which is not KEY=VALUE, and which fleet would ignore\n  write several as \"a=1\" \"b=2\"", quote(text))
        })?;
        names::label(key, value).map_err(|cause| format!("cannot be converted: {cause}"))?;
        self.metadata.entry(key.into()).or_default().insert(value.into());
        Ok(())
    }

    fn machine(&mut self, entry: &'a Entry, name: String) -> Result<(), String> {
        names::node_name(&name).map_err(|rule| format!("is a node's name here, which {rule}"))?;
        if self.machine_id.is_some() {
            self.warnings.push(entry.note("is left out, because the first one wins"));
        } else if name.len() == 32 && name.chars().all(|c| c.is_ascii_hexdigit()) {
            self.warnings.push(
                entry.note("is read as a node's name; write that in place of the machine's id"),
            );
        }
        self.machine_id.get_or_insert((entry, name));
        Ok(())
    }

    fn add_machine_of(&mut self, entry: &'a Entry, target: String) -> Result<(), String> {
        let label = unit_label(&target);
        names::label_value(&label)
            .map_err(|rule| format!("must be a unit's name, which {rule}"))?;
        if target == format!("{}.service", self.stem) {
            return Err("names the unit itself".into());
        }
        // A required pod affinity needs one pod that matches every term, so it cannot express two
        // targets.
        if self.machine_of.as_ref().is_some_and(|(_, first)| *first != label) {
            return Err(
                "is not supported a second time\n  follow one unit, and have that follow the other"
                    .into(),
            );
        }
        if !target.ends_with(".service") {
            self.warnings.push(
                entry.note("names a unit that is not a .service, so this one will wait forever"),
            );
        }
        self.machine_of = Some((entry, label));
        Ok(())
    }

    /// Refuses the combinations of options that fleet rejects.
    fn check(&self) -> Result<(), Note> {
        match (&self.machine_id, &self.machine_of) {
            (Some((entry, _)), of)
                if of.is_some() || self.is_global || !self.conflicts.is_empty() =>
            {
                Err(entry.note("cannot be combined with MachineOf, Conflicts or Global"))
            }
            (_, Some((entry, _))) if self.is_global => {
                Err(entry.note("cannot be combined with Global"))
            }
            (_, Some((entry, target))) if self.conflicts.iter().any(|c| c.admits(Some(target))) => {
                Err(entry.note("names a unit that Conflicts keeps away"))
            }
            _ => Ok(()),
        }
    }

    fn place(&self, spec: &mut PodSpec) {
        let on_same_node = |requirement| PodTerm {
            label_selector: Some(LabelSelector {
                match_expressions: vec![requirement],
                ..LabelSelector::default()
            }),
            topology_key: HOSTNAME_LABEL.into(),
            ..PodTerm::default()
        };
        let mut term = NodeTerm::of(
            self.metadata.iter().map(|(key, values)| Requirement::new(key, Operator::In, values)),
        );
        term.match_expressions.extend(
            self.machine_id
                .iter()
                .map(|(_, name)| Requirement::new(HOSTNAME_LABEL, Operator::In, [name])),
        );
        if !term.is_empty() {
            spec.affinity.node_affinity.require(term);
        }
        let target = self
            .machine_of
            .iter()
            .map(|(_, unit)| Requirement::new(UNIT_LABEL, Operator::In, [unit]));
        spec.affinity.pod_affinity.required = target.map(on_same_node).collect();
        spec.affinity.pod_anti_affinity.required =
            self.conflicts.iter().cloned().map(on_same_node).collect();
    }

    fn finish(mut self) -> Result<Document, Note> {
        self.check()?;
        let missing =
            || Note { line: None, message: "it has no ExecStart with a `docker run`".into() };
        let (line, Run { mut spec, mut container, .. }) = self.run.take().ok_or_else(missing)?;
        let name = plain_name(self.stem);
        container.name.clone_from(&name);
        container.image_pull_policy.get_or_insert(if self.pulls {
            Pull::Always
        } else {
            Pull::IfNotPresent
        });
        spec.containers = vec![container].into();
        spec.termination_grace_period_seconds =
            self.grace.or(spec.termination_grace_period_seconds);
        self.place(&mut spec);

        let unit = unit_label(&format!("{}.service", self.stem));
        let labels = Shared::from_iter([(UNIT_LABEL.into(), unit)]);
        let template = PodTemplate { metadata: Metadata { labels, ..Metadata::default() }, spec };
        let annotations = self
            .description
            .iter()
            .map(|text| ("kubernetes.io/description".into(), text.to_string()))
            .collect();
        // As in fleet, stop the old instance before starting the new one, so that a unit cannot
        // conflict with itself.
        let strategy = Strategy { r#type: Some(StrategyType::Recreate), rolling_update: None };
        let strategy = if self.is_global { Strategy::default() } else { strategy };
        let metadata = Metadata { name: name.into(), annotations, ..Metadata::default() };
        let value = workload(metadata, template, (!self.is_global).then_some(1), strategy);
        Ok(Document::converted(value, line, self.warnings))
    }
}
