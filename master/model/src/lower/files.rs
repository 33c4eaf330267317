//! A pod's volumes, and the Secrets with which its images are pulled.

use base64::prelude::{BASE64_URL_SAFE, Engine};
use bytes::Bytes;
use drupe_wire::assignment as wire;
use drupe_wire::limits::BLOB_BYTES;
use drupe_wire::sync::Digest;
use serde_json::{Value, json};

use super::{Lookup, Lowering};
use crate::environment::Reference;
use crate::quantity::Quantity;
use crate::volume::{KeyToPath, Medium, Propagation, Volume, VolumeMount};
use crate::{Key, Kind, secret};

pub(crate) fn short_hash(value: &impl serde::Serialize) -> String {
    hex::encode(&drupe_wire::sha256(&drupe_wire::encode(value))[..4])
}

/// Two versions of a pod may give one volume different sources, and each must keep its own files.
fn folder_name(volume: &Volume) -> String {
    format!("{}-{}", volume.name, short_hash(volume))
}

impl Lowering<'_> {
    pub(super) fn mount(&mut self, mount: &VolumeMount) -> Option<wire::Mount> {
        let (volume, sub_path) =
            (self.spec.volumes.iter().find(|volume| volume.name == mount.name)?, &mount.sub_path);
        let below = |root: &str| {
            if sub_path.is_empty() { root.into() } else { format!("{root}/{sub_path}") }
        };
        // A container could plant a link in a volume that it can write, so a part of one is a volume of its own.
        let beside = |root: String| {
            if sub_path.is_empty() { root } else { format!("{root}_{}", short_hash(sub_path)) }
        };
        let mut lowered = wire::Mount {
            path: mount.mount_path.clone(),
            read_only: mount.read_only,
            ..wire::Mount::default()
        };
        lowered.volume = match volume {
            Volume { host_path: Some(source), .. } => {
                (lowered.host_path, lowered.kind) = (
                    below(&source.path),
                    if sub_path.is_empty() { source.r#type } else { wire::PathKind::Any },
                );
                lowered.follows_host = mount.mount_propagation == Propagation::HostToContainer;
                None
            }
            Volume { empty_dir: Some(dir), .. } if dir.medium == Medium::Memory => {
                Some(wire::Volume::Memory(dir.size_limit.as_ref().map_or(0, Quantity::units)))
            }
            Volume { empty_dir: Some(_), .. } => {
                Some(wire::Volume::Scratch(beside(volume.name.clone())))
            }
            Volume { persistent_volume_claim: Some(source), .. } => {
                lowered.read_only |= source.read_only;
                Some(wire::Volume::Claim(beside(self.claim(&source.claim_name))))
            }
            _ => {
                lowered.read_only = true;
                Some(wire::Volume::Folder(below(&folder_name(volume))))
            }
        };
        Some(lowered)
    }

    /// A later namespace of the same name must not find this one's data.
    pub(super) fn claim(&self, name: &str) -> String {
        let namespace = &self.pod.metadata.namespace;
        let home =
            (self.lookup)(&Key::new(Kind::Namespace, "", namespace)).map(|it| &it.metadata().uid);
        format!("{namespace}_{name}_{}", short_hash(&home))
    }

    pub(super) fn folder(
        &mut self,
        volume: &Volume,
        blobs: &mut Vec<Bytes>,
    ) -> Option<wire::Folder> {
        let (kind, name, source) = volume.files()?;
        let (object, mut files) = (self.need(kind, name, source.optional), Vec::new());
        let by_its_name = |key: &str| KeyToPath { key: key.into(), path: key.into(), mode: None };
        let items = match object {
            Some(object) if source.items.is_empty() => {
                secret::keys(object).into_iter().map(by_its_name).collect()
            }
            _ => source.items.clone(),
        };
        // Files belong to root, so with `fsGroup` the container's user must read them as anyone.
        let for_group = if self.spec.security_context.fs_group.is_some() { 0o444 } else { 0 };
        for item in items {
            let mode = item.mode.or(source.default_mode).unwrap_or(0o644) | for_group;
            let data = object.and_then(|object| self.copy(object, &item.key, source.optional));
            files.extend(data.map(|data| wire::File { path: item.path, mode, data: data.into() }));
        }
        let whole = drupe_wire::encode(&files);
        blobs.extend(whole.chunks(BLOB_BYTES).map(|piece| whole.slice_ref(piece)));
        Some(wire::Folder {
            name: folder_name(volume),
            pieces: whole.chunks(BLOB_BYTES).map(Digest::of).collect(),
        })
    }
}

/// As in Kubernetes, a Secret that is missing is passed over, and the pull says the rest.
pub(super) fn logins(
    secrets: &[Reference],
    namespace: &str,
    lookup: Lookup<'_>,
) -> Vec<wire::Login> {
    let configs = secrets.iter().filter_map(|reference| {
        let secret = lookup(&Key::new(Kind::Secret, namespace, &reference.name))?;
        serde_json::from_slice::<Value>(&secret::value(secret, ".dockerconfigjson")?).ok()?["auths"]
            .as_object()
            .cloned()
    });
    let login = |(server, entry): (String, Value)| {
        let joined = entry["auth"]
            .as_str()
            .and_then(secret::decode)
            .and_then(|bytes| String::from_utf8(bytes).ok());
        let (username, password) = joined
            .as_deref()
            .and_then(|text| text.split_once(':'))
            .or(entry["username"].as_str().zip(entry["password"].as_str()))?;
        let host = server.rsplit("://").next()?.split('/').next()?;
        let registry = if host.ends_with(".docker.io") { "docker.io" } else { host };
        let auth = json!({ "username": username, "password": password, "serveraddress": registry });
        Some(wire::Login {
            registry: registry.into(),
            auth: BASE64_URL_SAFE.encode(auth.to_string()),
        })
    };
    configs.flatten().filter_map(login).collect()
}
