//! Sends manifests to the master, by server-side apply.

use std::collections::BTreeSet;

use drupe_model::api::failure::Failure;
use drupe_model::meta::LAST_APPLIED;
use drupe_model::{Key, Kind, Object, Problem};
use serde_json::{Value, json};

use super::{Manifest, fail_if_any, stack};
use crate::client::Client;
use crate::output::print_note;

pub struct Step {
    pub manifest: Manifest,
    pub key: Key,
    pub live: Option<Object>,
}

/// Sends every object as a dry run, so that nothing is changed if one is invalid. Returns each step
/// with the object that it would produce.
pub async fn dry_run_all(
    mut manifests: Vec<Manifest>,
    client: &mut Client,
) -> anyhow::Result<Vec<(Step, Object)>> {
    let (mut checked, mut errors, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    stack::prepare(&mut manifests, client).await?;
    // Objects that others depend on come first. Settings come early because they affect how
    // workloads are admitted.
    manifests.sort_by_key(|manifest| {
        let order = [
            Kind::Namespace,
            Kind::User,
            Kind::ServiceAccount,
            Kind::ClusterRole,
            Kind::Role,
            Kind::ClusterRoleBinding,
            Kind::RoleBinding,
            Kind::Settings,
            Kind::PriorityClass,
            Kind::LimitRange,
            Kind::ResourceQuota,
            Kind::StorageClass,
            Kind::PersistentVolume,
            Kind::Secret,
            Kind::ConfigMap,
            Kind::PersistentVolumeClaim,
            Kind::NetworkPolicy,
            Kind::Override,
        ];
        order.iter().position(|kind| *kind == manifest.object.kind()).unwrap_or(order.len())
    });
    // An Override comes before its DaemonSet, so that the first pods have their values.
    let later = BTreeSet::from_iter(
        manifests
            .iter()
            .filter(|it| it.object.kind() == Kind::DaemonSet)
            .filter_map(|it| it.key(client).ok()),
    );
    for manifest in manifests {
        let key = manifest.key(client)?;
        if !seen.insert(key.clone()) {
            errors.push(manifest.source.repeats(&key));
        }
        let step = Step { live: client.find(&key).await?, manifest, key };
        let failure =
            match step.send(client, "All").await {
                Ok(result) => {
                    // The file's own warnings were already printed when it was read.
                    let own = Vec::from_iter(
                        step.manifest
                            .warnings
                            .iter()
                            .map(|it| drupe_wire::text::sanitize(&it.to_string())),
                    );
                    for warning in client.warnings.iter().filter(|it| {
                        !own.contains(it) && !is_cured(it, &seen) && !is_cured(it, &later)
                    }) {
                        print_note(&format!("warning: {}: {warning}", step.key));
                    }
                    checked.push((step, result));
                    continue;
                }
                Err(error) => error.downcast::<Failure>()?,
            };
        let home = Key::new(Kind::Namespace, "", &step.key.namespace);
        let mut problems: Vec<_> =
            failure.details.causes.iter().map(|c| Problem::new(&c.field, &c.message)).collect();
        // The missing object is earlier in the same files, so it will exist in the real run.
        if seen.iter().any(|key| failure == Failure::not_found(key))
            || is_cured(&failure.message, &seen)
        {
            let mut result = step.manifest.object.clone();
            result.metadata_mut().namespace.clone_from(&step.key.namespace);
            checked.push((step, result));
            continue;
        }
        if failure == Failure::not_found(&home) {
            let problem = Problem::new(
                "metadata.namespace",
                format!("is {}, which does not exist", home.name),
            );
            problems.push(problem.hint("add a Namespace of that name to the file"));
        } else if problems.is_empty() {
            problems.push(Problem::new("", format!("was refused: {failure}")));
        }
        errors.extend(problems.iter().map(|problem| step.manifest.source.locate(problem)));
    }
    fail_if_any(&errors)?;
    Ok(checked)
}

/// Whether a complaint of the dry run is about the lack of one of the `earlier` objects.
fn is_cured(complaint: &str, earlier: &BTreeSet<Key>) -> bool {
    earlier.iter().any(|key| match key.kind {
        Kind::DaemonSet | Kind::PriorityClass | Kind::ServiceAccount => {
            complaint.contains(&format!("{} {} does not exist", key.kind.name(), key.name))
        }
        Kind::PersistentVolume => {
            complaint.contains(&format!("is {}, which does not exist", key.name))
                || complaint.starts_with("spec.accessModes")
        }
        _ => false,
    })
}

impl Step {
    pub async fn send(&self, client: &mut Client, dry_run: &str) -> anyhow::Result<Object> {
        let mut wanted = self.wanted();
        // The master set `rollingUpdate` as a default of the old strategy, and the new strategy
        // forbids it.
        for (field, kind) in [("strategy", "Recreate"), ("updateStrategy", "OnDelete")] {
            if wanted["spec"][field]["type"] == kind {
                wanted["spec"][field]["rollingUpdate"] = Value::Null;
            }
        }
        client.apply(&self.key, &wanted, dry_run).await
    }

    /// Returns the manifest, with a copy of itself in the last-applied annotation. That lets
    /// `kubectl apply` on the client side take turns with this command.
    fn wanted(&self) -> Value {
        let mut value = self.manifest.source.document.value.clone();
        // A file saved from `get` has fields that the master sets, which must not be sent back.
        for (parent, names) in [
            ("", &["status"][..]),
            (
                "/metadata",
                &["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"],
            ),
        ] {
            if let Some(Value::Object(fields)) = value.pointer_mut(parent) {
                fields.retain(|name, _| !names.contains(&name.as_str()));
            }
        }
        let mut annotations = self.manifest.object.metadata().annotations.clone();
        annotations.remove(LAST_APPLIED);
        value["metadata"]["annotations"] = json!(annotations);
        if self.key.kind.is_namespaced() {
            value["metadata"]["namespace"] = json!(self.key.namespace);
        }
        // Escape as Go's JSON encoder does, so that kubectl finds exactly the text that it would
        // write.
        let copy = format!("{value}\n")
            .replace('&', r"\u0026")
            .replace('<', r"\u003c")
            .replace('>', r"\u003e");
        value["metadata"]["annotations"][LAST_APPLIED] = json!(copy);
        value
    }

    pub fn verb(&self, result: &Object) -> &'static str {
        let Some(live) = &self.live else { return "created" };
        let (before, after) = (live.metadata(), result.metadata());
        let same = live.has_spec_of(result)
            && before.labels == after.labels
            && before.annotations == after.annotations;
        if same { "unchanged" } else { "configured" }
    }
}
