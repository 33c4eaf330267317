//! A file that says what the agent knows of each image: where it came from, who may run it, and
//! which revisions did. Old images are removed by it, and only those that the agent has pulled.

use std::fs;

use serde::{Deserialize, Serialize};
use tracing::info;

use super::Engine;
use super::logins::split;

const HEAD: &str = "drupelet-images 2\n";
/// Each line of that format is an id and a name.
const HEAD_OF_FORMAT_1: &str = "drupelet-images 1\n";
/// The current version and the one before it.
const VERSIONS: usize = 2;
/// Of images that no pod has, in all.
const SPARES: usize = 8;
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

/// `wanted` are the names, uses and digests in the assignment.
fn surplus(entries: &[Entry], wanted: &[String]) -> Vec<Entry> {
    let (mut surplus, mut spares) = (Vec::new(), 0);
    for (index, entry) in entries.iter().enumerate().rev() {
        let newer = || entries[index + 1..].iter().map(|other| &other.name);
        // A tag such as `latest` means only the newest image that has had it.
        let is_named = wanted.contains(&entry.name) && newer().all(|other| *other != entry.name);
        if is_named || entry.uses.iter().chain(&entry.digests).any(|it| wanted.contains(it)) {
            continue;
        }
        let is_recent =
            newer().filter(|other| split(other) == split(&entry.name)).count() < VERSIONS;
        spares += usize::from(is_recent);
        surplus.extend((!is_recent || spares > SPARES).then(|| entry.clone()));
    }
    surplus
}

impl Engine {
    pub(super) fn entries(&self) -> Vec<Entry> {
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

    pub(super) fn note_use(&self, id: &str) {
        self.edit_ledger(|entries| {
            let Some(index) = entries.iter().rposition(|entry| entry.id == id) else { return };
            let (entry, newer) = (&entries[index], &entries[index + 1..]);
            // Restarts of one version must not wear the card.
            if newer.iter().any(|other| split(&other.name) == split(&entry.name)) {
                entries[index..].rotate_left(1);
            }
        });
    }

    /// The runtime refuses to remove one that a container has, and it is tried again later.
    pub async fn sweep_images(&self, wanted: &[String]) {
        for entry @ Entry { id, name, .. } in &surplus(&self.entries(), wanted) {
            let Ok(image) = self.find_image(id).await else { continue };
            let mut tags = image.iter().flat_map(|image| &image.repo_tags);
            // Podman may have found a short name in another registry than Docker Hub.
            let is_ours_alone = entry.is_ours
                && tags.all(|tag| split(tag).1.ends_with(split(name).1))
                && self.entries().iter().all(|other| other.id != *id || other.name == *name);
            if image.is_some() && is_ours_alone {
                if self.remove_image(id).await.is_err() {
                    continue;
                }
                info!(image = name, "removed an old image");
            }
            self.edit_ledger(|entries| entries.retain(|it| (&it.id, &it.name) != (id, name)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(name: &str) -> Vec<Entry> {
        let ledger = format!("{}/tests/golden/{name}", env!("CARGO_MANIFEST_DIR")).into();
        Engine { ledger, ..Engine::new("none".into(), "cluster", "node") }.entries()
    }

    fn pulled(id: &str, name: &str) -> Entry {
        Entry { id: id.into(), name: name.into(), is_ours: true, ..Entry::default() }
    }

    #[test]
    fn a_list_in_format_1_is_read() {
        let expected = [("sha256:0a", "nginx:1.27"), ("sha256:0b", "registry.example:5000/app")];
        assert_eq!(sample("images-1"), expected.map(|(id, name)| pulled(id, name)));
    }

    #[test]
    fn a_list_in_format_2_is_read() {
        let [digests, namespaces, uses] =
            ["sha256:1a", "n1", "w1/r1/web"].map(|it| vec![it.into()]);
        let known = pulled("sha256:0a", "nginx:1.27");
        assert_eq!(
            sample("images-2"),
            [Entry { digests, is_public: true, namespaces, uses, ..known }]
        );
    }

    #[test]
    fn what_is_wanted_stays_and_so_does_the_version_before() {
        let cases = [
            ("a:1 a:2 r:5000/b a:3 a:4", "a:4", "1 0"),
            ("a:1 a:2 a:3 a:4", "a:1 a:4", "1"),
            ("a a a a", "a", "1 0"),
            ("a a a a", "a use-0", "1"),
            ("a b c d e f g h i j k", "a", "2 1"),
        ];
        for (names, wanted, expected) in cases {
            let entry = |(id, name): (usize, &str)| Entry {
                uses: vec![format!("use-{id}")],
                ..pulled(&id.to_string(), name)
            };
            let entries: Vec<_> = names.split(' ').enumerate().map(entry).collect();
            let found = surplus(&entries, &Vec::from_iter(wanted.split(' ').map(String::from)));
            assert_eq!(
                Vec::from_iter(found.into_iter().map(|it| it.id)).join(" "),
                expected,
                "{names}"
            );
        }
    }
}
