//! Ties a pod's revision to one version of each of its ConfigMaps and Secrets, so that an edit of
//! one is rolled out, and can be rolled back.
//!
//! An annotation lists the versions. A version is read from the object itself for as long as that
//! has it, and afterwards from a snapshot that the master makes.

use std::collections::BTreeMap;

use crate::hash::short_hash;
use crate::kind::{Key, Kind};
use crate::meta::Metadata;
use crate::pod_spec::PodSpec;
use crate::steering::VERSIONS_ANNOTATION;

const SEPARATOR: &str = ".v-";

/// The version of each object, by its kind and name.
pub type Versions = BTreeMap<(Kind, String), String>;

/// It is not a hash of the data, from which a short secret could be guessed.
pub fn version(object: &Metadata) -> String {
    short_hash(&(&object.uid, object.generation))
}

pub fn read(template: &Metadata) -> Versions {
    let entry = |text: &str| {
        let ((kind, name), version) = text
            .split_once('=')
            .and_then(|(key, version)| Some((key.split_once('/')?, version)))?;
        Some(((Kind::from_name(kind)?, name.into()), version.into()))
    };
    template
        .annotations
        .get(VERSIONS_ANNOTATION)
        .into_iter()
        .flat_map(|text| text.split(','))
        .filter_map(entry)
        .collect()
}

pub fn write(template: &mut Metadata, versions: &Versions) {
    let entries =
        versions.iter().map(|((kind, name), version)| format!("{}/{name}={version}", kind.name()));
    template.annotations.remove(VERSIONS_ANNOTATION);
    template.annotations.extend(
        (!versions.is_empty())
            .then(|| (VERSIONS_ANNOTATION.into(), Vec::from_iter(entries).join(","))),
    );
}

pub fn snapshot_name(name: &str, version: &str) -> String {
    format!("{name}{SEPARATOR}{version}")
}

/// For a snapshot's key, returns the key of its original and its version.
pub fn original(snapshot: &Key) -> Option<(Key, &str)> {
    let (name, version) = snapshot.name.rsplit_once(SEPARATOR)?;
    matches!(snapshot.kind, Kind::ConfigMap | Kind::Secret)
        .then(|| (Key::new(snapshot.kind, &snapshot.namespace, name), version))
}

/// Calls `visit` with the name of each ConfigMap and Secret that the containers read. Pull secrets
/// are left out, because a new login must work at once.
pub fn for_each_reference(spec: &mut PodSpec, mut visit: impl FnMut(Kind, &mut String)) {
    let mut either = |config_map: Option<&mut String>, secret: Option<&mut String>| {
        config_map.into_iter().for_each(|name| visit(Kind::ConfigMap, name));
        secret.into_iter().for_each(|name| visit(Kind::Secret, name));
    };
    for container in spec.all_containers_mut() {
        for it in container.env.iter_mut().filter_map(|it| it.value_from.as_deref_mut()) {
            either(
                it.config_map_key_ref.as_mut().map(|it| &mut it.name),
                it.secret_key_ref.as_mut().map(|it| &mut it.name),
            );
        }
        for it in &mut container.env_from {
            either(
                it.config_map_ref.as_mut().map(|it| &mut it.name),
                it.secret_ref.as_mut().map(|it| &mut it.name),
            );
        }
    }
    for volume in &mut spec.volumes {
        either(
            volume.config_map.as_mut().map(|it| &mut it.name),
            volume.secret.as_mut().map(|it| &mut it.secret_name),
        );
        for it in volume.projected.iter_mut().flat_map(|it| &mut it.sources) {
            either(
                it.config_map.as_mut().map(|it| &mut it.name),
                it.secret.as_mut().map(|it| &mut it.name),
            );
        }
    }
}

/// Returns the spec with the names of snapshots in its references, or `None` if it has no versions.
pub(crate) fn with_snapshots(template: &Metadata, spec: &PodSpec) -> Option<PodSpec> {
    let versions = Some(read(template)).filter(|it| !it.is_empty())?;
    let mut spec = spec.clone();
    for_each_reference(&mut spec, |kind, name| {
        if let Some(version) = versions.get(&(kind, name.clone())) {
            *name = snapshot_name(name, version);
        }
    });
    Some(spec)
}
