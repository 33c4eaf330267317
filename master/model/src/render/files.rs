//! Renders a pod's mounts and its image pull secrets.

use base64::prelude::{BASE64_URL_SAFE, Engine};
use drupe_wire::assignment as wire;
use drupe_wire::level::Feature;
use serde_json::{Value, json};

use super::folders::folder_name;
use super::{Lookup, Renderer, data};
use crate::data::decode_base64;
use crate::hash::short_hash;
use crate::kind::{Key, Kind};
use crate::kinds::persistent_volume::{PersistentVolume, handle, name_for};
use crate::kinds::persistent_volume_claim::PersistentVolumeClaim;
use crate::object::Typed;
use crate::pod_spec::container::{Container, SINGLE_FILE};
use crate::pod_spec::environment::Reference;
use crate::pod_spec::volume::{Nfs, Propagation, Volume, VolumeMount};
use crate::quantity::Quantity;

impl Renderer<'_> {
    pub(super) fn mount(
        &mut self,
        container: &Container,
        mount: &VolumeMount,
    ) -> Option<wire::Mount> {
        let (volume, sub_path) =
            (self.spec.volumes.iter().find(|volume| volume.name == mount.name)?, &mount.sub_path);
        let with_sub_path = |root: &str| {
            if sub_path.is_empty() { root.into() } else { format!("{root}/{sub_path}") }
        };
        // Agents at protocol level 1 use a separate volume for each sub-path. That volume's name is
        // part of the spec hash, and newer agents use it to find the data to migrate.
        let legacy_volume_name = |root: String| {
            if sub_path.is_empty() { root } else { format!("{root}_{}", short_hash(sub_path)) }
        };
        let within = |volume| wire::Source {
            volume: Some(volume),
            sub_path: sub_path.clone(),
            has_copies: false,
        };
        let part_of = |volume| (!sub_path.is_empty()).then(|| within(volume));
        let mut rendered = wire::Mount {
            path: mount.mount_path.clone(),
            read_only: mount.read_only,
            ..wire::Mount::default()
        };
        rendered.volume = match volume {
            Volume { host_path: Some(source), .. } => {
                (rendered.host_path, rendered.kind) = (
                    with_sub_path(&source.path),
                    if sub_path.is_empty() { *source.r#type } else { wire::PathKind::Any },
                );
                rendered.follows_host = *mount.mount_propagation == Propagation::HostToContainer;
                None
            }
            Volume { empty_dir: Some(dir), .. } if volume.is_in_memory() => {
                let bytes = dir.size_limit.as_ref().map_or(0, Quantity::units);
                let shared = wire::Volume::SharedMemory(volume.name.clone(), bytes);
                rendered.source = container.compose.is_none().then(|| within(shared));
                Some(wire::Volume::Memory(bytes))
            }
            Volume { empty_dir: Some(_), .. } => {
                rendered.source = part_of(wire::Volume::Scratch(volume.name.clone()));
                Some(wire::Volume::Scratch(legacy_volume_name(volume.name.clone())))
            }
            Volume { nfs: Some(source), .. } => {
                self.require(Feature::ExistingVolumes);
                rendered.read_only |= source.read_only;
                rendered.source = part_of(nfs(source, &[]));
                Some(nfs(source, &[]))
            }
            Volume { persistent_volume_claim: Some(source), .. }
                if self
                    .find_claim(&source.claim_name)
                    .is_some_and(|it| it.status.reach.is_some()) =>
            {
                rendered.read_only |= source.read_only;
                let volume = self.static_volume(&source.claim_name, &mut rendered)?;
                rendered.source = part_of(volume.clone());
                Some(volume)
            }
            Volume { persistent_volume_claim: Some(source), .. } => {
                let whole = self.claim(&source.claim_name);
                if self.belongs_to_another_namespace(&source.claim_name) {
                    self.note_missing(format!("the claim {} has no volume", source.claim_name));
                }
                if self.find_claim(&source.claim_name).is_some_and(|it| it.is_moving()) {
                    self.note_missing(format!(
                        "the data of the claim {} is still on its way",
                        source.claim_name
                    ));
                }
                rendered.read_only |= source.read_only;
                rendered.source = part_of(wire::Volume::Claim(whole.clone()));
                let relative = container
                    .compose
                    .as_ref()
                    .and_then(|it| it.relative_mounts.get(&mount.mount_path));
                let files = self
                    .spec
                    .volumes
                    .iter()
                    .find(|it| relative.is_some_and(|r| r.copy_from == it.name));
                rendered.source.iter_mut().for_each(|it| it.has_copies = relative.is_some());
                if let Some((relative, files)) = relative.zip(files) {
                    let folder = folder_name(files);
                    rendered.copy_from =
                        if relative.is_file { format!("{folder}/{SINGLE_FILE}") } else { folder };
                    self.require(Feature::CopiedFiles);
                }
                Some(wire::Volume::Claim(
                    match relative.filter(|it| {
                        !it.former_claim.is_empty()
                            && !self.belongs_to_another_namespace(&it.former_claim)
                    }) {
                        Some(relative) => self.claim(&relative.former_claim),
                        None => legacy_volume_name(whole),
                    },
                ))
            }
            _ => {
                rendered.read_only = true;
                Some(wire::Volume::Folder(with_sub_path(&folder_name(volume))))
            }
        };
        // An older agent could not decode a pod that has such a volume.
        let is_new =
            matches!(rendered.volume, Some(wire::Volume::Nfs(_) | wire::Volume::Directory { .. }));
        (!is_new || self.level >= Feature::ExistingVolumes.level()).then_some(rendered)
    }

    /// Renders the PersistentVolume that an administrator wrote for the claim.
    fn static_volume(&mut self, claim: &str, mount: &mut wire::Mount) -> Option<wire::Volume> {
        self.require(Feature::ExistingVolumes);
        let key = Key::new(Kind::PersistentVolume, "", &self.find_claim(claim)?.status.volume_name);
        let Some(PersistentVolume { spec, .. }) = (self.lookup)(&key).and_then(Typed::of) else {
            self.note_missing(format!("the claim {claim} has no PersistentVolume on this board"));
            return None;
        };
        if let Some(source) = &spec.nfs {
            mount.read_only |= source.read_only;
            return Some(nfs(source, &spec.mount_options));
        }
        (mount.host_path, mount.kind) = match (&spec.local, &spec.host_path) {
            (Some(local), _) => (local.path.clone(), wire::PathKind::Directory),
            (_, host_path) => host_path.as_ref().map(|it| (it.path.clone(), *it.r#type))?,
        };
        Some(wire::Volume::Directory { follows_fs_group: spec.local.is_some() })
    }

    fn find_claim(&self, name: &str) -> Option<&PersistentVolumeClaim> {
        let key = Key::new(Kind::PersistentVolumeClaim, &self.pod.metadata.namespace, name);
        (self.lookup)(&key).and_then(Typed::of)
    }

    /// Whether the volume name that this claim resolves to holds data that does not belong to this
    /// namespace. That can happen to a claim that is not bound yet.
    fn belongs_to_another_namespace(&self, name: &str) -> bool {
        let key = Key::new(Kind::PersistentVolume, "", &name_for(&self.claim(name)));
        (self.lookup)(&key).and_then(PersistentVolume::of).is_some_and(|volume| {
            volume.metadata.is_deleted()
                || Some(&*volume.spec.claim_ref.namespace_uid) != self.namespace_uid()
        })
    }

    /// Returns the name of the claim's volume on the board.
    pub(super) fn claim(&self, name: &str) -> String {
        match self.find_claim(name).filter(|claim| !claim.status.handle.is_empty()) {
            Some(claim) => claim.status.handle.clone(),
            None => handle(&self.pod.metadata.namespace, name, self.namespace_uid()),
        }
    }

    pub(super) fn filled_claims(&self) -> Vec<String> {
        let claims = self.spec.claims().filter_map(|name| self.find_claim(name));
        let filled = claims.filter(|claim| {
            claim.status.has_data && !claim.is_on_each_board() && claim.status.reach.is_none()
        });
        filled.map(|claim| claim.status.handle.clone()).collect()
    }
}

fn nfs(source: &Nfs, options: &[String]) -> wire::Volume {
    // The kernel mounts version 4 without a helper program, which a board may lack.
    let version = (!options.iter().any(|it| it.contains("vers="))).then(|| "vers=4".to_owned());
    let all = [format!("addr={}", source.server)]
        .into_iter()
        .chain(version)
        .chain(options.iter().cloned());
    wire::Volume::Nfs(wire::Nfs {
        device: format!("{}:{}", source.server, source.path),
        options: Vec::from_iter(all).join(","),
    })
}

/// Returns the registry logins from the pull secrets. As in Kubernetes, a missing Secret is
/// skipped, and the pull reports any error that results.
pub(super) fn logins(
    secrets: &[Reference],
    namespace: &str,
    lookup: Lookup<'_>,
) -> Vec<wire::Login> {
    let configs = secrets.iter().filter_map(|reference| {
        let secret = lookup(&Key::new(Kind::Secret, namespace, &reference.name))?;
        let json = |key| serde_json::from_slice::<Value>(&data::value(secret, key)?).ok();
        let auths = json(".dockerconfigjson").map(|mut config| config["auths"].take());
        auths.or_else(|| json(".dockercfg"))?.as_object().cloned()
    });
    let login = |(server, entry): (String, Value)| {
        let joined = entry["auth"]
            .as_str()
            .and_then(decode_base64)
            .and_then(|bytes| String::from_utf8(bytes).ok());
        let (username, password) = joined
            .as_deref()
            .and_then(|text| text.split_once(':'))
            .or(entry["username"].as_str().zip(entry["password"].as_str()))?;
        let server = server.rsplit("://").next()?;
        let (host, path) = server.split_once('/').unwrap_or((server, ""));
        // Strip the API version from a URL such as `https://index.docker.io/v1/`, since it is not
        // part of a repository's name.
        let path = match path.split_once('/').unwrap_or((path, "")) {
            ("v1" | "v2", rest) => rest,
            _ => path,
        };
        let registry = if host.ends_with(".docker.io") { "docker.io" } else { host };
        let auth = json!({ "username": username, "password": password, "serveraddress": registry });
        Some(wire::Login {
            registry: registry.into(),
            path: path.trim_start_matches("library/").into(),
            auth: BASE64_URL_SAFE.encode(auth.to_string()),
        })
    };
    configs.flatten().filter_map(login).collect()
}
