//! Validation of volumes, mounts and claim references.

use drupe_wire::names;

use super::environment::{field_reference, resource_reference};
use super::mount_path;
use crate::pod_spec::container::Container;
use crate::pod_spec::projection::{DownwardApi, KeyToPath, Projected, Projection};
use crate::pod_spec::spec::PodSpec;
use crate::pod_spec::volume::{Nfs, Volume};
use crate::problem::{Findings, Problem, join, quote};
use crate::validate::{file_name, items};

pub(crate) fn relative_path(text: &str) -> names::Verdict {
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
            Some(_) => match (&*mount.sub_path, &*mount.sub_path_expr) {
                ("", "") => {}
                (text, "") => findings.name(&join(&path, "subPath"), text, relative_path),
                ("", text) => findings.name(&join(&path, "subPathExpr"), text, relative_path),
                _ => findings.refuse(Problem::new(
                    join(&path, "subPathExpr"),
                    "cannot be combined with subPath",
                )),
            },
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
            volume.projected.is_some(),
            volume.downward_api.is_some(),
            volume.nfs.is_some(),
        ];
        if sources.into_iter().filter(|is_set| *is_set).count() != 1 {
            let cause = "needs exactly one of emptyDir: {}, hostPath, configMap, secret, projected, downwardAPI, nfs and persistentVolumeClaim";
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
            keys(&path, &source.items, findings);
            mode(&join(&path, "defaultMode"), source.default_mode, findings);
        }
        if let Some(source) = &volume.downward_api {
            downward_api(&join(&path, "downwardAPI"), source, spec, findings);
        }
        volume.nfs.iter().for_each(|source| nfs(&join(&path, "nfs"), source, findings));
        if let Some(source) = &volume.projected {
            projected(&join(&path, "projected"), source, spec, findings);
        }
    }
}

pub(crate) fn nfs(path: &str, source: &Nfs, findings: &mut Findings) {
    if source.server.parse::<std::net::Ipv4Addr>().is_err() {
        findings.name(&join(path, "server"), &source.server, names::dns_name);
    }
    if source.path != "/" {
        findings.name(&join(path, "path"), &source.path, mount_path);
    }
}

fn mode(path: &str, mode: Option<u32>, findings: &mut Findings) {
    if mode > Some(0o777) {
        findings
            .refuse(Problem::new(path, "is over 0777").hint("write it in octal, with a 0 first"));
    }
}

fn keys(path: &str, keys: &[KeyToPath], findings: &mut Findings) {
    for (path, item) in items(&join(path, "items"), keys, findings) {
        findings.name(&join(&path, "key"), &item.key, file_name);
        findings.name(&join(&path, "path"), &item.path, relative_path);
        mode(&join(&path, "mode"), item.mode, findings);
    }
}

fn projected(path: &str, volume: &Projected, spec: &PodSpec, findings: &mut Findings) {
    mode(&join(path, "defaultMode"), volume.default_mode, findings);
    for (path, source) in items(&join(path, "sources"), &volume.sources, findings) {
        let Projection { secret, downward_api: facts, config_map, service_account_token } = source;
        match (secret, config_map, facts, service_account_token) {
            (Some(source), None, None, None) | (None, Some(source), None, None) => {
                let path = join(&path, if secret.is_some() { "secret" } else { "configMap" });
                findings.name(&join(&path, "name"), &source.name, names::dns_name);
                keys(&path, &source.items, findings);
            }
            (None, None, Some(source), None) => {
                downward_api(&join(&path, "downwardAPI"), source, spec, findings)
            }
            (None, None, None, Some(token)) => {
                findings.name(&join(&path, "serviceAccountToken.path"), &token.path, relative_path);
            }
            _ => findings.refuse(Problem::new(path, "needs exactly one source")),
        }
    }
}

fn downward_api(path: &str, volume: &DownwardApi, spec: &PodSpec, findings: &mut Findings) {
    const FIELDS: [&str; 5] = [
        "metadata.name",
        "metadata.namespace",
        "metadata.uid",
        "metadata.labels",
        "metadata.annotations",
    ];
    mode(&join(path, "defaultMode"), volume.default_mode, findings);
    for (path, file) in items(&join(path, "items"), &volume.items, findings) {
        findings.name(&join(&path, "path"), &file.path, relative_path);
        mode(&join(&path, "mode"), file.mode, findings);
        match (&file.field_ref, &file.resource_field_ref) {
            (Some(field), None) => field_reference(&path, field, &FIELDS, findings),
            (None, Some(resource)) if resource.container_name.is_empty() => {
                findings.refuse(Problem::new(
                    join(&path, "resourceFieldRef.containerName"),
                    "is required",
                ));
            }
            (None, Some(resource)) => resource_reference(&path, resource, spec, findings),
            _ => findings
                .refuse(Problem::new(path, "needs exactly one of fieldRef and resourceFieldRef")),
        }
    }
}
