//! A file that says what the agent knows of each image: where it came from, who may run it, and
//! which revisions did. Old images are removed by it, and only those that the agent has pulled.

use std::fs;

use serde::{Deserialize, Serialize};

use super::logins::split;
use crate::runtime::api::Image;
use crate::runtime::handle::Engine;

const HEAD: &str = "drupelet-images 2\n";
/// Each line of that format is an id and a name.
const HEAD_OF_FORMAT_1: &str = "drupelet-images 1\n";
/// The namespaces of one image, and its uses. The oldest are forgotten.
const REMEMBERED: usize = 256;

/// One image under one name. In the file, the one that was used last is last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub id: String,
    pub name: String,
    /// The agent brought it to the board, and so may remove it.
    pub is_ours: bool,
    /// Empty unless the agent has pulled it.
    pub digests: Vec<String>,
    /// Its registry gave it with no login.
    pub is_public: bool,
    /// The uids of the namespaces that have pulled it with a login.
    pub namespaces: Vec<String>,
    /// The containers that have worked with it, each named with its workload and revision.
    pub uses: Vec<String>,
}

pub fn remember(list: &mut Vec<String>, item: &str) {
    if !list.iter().any(|known| known == item) {
        list.drain(..list.len().saturating_sub(REMEMBERED - 1));
        list.push(item.into());
    }
}

impl Engine {
    pub(crate) fn entries(&self) -> Vec<Entry> {
        let file = fs::read_to_string(&self.ledger).unwrap_or_default();
        if let Some(json) = file.strip_prefix(HEAD) {
            return serde_json::from_str(json).unwrap_or_default();
        }
        let lines = file.strip_prefix(HEAD_OF_FORMAT_1).unwrap_or_default().lines();
        let entry = |(id, name): (&str, &str)| Entry {
            id: id.into(),
            name: name.into(),
            is_ours: true,
            ..Entry::default()
        };
        lines.filter_map(|line| line.split_once(' ')).map(entry).collect()
    }

    /// If the file is lost, its images stay, and users' pods must pull them again.
    pub(super) fn edit_ledger(&self, edit: impl FnOnce(&mut Vec<Entry>)) {
        let (before, partial) = (self.entries(), self.ledger.with_added_extension("new"));
        let mut after = before.clone();
        edit(&mut after);
        if after != before
            && !self.ledger.as_os_str().is_empty()
            && let Ok(json) = serde_json::to_string(&after)
        {
            _ = fs::write(&partial, [HEAD, &json].concat())
                .and_then(|()| fs::rename(partial, &self.ledger));
        }
    }

    /// Edits the entry of this image under this name, and makes one if there is none.
    pub(super) fn edit_entry(&self, id: &str, name: &str, edit: impl FnOnce(&mut Entry)) {
        self.edit_ledger(|entries| {
            let known = entries.iter().position(|entry| entry.id == id && entry.name == name);
            let index = known.unwrap_or_else(|| {
                entries.push(Entry { id: id.into(), name: name.into(), ..Entry::default() });
                entries.len() - 1
            });
            edit(&mut entries[index]);
        });
    }

    pub(crate) fn note_use(&self, id: &str) {
        self.edit_ledger(|entries| {
            let Some(index) = entries.iter().rposition(|entry| entry.id == id) else { return };
            let (entry, newer) = (&entries[index], &entries[index + 1..]);
            // Restarts of one version must not wear the card.
            if newer.iter().any(|other| split(&other.name) == split(&entry.name)) {
                entries[index..].rotate_left(1);
            }
        });
    }

    /// Notes the image as the one that this use has, in place of any other.
    pub fn record_use(&self, id: &str, name: &str, usage: &str) {
        self.edit_ledger(|entries| {
            let others = entries.iter_mut().filter(|it| it.id != id && it.name == name);
            others.for_each(|entry| entry.uses.retain(|other| other != usage));
        });
        self.edit_entry(id, name, |entry| remember(&mut entry.uses, usage));
    }

    pub fn has_use(&self, image: &Image, usage: &str) -> bool {
        self.entries().iter().any(|it| it.id == image.id && it.uses.iter().any(|u| u == usage))
    }

    /// Whether the agent has ever pulled this image. If not, the board's owner has loaded it.
    pub fn has_pulled(&self, image: &Image) -> bool {
        let mut entries = self.entries().into_iter();
        entries.any(|it| it.id == image.id && (it.is_ours || !it.digests.is_empty()))
    }
}
