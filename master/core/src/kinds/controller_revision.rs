//! Turns a workload's pod template into a ControllerRevision, and back.

use drupe_model::meta::Metadata;
use drupe_model::pod_spec::PodTemplate;
use drupe_model::rollout::REVISION_LABEL;
use drupe_model::steering::{VERSIONS_ANNOTATION, copy_author};
use drupe_model::{ControllerRevision, Kind};
use serde::Deserialize;
use serde_json::json;

/// The revision has no number yet.
pub fn new(owner: &Metadata, kind: Kind, template: &PodTemplate, hash: &str) -> ControllerRevision {
    // The index finds here which versions of ConfigMaps and Secrets the revision needs.
    let mut annotations = template.metadata.annotations.clone();
    annotations.retain(|key, _| key == VERSIONS_ANNOTATION);
    copy_author(&owner.annotations, &mut annotations);
    let (mut labels, mut template) = (template.metadata.labels.clone(), json!(template));
    template["$patch"] = "replace".into();
    labels.insert(REVISION_LABEL.into(), hash.into());
    let metadata = Metadata {
        generate_name: format!("{}-", owner.name).into(),
        namespace: owner.namespace.clone(),
        labels,
        annotations,
        owner_references: vec![owner.as_controller(kind)].into(),
        ..Metadata::default()
    };
    ControllerRevision { metadata, revision: 0, data: json!({ "spec": { "template": template } }) }
}

pub fn template(revision: &ControllerRevision) -> Option<PodTemplate> {
    let mut template = PodTemplate::deserialize(&revision.data["spec"]["template"]).ok()?;
    template.metadata.labels.clone_from(&revision.metadata.labels);
    Some(template)
}
