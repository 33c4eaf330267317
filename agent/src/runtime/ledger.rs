//! Removes old images. It touches only those that the agent itself has pulled, which a file lists.

use std::fs;

use tracing::info;

use super::{Engine, text};

const HEAD: &str = "drupelet-images 1\n";
/// The current version and the one before it.
const VERSIONS: usize = 2;
/// Of images that no pod has, in all.
const SPARES: usize = 8;

/// An image's id and the name that it was pulled by. The one that was used last is last.
type Entry = (String, String);

fn repository(name: &str) -> &str {
    let name = name.split('@').next().unwrap_or(name);
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(start, _)| start)
}

/// `wanted` are the names in the assignment.
fn surplus(entries: &[Entry], wanted: &[String]) -> Vec<Entry> {
    let (mut surplus, mut spares) = (Vec::new(), 0);
    for (index, entry @ (_, name)) in entries.iter().enumerate().rev() {
        let newer = || entries[index + 1..].iter().map(|(_, other)| other);
        // A tag such as `latest` means only the newest image that has had it.
        if wanted.contains(name) && newer().all(|other| other != name) {
            continue;
        }
        let is_recent =
            newer().filter(|other| repository(other) == repository(name)).count() < VERSIONS;
        spares += usize::from(is_recent);
        surplus.extend((!is_recent || spares > SPARES).then(|| entry.clone()));
    }
    surplus
}

impl Engine {
    fn entries(&self) -> Vec<Entry> {
        let file = fs::read_to_string(&self.ledger).unwrap_or_default();
        let lines = file.strip_prefix(HEAD).unwrap_or_default().lines();
        lines
            .filter_map(|line| line.split_once(' '))
            .map(|(id, name)| (id.into(), name.into()))
            .collect()
    }

    /// If the file is lost, its images only stay.
    fn edit_ledger(&self, edit: impl FnOnce(&mut Vec<Entry>)) {
        let (before, partial) = (self.entries(), self.ledger.with_added_extension("new"));
        let mut after = before.clone();
        edit(&mut after);
        if after != before {
            let lines: String = after.iter().map(|(id, name)| format!("{id} {name}\n")).collect();
            _ = fs::write(&partial, [HEAD, &lines].concat())
                .and_then(|()| fs::rename(partial, &self.ledger));
        }
    }

    pub(super) fn note_pull(&self, id: &str, name: &str) {
        self.edit_ledger(|entries| {
            entries.retain(|(other, _)| other != id);
            entries.push((id.into(), name.into()));
        });
        self.sweep_is_due.notify_one();
    }

    pub(super) fn note_use(&self, id: &str) {
        self.edit_ledger(|entries| {
            let Some(index) = entries.iter().position(|(other, _)| other == id) else { return };
            // Restarts of one version must not wear the card.
            if entries[index + 1..]
                .iter()
                .any(|(_, name)| repository(name) == repository(&entries[index].1))
            {
                entries[index..].rotate_left(1);
            }
        });
    }

    /// The runtime refuses to remove one that a container has, and it is tried again later.
    pub async fn sweep_images(&self, wanted: &[String]) {
        for (id, name) in surplus(&self.entries(), wanted) {
            let Ok(image) = self.find_image(&id).await else { continue };
            let tags = image["RepoTags"].as_array().map_or(&[][..], Vec::as_slice);
            let is_ours_alone = tags.iter().all(|tag| {
                repository(text(tag)).ends_with(
                    repository(&name)
                        .trim_start_matches("docker.io/")
                        .trim_start_matches("library/"),
                )
            });
            if !image.is_null() && is_ours_alone {
                if self.remove_image(&id).await.is_err() {
                    continue;
                }
                info!("removed an old image of {name}");
            }
            self.edit_ledger(|entries| entries.retain(|(other, _)| *other != id));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_in_format_1_is_read() {
        let ledger = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/images-1").into();
        let engine = Engine { ledger, ..Engine::new("none".into(), "cluster", "node") };
        let expected = [("sha256:0a", "nginx:1.27"), ("sha256:0b", "registry.example:5000/app")];
        assert_eq!(engine.entries(), expected.map(|(id, name)| (id.into(), name.into())));
    }

    #[test]
    fn what_is_wanted_stays_and_so_does_the_version_before() {
        let cases = [
            ("a:1 a:2 r:5000/b a:3 a:4", "a:4", "1 0"),
            ("a:1 a:2 a:3 a:4", "a:1 a:4", "1"),
            ("a a a a", "a", "1 0"),
            ("a b c d e f g h i j k", "a", "2 1"),
        ];
        for (pulled, wanted, expected) in cases {
            let entries: Vec<_> = pulled
                .split(' ')
                .enumerate()
                .map(|(id, name)| (id.to_string(), name.into()))
                .collect();
            let found = surplus(&entries, &Vec::from_iter(wanted.split(' ').map(String::from)));
            assert_eq!(
                Vec::from_iter(found.into_iter().map(|(id, _)| id)).join(" "),
                expected,
                "{pulled}"
            );
        }
    }
}
