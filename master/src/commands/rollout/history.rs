//! Reads a workload's revisions and its pods.

use drupe_model::kinds::deployment::REVISION_ANNOTATION;
use drupe_model::meta::Metadata;
use drupe_model::pod_spec::PodTemplate;
use drupe_model::rollout::TEMPLATE_HASH_LABEL;
use drupe_model::{Key, Kind, Object};
use serde::Deserialize;

use crate::client::Client;

/// Lists the objects of `kind` that match the workload's selector.
pub async fn selected(
    workload: &Object,
    kind: Kind,
    client: &mut Client,
) -> anyhow::Result<Vec<Object>> {
    let selector = workload.selector().map(ToString::to_string).unwrap_or_default();
    client
        .list(&Key::new(kind, &workload.metadata().namespace, ""), &[("labelSelector", &selector)])
        .await
}

pub struct Version {
    pub number: u64,
    /// That of its ReplicaSet or its ControllerRevision.
    pub metadata: Metadata,
    pub template: PodTemplate,
}

/// Returns the workload's revisions, oldest first.
pub async fn history(workload: &Object, client: &mut Client) -> anyhow::Result<Vec<Version>> {
    let kind = if workload.kind() == Kind::Deployment {
        Kind::ReplicaSet
    } else {
        Kind::ControllerRevision
    };
    let version = |object: &Object| match object {
        _ if object.metadata().controller()?.uid != workload.metadata().uid => None,
        Object::ControllerRevision(each) => {
            let template = PodTemplate::deserialize(&each.data["spec"]["template"]).ok()?;
            Some(Version { number: each.revision, metadata: each.metadata.clone(), template })
        }
        Object::ReplicaSet(set) => {
            let mut template = set.spec.template.clone();
            template.metadata.labels.remove(TEMPLATE_HASH_LABEL);
            let marks = &set.metadata.annotations;
            let number = marks.get(REVISION_ANNOTATION)?.parse().ok()?;
            Some(Version { number, metadata: set.metadata.clone(), template })
        }
        _ => None,
    };
    let mut versions: Vec<_> =
        selected(workload, kind, client).await?.iter().filter_map(version).collect();
    versions.sort_by_key(|each| each.number);
    Ok(versions)
}
