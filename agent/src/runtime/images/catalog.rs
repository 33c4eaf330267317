//! The image catalog: a file that records where each image came from, which namespaces may run it,
//! and which revisions have run it.

use std::fs;

use drupe_wire::images::split;
use serde::{Deserialize, Serialize};

use crate::runtime::api::Image;
use crate::runtime::handle::Runtime;

const HEADER: &str = "drupelet-images 2\n";
/// In format 1, each line has an image's id and its name.
const HEADER_OF_FORMAT_1: &str = "drupelet-images 1\n";
/// The most items that [`remember`] keeps in a list. It drops the oldest.
const MAX_LIST_ITEMS: usize = 256;

/// One image under one name. The catalog lists the most recently used entry last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub id: String,
    pub name: String,
    /// Whether the agent brought the image to the board, and so may remove it.
    pub is_ours: bool,
    /// The image's registry digests. It is empty unless the agent has pulled the image.
    pub digests: Vec<String>,
    /// Whether the image was pulled without a login.
    pub is_public: bool,
    /// The uids of the namespaces that have pulled the image with a login.
    pub namespaces: Vec<String>,
    /// The use keys of the containers that have run the image successfully.
    pub uses: Vec<String>,
}

pub fn remember(list: &mut Vec<String>, item: &str) {
    if !list.iter().any(|known| known == item) {
        list.drain(..list.len().saturating_sub(MAX_LIST_ITEMS - 1));
        list.push(item.into());
    }
}

impl Runtime {
    pub(crate) fn entries(&self) -> Vec<Entry> {
        let file = fs::read_to_string(&self.catalog).unwrap_or_default();
        if let Some(json) = file.strip_prefix(HEADER) {
            return serde_json::from_str(json).unwrap_or_default();
        }
        let lines = file.strip_prefix(HEADER_OF_FORMAT_1).unwrap_or_default().lines();
        let entry = |(id, name): (&str, &str)| Entry {
            id: id.into(),
            name: name.into(),
            is_ours: true,
            ..Entry::default()
        };
        lines.filter_map(|line| line.split_once(' ')).map(entry).collect()
    }

    /// Edits the catalog, and saves it if it changed. A failure to save is ignored: the images
    /// stay, and restricted pods must pull them again.
    pub(super) fn edit_catalog(&self, edit: impl FnOnce(&mut Vec<Entry>)) {
        let (before, partial) = (self.entries(), self.catalog.with_added_extension("new"));
        let mut after = before.clone();
        edit(&mut after);
        if after != before
            && !self.catalog.as_os_str().is_empty()
            && let Ok(json) = serde_json::to_string(&after)
        {
            _ = fs::write(&partial, [HEADER, &json].concat())
                .and_then(|()| fs::rename(partial, &self.catalog));
        }
    }

    /// Edits the entry for this image and name, and creates it if there is none.
    pub(super) fn edit_entry(&self, id: &str, name: &str, edit: impl FnOnce(&mut Entry)) {
        self.edit_catalog(|entries| {
            let known = entries.iter().position(|entry| entry.id == id && entry.name == name);
            let index = known.unwrap_or_else(|| {
                entries.push(Entry { id: id.into(), name: name.into(), ..Entry::default() });
                entries.len() - 1
            });
            edit(&mut entries[index]);
        });
    }

    pub(crate) fn mark_used(&self, id: &str) {
        self.edit_catalog(|entries| {
            let Some(index) = entries.iter().rposition(|entry| entry.id == id) else { return };
            let (entry, newer) = (&entries[index], &entries[index + 1..]);
            // Reorder only if a newer entry is for the same repository, so that restarts do not
            // write to the card.
            if newer.iter().any(|other| split(&other.name) == split(&entry.name)) {
                entries[index..].rotate_left(1);
            }
        });
    }

    /// Records that `use_key` now has this image, in place of any other.
    pub fn record_use(&self, id: &str, name: &str, use_key: &str) {
        self.edit_catalog(|entries| {
            let others = entries.iter_mut().filter(|it| it.id != id && it.name == name);
            others.for_each(|entry| entry.uses.retain(|other| other != use_key));
        });
        self.edit_entry(id, name, |entry| remember(&mut entry.uses, use_key));
    }

    pub fn has_use(&self, image: &Image, use_key: &str) -> bool {
        self.entries().iter().any(|it| it.id == image.id && it.uses.iter().any(|u| u == use_key))
    }

    /// Whether the agent has ever pulled this image. If it has not, the board's owner loaded the
    /// image.
    pub fn has_pulled(&self, image: &Image) -> bool {
        let mut entries = self.entries().into_iter();
        entries.any(|it| it.id == image.id && (it.is_ours || !it.digests.is_empty()))
    }
}
