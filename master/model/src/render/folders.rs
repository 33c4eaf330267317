//! Renders the volumes whose files the master writes.

use bytes::Bytes;
use drupe_wire::assignment as wire;
use drupe_wire::level::Feature;
use drupe_wire::limits::BLOB_BYTES;
use drupe_wire::sync::Digest;

use super::{Renderer, data};
use crate::hash::{canonical, short_hash};
use crate::kind::Kind;
use crate::pod_spec::projection::{DownwardApi, DownwardFile, KeyToPath};
use crate::pod_spec::volume::Volume;

/// A file's path, its own mode if it has one, and its data.
type File = (String, Option<u32>, Vec<u8>);

/// Returns the name of the volume's folder on the board. It includes a hash, because two revisions
/// of a pod may give the same volume different sources, and each must keep its own files.
pub(super) fn folder_name(volume: &Volume) -> String {
    format!("{}-{}", volume.name, short_hash(&canonical(volume)))
}

fn in_pieces(name: String, files: &[wire::File], blobs: &mut Vec<Bytes>) -> wire::Folder {
    let whole = drupe_wire::encode(&files);
    blobs.extend(whole.chunks(BLOB_BYTES).map(|piece| whole.slice_ref(piece)));
    wire::Folder { name, pieces: whole.chunks(BLOB_BYTES).map(Digest::of).collect() }
}

impl Renderer<'_> {
    pub(super) fn folder(
        &mut self,
        volume: &Volume,
        blobs: &mut Vec<Bytes>,
    ) -> Option<wire::Folder> {
        let (found, default_mode) = self.files(volume)?;
        let for_group = match self.spec.security_context.fs_group {
            None => 0,
            // At protocol level 1 the files belong to root, so they must be world-readable for the
            // container's user to read them.
            Some(_) if self.level < Feature::VolumeOwnership.level() => 0o444,
            Some(_) => 0o440,
        };
        let mut files = Vec::<wire::File>::new();
        for (path, mode, data) in found {
            // If two sources have the same file, the later one counts.
            files.retain(|earlier| earlier.path != path);
            let mode = mode.or(default_mode).unwrap_or(0o644) | for_group;
            files.push(wire::File { path, mode, data: data.into() });
        }
        Some(in_pieces(folder_name(volume), &files, blobs))
    }

    /// Returns the folder with the board's labels. All of its pods share the one piece.
    pub(super) fn board_files(&self, blobs: &mut Vec<Bytes>) -> Option<wire::Folder> {
        let labels =
            &self.node().filter(|_| self.level >= Feature::UpdateHolds.level())?.metadata.labels;
        let text = String::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}\n")));
        Some(in_pieces(
            "board_files".into(),
            &[wire::File { path: "labels".into(), mode: 0o644, data: text.into() }],
            blobs,
        ))
    }

    /// Returns the volume's files and their default mode, or `None` for another kind of volume.
    fn files(&mut self, volume: &Volume) -> Option<(Vec<File>, Option<u32>)> {
        if let Some((kind, name, source)) = volume.files() {
            return Some((
                self.keys(kind, name, &source.items, *source.optional),
                source.default_mode,
            ));
        } else if let Some(source) = &volume.downward_api {
            return Some((self.facts(source), source.default_mode));
        }
        let (projected, mut files) = (volume.projected.as_ref()?, Vec::new());
        for source in &projected.sources {
            if let Some((kind, keys)) = source.keys() {
                files.extend(self.keys(kind, &keys.name, &keys.items, *keys.optional));
            }
            files.extend(source.downward_api.iter().flat_map(|it| self.facts(it)));
            if let Some(token) = &source.service_account_token {
                files.push((token.path.clone(), None, (self.tokens)(self.spec.account()).into()));
            }
        }
        Some((files, projected.default_mode))
    }

    fn keys(
        &mut self,
        kind: Kind,
        name: &str,
        items: &[KeyToPath],
        is_optional: bool,
    ) -> Vec<File> {
        let Some(object) = self.look_up(kind, name, is_optional) else { return Vec::new() };
        let by_its_name = |key: &str| KeyToPath { key: key.into(), path: key.into(), mode: None };
        let items = match items {
            [] => data::keys(object).into_iter().map(by_its_name).collect(),
            items => items.to_vec(),
        };
        let file =
            |it: KeyToPath| Some((it.path, it.mode, self.copy(object, &it.key, is_optional)?));
        items.into_iter().filter_map(file).collect()
    }

    fn facts(&mut self, source: &DownwardApi) -> Vec<File> {
        let file = |it: &DownwardFile| {
            let text = match &it.field_ref {
                _ if !self.may_copy() => return None,
                Some(field) => self.field(&field.field_path),
                None => {
                    self.resource(it.resource_field_ref.as_ref()?, self.spec.containers.first()?)?
                }
            };
            self.count_copy(text.len());
            Some((it.path.clone(), it.mode, text.into()))
        };
        source.items.iter().filter_map(file).collect()
    }
}
