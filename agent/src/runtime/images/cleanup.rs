//! Removes old images. It removes only images that the agent has pulled.

use tracing::info;

use super::ledger::Entry;
use super::logins::split;
use crate::runtime::handle::Engine;

/// The current version and the one before it.
const VERSIONS: usize = 2;
/// Of images that no pod has, in all.
const SPARES: usize = 8;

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
