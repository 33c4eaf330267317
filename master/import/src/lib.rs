//! Reads users' files, and converts Compose files, Marathon apps and fleet units to manifests.
//! Anything that cannot be converted exactly is refused with an error that names it.

pub mod compose;
mod docker_run;
pub mod file;
mod fleet;
mod json;
mod lines;
mod marathon;
mod pattern;
mod unit;

use drupe_model::kinds::daemon_set::DaemonSetSpec;
use drupe_model::kinds::deployment::DeploymentSpec;
use drupe_model::meta::Metadata;
use drupe_model::pod_spec::PodTemplate;
use drupe_model::selector::LabelSelector;
use drupe_model::workload::Strategy;
use drupe_model::{DaemonSet, Deployment, Object};
use serde_json::Value;

use self::compose::ComposeContext;
use crate::file::{Document, Note};

/// Returns the manifests in a file of any supported format. `name` is the file's name, if it has
/// one.
pub fn read(
    name: Option<&str>,
    bytes: &[u8],
    context: &ComposeContext<'_>,
) -> Result<Vec<Document>, Vec<Note>> {
    let text = file::text(bytes).map_err(|note| vec![note])?;
    if unit::is_unit(name, &text) {
        return fleet::convert(name, &text).map(|document| vec![document]);
    }
    let mut documents = Vec::new();
    for document in file::parse_text(text).map_err(|note| vec![note])? {
        if marathon::is_app(&document.value) {
            documents.push(marathon::convert(&document)?);
        } else if compose::is_stack(&document.value) {
            documents.extend(compose::convert(&document.into_yaml_1_2(), context)?);
        } else {
            documents.push(document);
        }
    }
    Ok(documents)
}

/// Builds a Deployment, or a DaemonSet if `replicas` is `None`. It selects its pods by the label
/// `app`.
fn workload(
    metadata: Metadata,
    mut template: PodTemplate,
    replicas: Option<u32>,
    strategy: Strategy,
) -> Value {
    let selector = own_pods(&metadata.name);
    template.metadata.labels.extend(selector.match_labels.clone());
    let object = if replicas.is_some() {
        let spec = DeploymentSpec { replicas, selector, template, strategy, ..Default::default() };
        Object::from(Deployment { metadata, spec, ..Deployment::default() })
    } else {
        let spec = DaemonSetSpec {
            selector,
            template,
            update_strategy: strategy,
            ..DaemonSetSpec::default()
        };
        Object::from(DaemonSet { metadata, spec, ..DaemonSet::default() })
    };
    manifest(&object)
}

fn manifest(object: &Object) -> Value {
    let mut value = object.to_json();
    value.as_object_mut().map(|fields| fields.remove("status"));
    value
}

fn own_pods(name: &str) -> LabelSelector {
    LabelSelector { match_labels: [("app".into(), name.into())].into(), ..Default::default() }
}

/// Converts text to a name for a workload and its container: `/prod/web` becomes `prod-web`, and
/// `web@1` becomes `web-1`.
fn plain_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}

/// Escapes the text so that Kubernetes' expansion of `$(NAME)` and `$$` leaves it unchanged.
fn literal(text: &str) -> String {
    if text.contains("$(") || text.contains("$$") { text.replace('$', "$$") } else { text.into() }
}
