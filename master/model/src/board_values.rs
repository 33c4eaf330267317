//! Works out which of a DaemonSet's Overrides a board gets, and puts their values into its pod.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::hash::hash;
use crate::kinds::node::Node;
use crate::kinds::overrides::Override;
use crate::kinds::pod::Pod;
use crate::node_labels::HOSTNAME_LABEL;
use crate::pod_spec::PodSpec;
use crate::pod_spec::environment::{EnvSource, EnvVar, FieldReference, KeyReference};
use crate::pod_spec::projection::{DownwardApi, DownwardFile, KeyToPath};
use crate::pod_spec::volume::{FileSource, Volume, VolumeMount};
use crate::selector::LabelSelector;
use crate::steering::FILE_ANNOTATION_PREFIX;

/// The name of the one file in each volume that is made here.
const FILE: &str = "file";

/// A variable or a file that an Override gives to one container.
#[derive(Clone, Copy, Serialize)]
pub struct Value<'a> {
    pub container: &'a str,
    pub is_file: bool,
    /// The variable's name, or the file's path.
    pub name: &'a str,
    pub content: Content<'a>,
    #[serde(skip)]
    pub source: &'a Override,
}

#[derive(Clone, Copy, Serialize)]
pub enum Content<'a> {
    Text(&'a str),
    Secret { name: &'a str, key: &'a str },
}

/// One line of what `drupe set env --list` shows.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shown {
    pub container: String,
    pub name: String,
    /// A secret's value is never shown.
    #[serde(skip_serializing_if = "Option::is_none", default)]
    pub value: Option<String>,
    pub is_file: bool,
    pub source: String,
    /// Whether an Override has this value for the board, and may not give it.
    pub withheld: bool,
}

/// Whether the node matches by the labels from an operator or a token alone.
pub fn is_vouched_for(selector: &LabelSelector, node: &Node) -> bool {
    let mut labels = node.status.attributes.operator.clone();
    labels.insert(HOSTNAME_LABEL.into(), node.metadata.name.to_string());
    selector.matches(&labels)
}

/// Returns why the board does not get a value of an Override that selects it.
fn reason_to_withhold(value: &Value, node: &Node, spec: &PodSpec) -> Option<&'static str> {
    if !value.source.status.trusted
        && (spec.privilege().is_some() || !spec.service_account_name.is_empty())
    {
        return Some("its author could not write this pod");
    }
    (matches!(value.content, Content::Secret { .. })
        && !value.source.spec.node_selector.iter().all(|it| is_vouched_for(it, node)))
    .then_some("only the board itself says that it has these labels")
}

/// Returns the values of the Overrides that select the node. Later ones beat earlier ones.
fn candidates<'a>(
    mut overrides: Vec<&'a Override>,
    node: &Node,
    spec: &'a PodSpec,
) -> impl Iterator<Item = Value<'a>> + use<'a> {
    overrides.retain(|it| {
        it.spec
            .node_selector
            .as_ref()
            .map_or(it.spec.node_name == node.metadata.name, |it| it.matches(&node.metadata.labels))
    });
    overrides.sort_by_key(|it| {
        (
            it.spec.node_selector.as_ref().map_or(usize::MAX, |it| it.requirements().count()),
            !it.spec.container.is_empty(),
            &it.metadata.name,
        )
    });
    overrides.into_iter().flat_map(move |source| {
        let own = &source.spec;
        let secret = |key: &'a String| Content::Secret { name: &own.secret_name, key };
        let values = (own.env.iter().map(|(name, text)| (false, name, Content::Text(text))))
            .chain(own.secret_env.iter().map(move |key| (false, key, secret(key))))
            .chain(own.files.iter().map(|(path, text)| (true, path, Content::Text(text))))
            .chain(own.secret_files.iter().map(move |(path, key)| (true, path, secret(key))));
        let containers = move || {
            spec.all_containers().filter(|it| own.container.is_empty() || it.name == own.container)
        };
        values.flat_map(move |(is_file, name, content)| {
            containers().map(move |it| Value {
                container: &it.name,
                is_file,
                name,
                content,
                source,
            })
        })
    })
}

/// Returns the values that the board gets, in a fixed order.
pub fn resolve<'a>(overrides: Vec<&'a Override>, node: &Node, spec: &'a PodSpec) -> Vec<Value<'a>> {
    let given =
        candidates(overrides, node, spec).filter(|it| reason_to_withhold(it, node, spec).is_none());
    let mut winners = BTreeMap::new();
    winners.extend(given.map(|it| ((it.container, it.is_file, it.name), it)));
    winners.into_values().collect()
}

/// Lists the variables and files of the board's containers, with where each comes from.
pub fn explain(overrides: Vec<&Override>, node: &Node, spec: &PodSpec) -> Vec<Shown> {
    let mut all = BTreeMap::new();
    for (container, variable) in
        spec.all_containers().flat_map(|it| it.env.iter().map(move |variable| (it, variable)))
    {
        let (container, name) = (container.name.clone(), variable.name.clone());
        let value = variable.value_from.is_none().then(|| variable.value.clone());
        let source = variable.key_reference().map_or("the template".into(), |(kind, it)| {
            format!("the template's {} {}", kind.name(), it.name)
        });
        all.insert(
            (container.clone(), false, name.clone(), false),
            Shown { container, name, value, is_file: false, source, withheld: false },
        );
    }
    for it in candidates(overrides, node, spec) {
        let (container, name, reason) =
            (it.container.to_owned(), it.name.to_owned(), reason_to_withhold(&it, node, spec));
        let mut source =
            format!("override/{} for {}", it.source.metadata.name, it.source.spec.boards());
        source.extend(reason.map(|reason| format!(", withheld because {reason}")));
        let value = if let Content::Text(text) = it.content { Some(text.into()) } else { None };
        let withheld = reason.is_some();
        all.insert(
            (container.clone(), it.is_file, name.clone(), withheld),
            Shown { container, name, value, is_file: it.is_file, source, withheld },
        );
    }
    all.into_values().collect()
}

/// Puts the value into the pod, in place of any that the template has.
pub fn apply(value: &Value, pod: &mut Pod) {
    let volume = value.is_file.then(|| file_volume(value.content, pod));
    let Some(container) = pod.spec.all_containers_mut().find(|it| it.name == value.container)
    else {
        return;
    };
    if let Some(name) = volume {
        container.volume_mounts.retain(|it| it.mount_path != value.name);
        container.volume_mounts.push(VolumeMount {
            name,
            mount_path: value.name.into(),
            sub_path: FILE.into(),
            ..VolumeMount::default()
        });
        return;
    }
    let variable = match value.content {
        // A dollar sign would otherwise refer to another variable.
        Content::Text(text) => EnvVar::new(value.name, text.replace('$', "$$")),
        Content::Secret { name, key } => {
            let secret_key_ref = Some(KeyReference {
                name: name.into(),
                key: key.into(),
                ..KeyReference::default()
            });
            EnvVar {
                value_from: Some(Box::new(EnvSource { secret_key_ref, ..EnvSource::default() })),
                ..EnvVar::new(value.name, "")
            }
        }
    };
    // It comes first, so that the template's other variables can refer to it.
    container.env.retain(|it| it.name != value.name);
    container.env.insert(0, variable);
}

/// Gives the pod a volume with that one file, and returns the volume's name. The name depends on the
/// content, so that a new text restarts the container and the old text stays for a rollback.
fn file_volume(content: Content, pod: &mut Pod) -> String {
    let mut volume = Volume {
        name: format!("override-{}", hex::encode(&hash(&content)[..10])),
        ..Volume::default()
    };
    match content {
        Content::Text(text) => {
            let key = format!("{FILE_ANNOTATION_PREFIX}{}", volume.name);
            let field_ref =
                Some(FieldReference { field_path: format!("metadata.annotations['{key}']") });
            let file = DownwardFile { path: FILE.into(), field_ref, ..DownwardFile::default() };
            volume.downward_api = Some(DownwardApi { items: vec![file], default_mode: None });
            pod.metadata.annotations.insert(key, text.into());
        }
        Content::Secret { name, key } => {
            let items = vec![KeyToPath { key: key.into(), path: FILE.into(), mode: None }];
            volume.secret =
                Some(FileSource { secret_name: name.into(), items, ..FileSource::default() });
        }
    }
    let name = volume.name.clone();
    if !pod.spec.volumes.contains(&volume) {
        pod.spec.volumes.push(volume);
    }
    name
}
