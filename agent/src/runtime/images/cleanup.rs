//! Removes old images. It removes only images that the agent has pulled.

use drupe_wire::images::split;
use tracing::info;

use super::catalog::Entry;
use crate::runtime::handle::Runtime;

/// How many versions of a repository are kept: the current one and the previous one.
const KEPT_VERSIONS: usize = 2;
/// The most images that are kept, in total, although no pod uses them.
const MAX_UNUSED: usize = 8;

/// Returns the entries that can be removed. `wanted` has the names, use keys and digests in the
/// assignment.
fn removable(entries: &[Entry], wanted: &[String]) -> Vec<Entry> {
    let (mut removable, mut unused) = (Vec::new(), 0);
    for (index, entry) in entries.iter().enumerate().rev() {
        let newer = || entries[index + 1..].iter().map(|other| &other.name);
        // A tag such as `latest` protects only the newest image that has had it.
        let is_named = wanted.contains(&entry.name) && newer().all(|other| *other != entry.name);
        if is_named || entry.uses.iter().chain(&entry.digests).any(|it| wanted.contains(it)) {
            continue;
        }
        let is_recent =
            newer().filter(|other| split(other) == split(&entry.name)).count() < KEPT_VERSIONS;
        unused += usize::from(is_recent);
        removable.extend((!is_recent || unused > MAX_UNUSED).then(|| entry.clone()));
    }
    removable
}

impl Runtime {
    /// Removes old images. The runtime refuses to remove one that a container uses, and a later
    /// call tries again.
    pub async fn remove_old_images(&self, wanted: &[String]) {
        for entry @ Entry { id, name, .. } in &removable(&self.entries(), wanted) {
            let Ok(image) = self.find_image(id).await else { continue };
            let mut tags = image.iter().flat_map(|image| &image.repo_tags);
            // Compare only the ends of the names, because Podman may have resolved a short name to
            // a registry other than Docker Hub.
            let is_ours_alone = entry.is_ours
                && tags.all(|tag| split(tag).1.ends_with(split(name).1))
                && self.entries().iter().all(|other| other.id != *id || other.name == *name);
            if image.is_some() && is_ours_alone {
                if self.remove_image(id).await.is_err() {
                    continue;
                }
                info!(image = name, "removed an old image");
            }
            self.edit_catalog(|entries| entries.retain(|it| (&it.id, &it.name) != (id, name)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(name: &str) -> Vec<Entry> {
        let catalog = format!("{}/tests/golden/{name}", env!("CARGO_MANIFEST_DIR")).into();
        Runtime { catalog, ..Runtime::new("none".into(), "cluster", "node") }.entries()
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
    fn wanted_images_and_the_previous_version_are_kept() {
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
            let found = removable(&entries, &Vec::from_iter(wanted.split(' ').map(String::from)));
            assert_eq!(
                Vec::from_iter(found.into_iter().map(|it| it.id)).join(" "),
                expected,
                "{names}"
            );
        }
    }
}
