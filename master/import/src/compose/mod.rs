//! Converts a Compose file to a DaemonSet, whose pod runs the whole stack, and the claims and
//! Secrets that the pod uses. A service that is placed apart gets a workload of its own.

mod build;
mod deploy;
mod extension;
mod field;
mod merge;
mod mounts;
mod network;
mod options;
mod parts;
mod project;
mod relative;
mod service;
mod stack_networks;
mod variables;

use std::collections::BTreeSet;

use drupe_model::meta::Metadata;
use drupe_model::pod_spec::PodSpec;
use drupe_model::selector::LabelSelector;
use drupe_model::{Findings, Labels, Object, Problem, Shared};
use drupe_wire::names;
use serde_json::Value;

use self::field::{Field, Outcome};
use self::project::Project;
use self::variables::Variables;
use crate::file::{self, Build, Document, Note};
use crate::plain_name;

/// The label that holds the stack's name, on every object converted from a Compose file.
pub const STACK_LABEL: &str = "drupe.io/stack";
/// On the objects of a service that is placed apart, [`STACK_LABEL`] has that workload's own name, and
/// this label has the stack's.
pub const PART_OF_LABEL: &str = "drupe.io/part-of";
/// Holds the other name that a stack's claim could have. A file may leave a volume's name implicit
/// or spell out the name that Docker would give it, and the two forms give different claim names.
pub const ALIAS_ANNOTATION: &str = "drupe.io/alias";
/// The limit on the total size of the files in one mount.
pub const MAX_MOUNT_BYTES: usize = 128 * 1024;
pub const MAX_MOUNT_FILES: usize = 128;
const MAX_SERVICES: usize = 64;
const EXTENSION: &str = "x-drupe";
const KEYS: &str = "version name services volumes networks configs secrets include x-drupe";

/// The inputs to a Compose file's conversion that come from outside the file.
pub struct ComposeContext<'a> {
    /// The name of the folder that contains the file.
    pub folder: String,
    pub environment: Labels,
    /// The namespace for the names of the images that are to be built.
    pub namespace: String,
    /// The name and the contents of each file to merge over it, in order.
    pub overrides: Vec<(String, Vec<u8>)>,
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
    /// The name, the services, the pod and the builds of the workload being converted.
    workload: String,
    members: Vec<&'a str>,
    spec: PodSpec,
    builds: Vec<Build>,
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
    ["services", "include"].iter().any(|key| value.get(key).is_some())
        && value.get("kind").is_none()
        && value.get("apiVersion").is_none()
}

/// What decides whether a Compose file is merged over the one before it.
pub struct Outline {
    /// The stack's name as it is written, if the file has one.
    pub name: Option<String>,
    /// Whether it could run by itself.
    pub is_complete: bool,
}

/// Returns `None` for a file that is not one Compose file.
pub fn outline(bytes: &[u8]) -> Option<Outline> {
    let [document] = <[_; 1]>::try_from(file::parse(bytes).ok()?).ok()?;
    let (value, keys) = (&document.value, document.value.as_object()?.keys());
    let is_partial =
        keys.into_iter().all(|key| key.starts_with("x-") || KEYS.split(' ').any(|it| it == key));
    let mut services = value["services"].as_object().into_iter().flat_map(|it| it.values());
    let is_complete = is_stack(value)
        && services.all(|it| ["image", "build", "extends"].iter().any(|key| it.get(key).is_some()));
    (is_stack(value) || is_partial)
        .then(|| Outline { name: value["name"].as_str().map(Into::into), is_complete })
}

pub fn convert(
    document: &Document,
    context: &ComposeContext<'_>,
) -> Result<Vec<Document>, Vec<Note>> {
    let variables = variables(context).map_err(|cause| {
        vec![Note { line: None, message: format!("the .env beside it is unreadable: {cause}") }]
    })?;
    let (mut project, mut findings) = (Project::new(context, variables), Findings::default());
    let value = project.merged(document).map_err(|note| vec![note])?;
    let root = Field { value: &value, path: String::new(), variables: &project.variables };
    let values = Stack::new(root, context, &mut findings)
        .and_then(|mut stack| stack.services().and_then(|it| stack.manifests(it)));
    let values = values.map_err(|problem| findings.refuse(problem));

    let notes = |problems: &[Problem]| {
        Vec::from_iter(problems.iter().map(|problem| project.note(document, problem)))
    };
    let values = values
        .ok()
        .filter(|_| findings.errors.is_empty())
        .ok_or_else(|| notes(&findings.errors))?;
    let mut warnings = notes(&findings.warnings);
    let unset = Vec::from_iter(project.variables.unset.take()).join(", ");
    let message = format!("neither the environment nor .env sets {unset}, so each is left empty");
    warnings.extend((!unset.is_empty()).then_some(Note { line: None, message }));
    let usual = ["compose", "docker-compose"]
        .into_iter()
        .flat_map(|stem| ["yaml", "yml"].map(|end| format!("{stem}.override.{end}")));
    if let Some(name) = usual
        .filter(|_| context.overrides.is_empty())
        .find(|name| (context.read)(name).is_ok_and(|found| found.is_some()))
    {
        let message = format!(
            "{name} is not read, as with `docker compose -f`\n  to merge it, name it with another -f"
        );
        warnings.push(Note { line: None, message });
    }
    let line = document.line("services");
    let converted = |(value, builds)| {
        let mut document = Document::converted(value, line, std::mem::take(&mut warnings));
        document.builds = builds;
        document
    };
    Ok(values.into_iter().map(converted).collect())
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

fn metadata(name: String, stack: &str) -> Metadata {
    Metadata {
        name: name.into(),
        labels: Shared::from_iter([(STACK_LABEL.into(), stack.into())]),
        ..Metadata::default()
    }
}

impl<'a> Stack<'a> {
    fn new(
        root: Field<'a>,
        context: &'a ComposeContext<'a>,
        findings: &'a mut Findings,
    ) -> Outcome<Self> {
        root.only(KEYS)?;
        let names = [
            root.variables.defined.get("COMPOSE_PROJECT_NAME").cloned().unwrap_or_default(),
            root.text_of("name")?,
            context.folder.clone(),
        ];
        let mut project =
            names.into_iter().find(|name| !name.is_empty()).unwrap_or_default().to_lowercase();
        let name = plain_name(&project);
        project.retain(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if names::dns_label(&name).is_err() {
            let cause = "is required, with at most 63 letters from a to z, digits and '-'";
            return Err(Problem::new("name", cause)
                .hint("start the file with a line such as `name: my-stack`"));
        }
        let (workload, members, spec, builds, service) = Default::default();
        let (secret_args, objects, devices, warm_up_seconds, written) = Default::default();
        Ok(Self {
            name,
            project,
            root,
            context,
            workload,
            members,
            spec,
            builds,
            service,
            secret_args,
            objects,
            devices,
            warm_up_seconds,
            written,
            findings,
        })
    }

    fn variable(&self, name: &str) -> &'a str {
        self.root.variables.defined.get(name).map_or("", String::as_str)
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
}
