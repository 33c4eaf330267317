//! The steps of applying or deleting a Compose stack that depend on the master's current objects.

use std::collections::BTreeSet;

use drupe_import::compose::{ALIAS_ANNOTATION, PART_OF_LABEL, STACK_LABEL};
use drupe_model::pod_spec::PodSpec;
use drupe_model::selector::LabelSelector;
use drupe_model::workload::OVERRIDDEN_ANNOTATION;
use drupe_model::{Key, Kind, Labels, Object};
use ring::hmac;
use serde_json::{Value, json};

use super::Manifest;
use crate::client::Client;
use crate::output::print_note;

/// The annotation with the HMAC key for the hash in the names of a stack's Secrets. It is on the
/// Secrets themselves, so only users who may read them can see it.
const KEY_ANNOTATION: &str = "drupe.io/name-key";
/// A stack's `platform` sets this label, together with `arch`.
const PLATFORM_LABEL: &str = "kubernetes.io/arch";

/// Returns the pod's spec and the name of a stack, or of a service of one that is placed apart.
fn as_stack(object: &Object) -> Option<(&PodSpec, &String)> {
    let labels = &object.metadata().labels;
    let is_stack = object.kind() == Kind::DaemonSet || labels.contains_key(PART_OF_LABEL);
    object.template().filter(|_| is_stack).map(|(_, spec)| spec).zip(labels.get(STACK_LABEL))
}

/// Returns the names of the Secrets among the manifests that hold a stack's files and variables.
fn secret_names(manifests: &[Manifest]) -> BTreeSet<String> {
    let stacks = Vec::from_iter(manifests.iter().filter_map(|it| as_stack(&it.object)));
    let is_of_a_stack = |secret: &&Object| {
        let (key, metadata) = (secret.key(), secret.metadata());
        let has_it = |(spec, name): &(&PodSpec, &String)| {
            metadata.labels.get(STACK_LABEL) == Some(name) && spec.uses(&key)
        };
        key.kind == Kind::Secret
            && !metadata.annotations.contains_key(KEY_ANNOTATION)
            && stacks.iter().any(has_it)
    };
    let secrets = manifests.iter().map(|it| &it.object).filter(is_of_a_stack);
    secrets.map(|secret| secret.metadata().name.to_string()).collect()
}

/// Adapts each stack to the master's current objects. It reuses existing claims, keeps the current
/// selector, and adds a hash of each Secret's contents to its name.
pub async fn prepare(manifests: &mut Vec<Manifest>, client: &mut Client) -> anyhow::Result<()> {
    use_existing_claims(manifests, client).await?;
    let secrets = secret_names(manifests);
    for index in 0..manifests.len() {
        let Some(stack) = as_stack(&manifests[index].object).map(|(_, name)| name.clone()) else {
            continue;
        };
        let key = manifests[index].key(client)?;
        if let Some(live) = client.find(&key).await? {
            keep_selector(&mut manifests[index], &live)?;
        }
        let selector = format!("{STACK_LABEL}={stack}");
        let live = client
            .list(&Key::new(Kind::Secret, &key.namespace, ""), &[("labelSelector", &selector)])
            .await?;
        let known =
            live.iter().find_map(|it| it.metadata().annotations.get(KEY_ANNOTATION).cloned());
        let name_key = known.unwrap_or_else(|| hex::encode(drupe_wire::random::<16>()));

        let mut renamed = Labels::new();
        for secret in manifests.iter_mut().filter(|it| it.object.kind() == Kind::Secret) {
            let metadata = secret.object.metadata();
            if secrets.contains(&*metadata.name) && metadata.labels.get(STACK_LABEL) == Some(&stack)
            {
                let hash = hmac::sign(
                    &hmac::Key::new(hmac::HMAC_SHA256, name_key.as_bytes()),
                    secret.object.to_json()["data"].to_string().as_bytes(),
                );
                let name = format!("{}-{}", metadata.name, hex::encode(&hash.as_ref()[..4]));
                renamed.insert(metadata.name.to_string(), name.clone());
                secret.edit(|value| {
                    value["metadata"]["name"] = name.into();
                    value["metadata"]["annotations"][KEY_ANNOTATION] = json!(name_key);
                })?;
            }
        }
        manifests[index].edit(|value| rename(&mut value["spec"]["template"]["spec"], &renamed))?;
    }
    Ok(())
}

/// A volume's claim has two possible names. If the master has the claim under the other name, use
/// that one, so that the stack does not start on a new, empty volume.
async fn use_existing_claims(
    manifests: &mut Vec<Manifest>,
    client: &mut Client,
) -> anyhow::Result<()> {
    let alias = |claim: &Object| claim.metadata().annotations.get(ALIAS_ANNOTATION).cloned();
    let mut renamed = Labels::new();
    for claim in manifests.iter().filter(|it| is_stack_claim(&it.object)) {
        let key = claim.key(client)?;
        let live = client.list(&Key { name: "".into(), ..key.clone() }, &[]).await?;
        let is_same_volume = |other: &&Object| {
            alias(other).as_deref() == Some(&key.name)
                || alias(&claim.object) == Some(other.key().name.into())
        };
        if live.iter().all(|other| other.key() != key)
            && let Some(existing) = live.iter().find(is_same_volume)
        {
            renamed.insert(key.name.into(), existing.key().name.into());
        }
    }
    manifests
        .retain(|it| !is_stack_claim(&it.object) || !renamed.contains_key(&*it.object.key().name));
    for stack in manifests.iter_mut().filter(|it| as_stack(&it.object).is_some()) {
        stack.edit(|value| {
            value
                .pointer_mut("/spec/template/spec/volumes")
                .into_iter()
                .for_each(|it| rename(it, &renamed))
        })?;
    }
    Ok(())
}

fn is_stack_claim(object: &Object) -> bool {
    object.kind() == Kind::PersistentVolumeClaim
        && object.metadata().labels.contains_key(STACK_LABEL)
}

/// Removes the manifests that must not be deleted by name. A stack's Secrets have other names on
/// the master, and are deleted with the stack. A volume with an explicit name may be shared with
/// another stack.
pub async fn prepare_deletion(
    manifests: &mut Vec<Manifest>,
    client: &mut Client,
) -> anyhow::Result<()> {
    use_existing_claims(manifests, client).await?;
    let secrets = secret_names(manifests);
    manifests.retain(|it| match it.object.key() {
        Key { kind: Kind::Secret, name, .. } => !secrets.contains(&*name),
        Key { name, .. } => !is_stack_claim(&it.object) || name.contains('.'),
    });
    Ok(())
}

fn rename(value: &mut Value, names: &Labels) {
    match value {
        Value::String(text) => text.clone_from(&names.get(text).unwrap_or(text).clone()),
        Value::Array(items) => items.iter_mut().for_each(|item| rename(item, names)),
        Value::Object(fields) => fields.values_mut().for_each(|field| rename(field, names)),
        _ => {}
    }
}

/// Returns the selector that a user chose for the stack, without the labels that its `platform`
/// implies.
fn user_selector(spec: &PodSpec) -> LabelSelector {
    let mut match_labels = spec.node_selector.clone();
    if match_labels.remove(PLATFORM_LABEL).is_some() {
        match_labels.remove("arch");
    }
    let terms = spec.affinity.node_affinity.required_terms().iter();
    LabelSelector {
        match_labels,
        match_expressions: terms.flat_map(|it| it.match_expressions.clone()).collect(),
    }
}

/// Keeps the live selector, unless a flag or the file gives a different one. Omitting the selector
/// must not spread the stack to every board.
fn keep_selector(manifest: &mut Manifest, live: &Object) -> anyhow::Result<()> {
    let Some(((_, old), (_, new))) = live.template().zip(manifest.object.template()) else {
        return Ok(());
    };
    let [was, is] = [old, new].map(user_selector);
    let overridden = live.metadata().annotations.get(OVERRIDDEN_ANNOTATION);
    let is_as_before = is == LabelSelector::default() || overridden == Some(&is.to_string());
    if manifest.object.metadata().annotations.contains_key(OVERRIDDEN_ANNOTATION)
        || !is_as_before
        || was == is
    {
        return Ok(());
    }
    let shown = Some(was.to_string()).filter(|text| !text.is_empty());
    let shown =
        shown.map_or("every private board".into(), |text| format!("the boards with {text}"));
    print_note(&format!(
        "{} stays on {shown}\n  to change that, pass --node-selector or --all-boards",
        manifest.object.key()
    ));
    let mut labels = new.node_selector.clone();
    labels.retain(|key, _| !is.match_labels.contains_key(key));
    labels.extend(was.match_labels);
    manifest.edit(|value| {
        let spec = &mut value["spec"]["template"]["spec"];
        spec["nodeSelector"] = json!(labels);
        let mut affinity = json!(old.affinity);
        if let Some(own) = spec["affinity"].get("podAntiAffinity") {
            affinity["podAntiAffinity"] = own.clone();
        }
        spec["affinity"] = affinity;
        if let Some(spec) = spec.as_object_mut() {
            spec.retain(|_, field| *field != json!({}));
        }
        value["metadata"]["annotations"][OVERRIDDEN_ANNOTATION] = json!(is.to_string());
    })
}

/// If the object is a stack, deletes its Secrets that no revision or pod uses any more.
pub async fn prune(object: &Object, client: &mut Client) -> anyhow::Result<()> {
    let metadata = object.metadata();
    let stack = as_stack(object).map(|(_, name)| name);
    let (Some(stack), Some(selector)) = (stack, object.selector()) else {
        return Ok(());
    };
    let scope = |kind| Key::new(kind, &metadata.namespace, "");
    let mut unused = client
        .list(&scope(Kind::Secret), &[("labelSelector", &format!("{STACK_LABEL}={stack}"))])
        .await?;
    for kind in [Kind::ControllerRevision, Kind::ReplicaSet, Kind::Pod] {
        if !unused.is_empty() {
            let mut users =
                client.list(&scope(kind), &[("labelSelector", &selector.to_string())]).await?;
            users.retain(|user| !user.metadata().is_deleted());
            let text = serde_json::to_string(&users)?;
            unused.retain(|each| !text.contains(&*each.metadata().name));
        }
    }
    for each in unused {
        client.delete(&each.key()).await?;
    }
    Ok(())
}

/// Deletes the workloads of the services that the applied stacks no longer have, and returns their keys.
pub async fn remove_former_parts(
    applied: &[Object],
    client: &mut Client,
) -> anyhow::Result<Vec<Key>> {
    let stacks = BTreeSet::from_iter(applied.iter().filter_map(|object| {
        let metadata = object.metadata();
        Some((
            &metadata.namespace,
            metadata.labels.get(PART_OF_LABEL).unwrap_or(as_stack(object)?.1),
        ))
    }));
    let mut removed = Vec::new();
    for (namespace, stack) in stacks {
        let mut former = Vec::new();
        for kind in [Kind::Service, Kind::Deployment, Kind::DaemonSet] {
            former.extend(
                client
                    .list(
                        &Key::new(kind, namespace, ""),
                        &[("labelSelector", &format!("{PART_OF_LABEL}={stack}"))],
                    )
                    .await?,
            );
        }
        // If every service is placed apart now, the stack's own pod has none left.
        former.extend(
            client
                .find(&Key::new(Kind::DaemonSet, namespace, stack))
                .await?
                .filter(|it| as_stack(it).is_some()),
        );
        for object in former.iter().filter(|it| applied.iter().all(|kept| kept.key() != it.key())) {
            client.delete(&object.key()).await?;
            prune(object, client).await?;
            removed.push(object.key());
        }
    }
    Ok(removed)
}
