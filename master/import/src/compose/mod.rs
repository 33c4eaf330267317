//! Converts a Compose file to a DaemonSet, whose pod runs the whole stack, and the claims and
//! Secrets that the pod uses.

mod field;
mod mounts;
mod network;
mod relative;
mod service;
mod stack_networks;
mod variables;

use std::collections::BTreeSet;

use drupe_model::meta::Metadata;
use drupe_model::pod_spec::affinity::NodeTerm;
use drupe_model::pod_spec::container::{Container, Network};
use drupe_model::pod_spec::enforced::{PLANE_ANNOTATION, ROLES_ANNOTATION};
use drupe_model::pod_spec::environment::Reference;
use drupe_model::pod_spec::{PodSpec, PodTemplate};
use drupe_model::problem::quote;
use drupe_model::rollout::{DEFAULT_TRIAL_SECONDS, STAGES_ANNOTATION, TRIAL_ANNOTATION};
use drupe_model::selector::LabelSelector;
use drupe_model::steering::WINDOW_ANNOTATION;
use drupe_model::workload::{OVERRIDDEN_ANNOTATION, RollingUpdate, Strategy};
use drupe_model::{Findings, Labels, Object, Problem, Shared};
use drupe_wire::names;
use serde_json::Value;

use self::field::{Field, Outcome};
use self::variables::Variables;
use crate::file::{Document, Note};
use crate::{plain_name, workload};

/// The label that holds the stack's name, on every object converted from a Compose file.
pub const STACK_LABEL: &str = "drupe.io/stack";
/// Holds the other name that a stack's claim could have. A file may leave a volume's name implicit
/// or spell out the name that Docker would give it, and the two forms give different claim names.
pub const ALIAS_ANNOTATION: &str = "drupe.io/alias";
/// The limit on the total size of the files in one mount.
pub const MAX_MOUNT_BYTES: usize = 128 * 1024;
pub const MAX_MOUNT_FILES: usize = 128;
const MAX_SERVICES: usize = 64;
const EXTENSION: &str = "x-drupe";
const KEYS: &str = "version name services volumes networks configs secrets x-drupe";
const OPTIONS: &str = "selector roles plane stages trial-seconds max-unavailable max-failures update-lock update-window pull-secrets";

/// The inputs to a Compose file's conversion that come from outside the file.
pub struct ComposeContext<'a> {
    /// The name of the folder that contains the file.
    pub folder: String,
    pub environment: Labels,
    /// The node selector from the command line, which overrides the one in the file.
    pub selector: Option<LabelSelector>,
    /// Reads the files at a path relative to that folder. It returns `None` if the path does not
    /// exist.
    pub read: &'a dyn Fn(&str) -> Found,
}

pub type Found = Result<Option<Vec<LocalFile>>, String>;

pub struct LocalFile {
    /// The file's path relative to the requested path. It is empty if the requested path is the
    /// file itself.
    pub path: String,
    pub is_executable: bool,
    pub data: Vec<u8>,
}

/// The state of a conversion in progress.
struct Stack<'a> {
    name: String,
    /// The project name that Docker Compose would use.
    project: String,
    root: Field<'a>,
    context: &'a ComposeContext<'a>,
    spec: PodSpec,
    /// The name of the service being converted.
    service: String,
    /// The current service's command arguments that go in its Secret, keyed by environment variable
    /// name.
    secret_args: Labels,
    /// The stack's claims and Secrets.
    objects: Vec<Object>,
    /// The device resources that a service has already requested.
    devices: BTreeSet<String>,
    /// The longest time that any service's health check may fail during start-up.
    warm_up_seconds: u32,
    /// The relative paths that some service mounts as writable, each split into components.
    written: Vec<Vec<String>>,
    findings: &'a mut Findings,
}

pub fn is_stack(value: &Value) -> bool {
    value.get("services").is_some()
        && value.get("kind").is_none()
        && value.get("apiVersion").is_none()
}

pub fn convert(
    document: &Document,
    context: &ComposeContext<'_>,
) -> Result<Vec<Document>, Vec<Note>> {
    let variables = variables(context).map_err(|cause| {
        vec![Note { line: None, message: format!("the .env beside it is unreadable: {cause}") }]
    })?;
    let mut findings = Findings::default();
    let root = Field { value: &document.value, path: String::new(), variables: &variables };
    let (name, spec, objects, devices) = Default::default();
    let values = Stack {
        name,
        root,
        context,
        spec,
        objects,
        devices,
        warm_up_seconds: 0,
        written: Vec::new(),
        project: String::new(),
        secret_args: Labels::new(),
        service: String::new(),
        findings: &mut findings,
    }
    .finish();
    let values = values.map_err(|problem| findings.refuse(problem));

    let notes = |problems: &[Problem]| {
        problems.iter().map(|problem| document.note(problem)).collect::<Vec<_>>()
    };
    let values = values
        .ok()
        .filter(|_| findings.errors.is_empty())
        .ok_or_else(|| notes(&findings.errors))?;
    let mut warnings = notes(&findings.warnings);
    let unset = Vec::from_iter(variables.unset.take()).join(", ");
    let message = format!("neither the environment nor .env sets {unset}, so each is left empty");
    warnings.extend((!unset.is_empty()).then_some(Note { line: None, message }));
    if let Some(name) = ["compose", "docker-compose"]
        .iter()
        .flat_map(|stem| ["yaml", "yml"].map(|end| format!("{stem}.override.{end}")))
        .find(|name| (context.read)(name).is_ok_and(|found| found.is_some()))
    {
        warnings.push(Note {
            line: None,
            message: format!(
                "{name} is not read\n  to merge the two, apply what `docker compose config` prints"
            ),
        });
    }
    let line = document.line("services");
    Ok(values
        .into_iter()
        .map(|value| Document::converted(value, line, std::mem::take(&mut warnings)))
        .collect())
}

fn variables(context: &ComposeContext<'_>) -> Result<Variables, String> {
    let mut variables = Variables::default();
    variables.defined.clone_from(&context.environment);
    // Boards do not have the user's folders, so treat `$PWD/config` like `./config`, whose files
    // are uploaded.
    variables.defined.insert("PWD".into(), ".".into());
    // Skip `.env` if it is a folder, which is usually a Python virtual environment.
    let is_file = matches!((context.read)(".env/"), Ok(None));
    if is_file && let Some([file]) = (context.read)(".env")?.as_deref() {
        for (name, value) in variables.parse(&file.data)? {
            variables.defined.entry(name).or_insert(value);
        }
    }
    Ok(variables)
}

impl<'a> Stack<'a> {
    fn finish(mut self) -> Outcome<Vec<Value>> {
        self.root.only(KEYS)?;
        let names = [
            self.variable("COMPOSE_PROJECT_NAME").into(),
            self.root.text_of("name")?,
            self.context.folder.clone(),
        ];
        self.project =
            names.into_iter().find(|name| !name.is_empty()).unwrap_or_default().to_lowercase();
        self.name = plain_name(&self.project);
        self.project.retain(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if names::dns_label(&self.name).is_err() {
            let cause = "is required, with at most 63 letters from a to z, digits and '-'";
            return Err(Problem::new("name", cause)
                .hint("start the file with a line such as `name: my-stack`"));
        }
        let mut containers = Vec::new();
        let services = self.services()?;
        self.written = relative::written(&services);
        for (name, service) in &services {
            containers.push(self.service(name, service)?);
        }
        stack_networks::assign(&self.root, &services, &mut containers, self.findings)?;
        self.spec.containers = self.sort_by_dependencies(containers)?.into();
        self.spec.termination_grace_period_seconds.get_or_insert(10);

        let (mut metadata, mut template, mut strategy) =
            (self.metadata(self.name.clone()), Metadata::default(), Strategy::default());
        if self.warm_up_seconds > 0 {
            metadata.annotations.insert(
                TRIAL_ANNOTATION.into(),
                self.warm_up_seconds.saturating_add(DEFAULT_TRIAL_SECONDS).to_string(),
            );
        }
        self.options(&mut metadata.annotations, &mut template.annotations, &mut strategy)?;
        let set =
            workload(metadata, PodTemplate { metadata: template, spec: self.spec }, None, strategy);
        Ok(self.objects.iter().map(super::manifest).chain([set]).collect())
    }

    fn variable(&self, name: &str) -> &'a str {
        self.root.variables.defined.get(name).map_or("", String::as_str)
    }

    fn metadata(&self, name: String) -> Metadata {
        Metadata {
            name,
            labels: Shared::from_iter([(STACK_LABEL.into(), self.name.clone())]),
            ..Metadata::default()
        }
    }

    /// Whether the service has no profiles, or has one that is in `COMPOSE_PROFILES`.
    fn is_active(&self, service: &Field<'_>) -> Outcome<bool> {
        let profiles = service.get("profiles").map_or(Ok(Vec::new()), |field| field.texts())?;
        let mut chosen = self.variable("COMPOSE_PROFILES").split(',');
        Ok(profiles.is_empty()
            || chosen.any(|name| name == "*" || profiles.iter().any(|it| it == name)))
    }

    fn services(&mut self) -> Outcome<Vec<(&'a str, Field<'a>)>> {
        let (all, mut active) = (self.root.need("services")?, Vec::new());
        for (name, service) in all.entries()? {
            if self.is_active(&service)? {
                active.push((name, service));
            } else {
                self.findings
                    .warn(service.problem("is in none of COMPOSE_PROFILES, and is left out"));
            }
        }
        match active.len() {
            1..=MAX_SERVICES => Ok(active),
            count => {
                Err(all.problem(format!("has {count}, but a stack has from 1 to {MAX_SERVICES}")))
            }
        }
    }

    /// Sorts the containers so that each comes after its dependencies.
    fn sort_by_dependencies(&self, mut waiting: Vec<Container>) -> Outcome<Vec<Container>> {
        let (mut ordered, mut started) = (Vec::new(), BTreeSet::new());
        while !waiting.is_empty() {
            let may_start = |container: &Container| {
                container.compose.iter().all(|compose| {
                    let peer =
                        if let Network::Of(name) = &compose.network { Some(name) } else { None };
                    compose.depends_on.keys().chain(peer).all(|name| started.contains(name))
                })
            };
            let Some(index) = waiting.iter().position(may_start) else {
                let names: Vec<_> = waiting.iter().map(|container| &*container.name).collect();
                return Err(Problem::new(
                    "services",
                    format!("depend on each other in a cycle: {}", names.join(", ")),
                ));
            };
            started.insert(waiting[index].name.clone());
            ordered.push(waiting.remove(index));
        }
        Ok(ordered)
    }

    /// Reads `x-drupe`.
    fn options(
        &mut self,
        of_set: &mut Labels,
        of_pod: &mut Labels,
        strategy: &mut Strategy,
    ) -> Outcome {
        let (options, mut selector) = (self.root.get(EXTENSION), LabelSelector::default());
        for (key, field) in
            options.iter().map(Field::entries).next().transpose()?.unwrap_or_default()
        {
            match key {
                "selector" => selector = boards(&field)?,
                "roles" => _ = of_pod.insert(ROLES_ANNOTATION.into(), field.texts()?.join(",")),
                "plane" => _ = of_pod.insert(PLANE_ANNOTATION.into(), field.text()?),
                "stages" => _ = of_set.insert(STAGES_ANNOTATION.into(), field.texts()?.join("; ")),
                "trial-seconds" => _ = of_set.insert(TRIAL_ANNOTATION.into(), field.text()?),
                "update-window" => {
                    _ = of_set.insert(WINDOW_ANNOTATION.into(), field.texts()?.join("; "))
                }
                "max-failures" | "update-lock" => {
                    _ = of_set.insert(format!("drupe.io/{key}"), field.text()?)
                }
                "pull-secrets" => {
                    let reference = |name| Reference { name, optional: false.into() };
                    self.spec.image_pull_secrets =
                        field.texts()?.into_iter().map(reference).collect();
                }
                "max-unavailable" => {
                    let share = serde::Deserialize::deserialize(field.value).map_err(|_| {
                        field.wrong("a number of boards, or a percentage such as 10%")
                    })?;
                    strategy.rolling_update =
                        Some(RollingUpdate { max_unavailable: Some(share), max_surge: None });
                }
                _ => {
                    return Err(field
                        .problem("is an unknown field")
                        .hint(drupe_model::problem::choices(key, OPTIONS.split(' '))));
                }
            }
        }
        if self.context.selector.is_some() {
            of_set.insert(OVERRIDDEN_ANNOTATION.into(), selector.to_string());
        }
        let LabelSelector { match_labels, match_expressions } =
            self.context.selector.clone().unwrap_or(selector);
        self.spec.node_selector.extend(match_labels);
        if !match_expressions.is_empty() {
            self.spec.affinity.node_affinity.require(NodeTerm::of(match_expressions));
        }
        Ok(())
    }
}

/// Parses the node selector. An empty one is refused, so that an unset variable cannot deploy the
/// stack to every board.
fn boards(field: &Field<'_>) -> Outcome<LabelSelector> {
    let text = match field.value {
        Value::Object(_) => Vec::from_iter(
            field
                .pairs()?
                .into_iter()
                .map(|pair| format!("{}={}", pair.name, pair.value.unwrap_or_default())),
        ),
        _ => field.texts()?,
    };
    match text.join(",").parse::<LabelSelector>() {
        Ok(selector) if selector != LabelSelector::default() => Ok(selector),
        Ok(_) => Err(field
            .problem(format!("is {}, which would be every board", quote(&text.concat())))
            .hint("leave it out, if you mean that")),
        Err(cause) => Err(field.problem(format!("is unreadable: {cause}"))),
    }
}
