//! Override: gives some of a DaemonSet's boards their own variables and files.

use drupe_macros::schema;
use serde::Serialize;

use crate::kind::{Key, Kind};
use crate::meta::Metadata;
use crate::pod_spec::validate::{environment::variable_name, mount_path};
use crate::problem::join;
use crate::problem::{Findings, Problem};
use crate::resource::{
    Api, Column, Resource, SelectableField, Storage, Workload, comma_list, require_unchanged,
};
use crate::selector::LabelSelector;
use crate::validate::{file_name, is_too_long, label_selector};
use drupe_wire::{Labels, names};

/// The most that an Override's variables and files may have together.
const MAX_BYTES: usize = 32 * 1024;

/// Gives some of a DaemonSet's boards their own variables and files.
#[schema(kind, keep_empty)]
pub struct Override {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The boards, and their values.
    pub spec: OverrideSpec,
    /// The observed state. Only the master writes it.
    pub status: OverrideStatus,
}

/// Which boards get which values.
#[schema]
pub struct OverrideSpec {
    /// The name of the DaemonSet or the Compose stack.
    pub daemon_set: String,
    /// One board. Its values beat those of any selector.
    pub node_name: String,
    /// The boards that have these labels. `{}` selects all. A selector with more tests beats one with fewer.
    pub node_selector: Option<LabelSelector>,
    /// The container that gets the values. By default, all do.
    pub container: String,
    /// Variables, by name. They are taken literally.
    pub env: Labels,
    /// The text of read-only files, by their paths in the container.
    pub files: Labels,
    /// The Secret for the next two fields. A selector gives it only to boards that have the labels from an operator or a token.
    pub secret_name: String,
    /// The keys of that Secret that become variables.
    #[field(set)]
    pub secret_env: Vec<String>,
    /// The keys of that Secret that become files, by their paths in the container.
    pub secret_files: Labels,
}

/// What the master has noted about an Override.
#[schema]
pub struct OverrideStatus {
    /// Whether its author could write any pod. If not, it does not apply to a pod that is privileged or names a service account.
    pub trusted: bool,
}

impl OverrideSpec {
    pub fn has_values(&self) -> bool {
        self.env.len() + self.files.len() > 0 || self.has_secrets()
    }

    pub fn has_secrets(&self) -> bool {
        self.secret_env.len() + self.secret_files.len() > 0
    }

    /// Names the boards, as in `pi-1` or `site=oslo`.
    pub fn boards(&self) -> String {
        match self.node_selector.as_ref().map(ToString::to_string) {
            None => self.node_name.clone(),
            Some(selector) if selector.is_empty() => "<all>".into(),
            Some(selector) => selector,
        }
    }

    fn validate_values(&self, findings: &mut Findings) {
        let variables = [
            ("env", Vec::from_iter(self.env.keys())),
            ("secretEnv", self.secret_env.iter().collect()),
        ];
        let files = [
            ("files", self.files.keys().collect()),
            ("secretFiles", self.secret_files.keys().collect()),
        ];
        for (lists, rule) in
            [(variables, variable_name as fn(&str) -> names::Verdict), (files, mount_path)]
        {
            for (field, names) in &lists {
                let path = join("spec", field);
                if is_too_long(&path, names.len(), findings) {
                    return;
                }
                names.iter().for_each(|name| findings.name(&join(&path, name), name, rule));
            }
            let [(_, plain), (field, secret)] = lists;
            for name in secret.into_iter().filter(|name| plain.contains(name)) {
                findings.refuse(Problem::new(
                    join(&join("spec", field), name),
                    "also has a value that is not secret",
                ));
            }
        }
        self.secret_env
            .iter()
            .chain(self.secret_files.values())
            .for_each(|key| findings.name("spec.secretName", key, file_name));
        let texts = || self.env.values().chain(self.files.values());
        if texts().map(String::len).sum::<usize>() > MAX_BYTES {
            findings.refuse(
                Problem::new("spec", format!("has over {} KiB of values", MAX_BYTES >> 10))
                    .hint("put larger files in a Secret"),
            );
        } else if texts().any(|text| text.contains('\0')) {
            findings.refuse(
                Problem::new("spec", "has a value with a NUL character")
                    .hint("put binary files in a Secret"),
            );
        }
    }
}

impl Resource for Override {
    const API: Api = Api::NAMESPACED;
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("DaemonSet", |it, _| it.spec.daemon_set.clone()),
        Column::new("Boards", |it, _| it.spec.boards()),
        Column::new("Values", |Self { spec, .. }, _| {
            comma_list(
                spec.env
                    .keys()
                    .chain(&spec.secret_env)
                    .chain(spec.files.keys())
                    .chain(spec.secret_files.keys()),
            )
        }),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[
        ("spec.daemonSet", |it| it.spec.daemon_set.clone()),
        ("spec.nodeName", |it| it.spec.node_name.clone()),
    ];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        let spec = &self.spec;
        findings.name("spec.daemonSet", &spec.daemon_set, names::dns_name);
        match (&*spec.node_name, &spec.node_selector) {
            ("", Some(selector)) => label_selector("spec.nodeSelector", selector, findings),
            (name, None) if !name.is_empty() => {
                findings.name("spec.nodeName", name, names::dns_name)
            }
            _ => findings.refuse(
                Problem::new("spec", "needs exactly one of nodeName and nodeSelector")
                    .hint("write `nodeSelector: {}` for all boards"),
            ),
        }
        if spec.has_secrets() {
            findings.name("spec.secretName", &spec.secret_name, names::dns_name);
        } else if !spec.secret_name.is_empty() {
            findings.refuse(Problem::new(
                "spec.secretName",
                "has no effect without secretEnv or secretFiles",
            ));
        }
        spec.validate_values(findings);
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        require_unchanged(
            self.spec.daemon_set == old.spec.daemon_set,
            "spec.daemonSet",
            "cannot change",
        )
    }
}

impl Override {
    pub fn daemon_set(&self) -> Key {
        Key::new(Kind::DaemonSet, &self.metadata.namespace, &self.spec.daemon_set)
    }

    pub fn secret(&self) -> Option<Key> {
        self.spec
            .has_secrets()
            .then(|| Key::new(Kind::Secret, &self.metadata.namespace, &self.spec.secret_name))
    }
}
