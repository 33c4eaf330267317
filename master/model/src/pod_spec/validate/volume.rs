//! Validation of volumes, mounts and claim references.

use drupe_wire::names;

use super::mount_path;
use crate::pod_spec::container::Container;
use crate::pod_spec::spec::PodSpec;
use crate::pod_spec::volume::{FileSource, Volume};
use crate::problem::{Findings, Problem, join, quote};
use crate::validate::{file_name, items};

fn relative_path(text: &str) -> names::Verdict {
    mount_path(&format!("/{text}")).or(Err("cannot hold '..', a comma or a double quote"))?;
    text.split('/')
        .all(|part| !matches!(part, "" | "."))
        .then_some(())
        .ok_or("must be a relative path")
}

pub(super) fn mounts(path: &str, container: &Container, spec: &PodSpec, findings: &mut Findings) {
    let mounts = &container.volume_mounts;
    for relative in container.compose.iter().flat_map(|it| it.relative_mounts.values()) {
        let has_files = |it: &Volume| it.name == relative.copy_from && it.files().is_some();
        if !relative.copy_from.is_empty() && !spec.volumes.iter().any(has_files) {
            let cause = format!(
                "copy from {}, which is not a ConfigMap or Secret volume",
                quote(&relative.copy_from)
            );
            findings.refuse(Problem::new(path, cause));
        }
        if !relative.former_claim.is_empty() {
            findings.name(path, &relative.former_claim, names::dns_name);
        }
    }
    for (i, (path, mount)) in items(path, mounts, findings).into_iter().enumerate() {
        findings.name(&join(&path, "mountPath"), &mount.mount_path, mount_path);
        if mounts[..i].iter().any(|other| other.mount_path == mount.mount_path) {
            findings.refuse(Problem::new(join(&path, "mountPath"), "is mounted twice"));
        }
        match spec.volumes.iter().find(|volume| volume.name == mount.name) {
            None => findings.refuse(
                Problem::new(
                    join(&path, "name"),
                    format!("is {}, but no volume has that name", quote(&mount.name)),
                )
                .hint("add it under the pod's volumes"),
            ),
            Some(_) if mount.sub_path.is_empty() => {}
            Some(_) => findings.name(&join(&path, "subPath"), &mount.sub_path, relative_path),
        }
    }
}

pub(super) fn volumes(path: &str, spec: &PodSpec, findings: &mut Findings) {
    for (i, (path, volume)) in items(path, &spec.volumes, findings).into_iter().enumerate() {
        findings.name(&join(&path, "name"), &volume.name, names::dns_label);
        if spec.volumes[..i].iter().any(|other| other.name == volume.name) {
            findings
                .refuse(Problem::new(join(&path, "name"), "is the name of an earlier volume too"));
        }
        let Volume {
            host_path, empty_dir, config_map, secret, persistent_volume_claim: claim, ..
        } = volume;
        let sources = [
            host_path.is_some(),
            empty_dir.is_some(),
            config_map.is_some(),
            secret.is_some(),
            claim.is_some(),
        ];
        if sources.into_iter().filter(|is_set| *is_set).count() != 1 {
            let cause = "needs exactly one of emptyDir: {}, hostPath, configMap, secret and persistentVolumeClaim";
            findings.refuse(Problem::new(&path, cause));
        }
        host_path.iter().for_each(|source| {
            findings.name(&join(&path, "hostPath.path"), &source.path, mount_path)
        });
        claim.iter().for_each(|source| {
            findings.name(
                &join(&path, "persistentVolumeClaim.claimName"),
                &source.claim_name,
                names::dns_name,
            )
        });
        if let Some((_, name, source)) = volume.files() {
            let (path, field) = if secret.is_some() {
                (join(&path, "secret"), "secretName")
            } else {
                (join(&path, "configMap"), "name")
            };
            findings.name(&join(&path, field), name, names::dns_name);
            files(&path, source, findings);
        }
        if !volume.is_in_memory() && empty_dir.as_ref().is_some_and(|dir| dir.size_limit.is_some())
        {
            findings.warn(Problem::new(
                join(&path, "emptyDir.sizeLimit"),
                "is enforced only with the medium Memory",
            ));
        }
    }
}

fn files(path: &str, source: &FileSource, findings: &mut Findings) {
    for (path, item) in items(&join(path, "items"), &source.items, findings) {
        findings.name(&join(&path, "key"), &item.key, file_name);
        findings.name(&join(&path, "path"), &item.path, relative_path);
    }
    if source
        .items
        .iter()
        .map(|item| item.mode)
        .chain([source.default_mode])
        .any(|mode| mode > Some(0o777))
    {
        findings.refuse(
            Problem::new(path, "has a mode over 0777").hint("write it in octal, with a 0 first"),
        );
    }
}
