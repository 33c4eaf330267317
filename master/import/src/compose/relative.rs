//! Converts mounts of paths relative to the Compose file. The writable ones share one directory
//! tree, in a claim that belongs to the stack.

use drupe_model::pod_spec::container::RelativeMount;
use drupe_model::pod_spec::volume::{Volume, VolumeMount};
use drupe_model::problem::quote;

use super::Stack;
use super::field::{Field, Outcome};
use super::mounts::Entry;

/// The name of that claim. Converted volume names have no dots, so it cannot clash with one.
const CLAIM: &str = "project.files";
/// The directory in the claim that stands for the Compose file's folder. Each parent folder adds an
/// `-up` suffix.
const ROOT: &str = "files";
const IGNORED_FILES: [&str; 4] = [".gitkeep", ".gitignore", ".DS_Store", "Thumbs.db"];

/// Returns the components of the path, starting at the claim's root.
fn steps(path: &str) -> Vec<String> {
    let mut steps = vec![ROOT.to_owned()];
    for step in path.split('/').filter(|step| !matches!(*step, "" | ".")) {
        match step {
            ".." if steps.len() == 1 => steps[0] += "-up",
            ".." => _ = steps.pop(),
            _ => steps.push(step.into()),
        }
    }
    steps
}

/// Returns the relative paths that any service mounts as writable. Invalid entries are skipped
/// here, and reported when their service is converted.
pub(super) fn written(services: &[(&str, Field<'_>)]) -> Vec<Vec<String>> {
    let items = services.iter().filter_map(|(_, it)| it.get("volumes")).flat_map(|it| it.items());
    let entries = items.filter_map(|item| Entry::parse(&item).ok());
    let written = entries.filter(|entry| entry.source.starts_with('.') && !entry.mount.read_only);
    written.map(|entry| steps(&entry.source)).collect()
}

impl<'a> Stack<'a> {
    /// Converts a mount of a relative path. Any files at that path are uploaded with the stack.
    pub(super) fn relative(
        &mut self,
        path: &str,
        item: &Field<'a>,
        mount: &mut VolumeMount,
    ) -> Outcome<(Volume, Option<RelativeMount>)> {
        let found = (self.context.read)(path).map_err(|cause| {
            item.problem(format!("cannot be uploaded with the stack: {cause}"))
                .hint("put it in the image, or use a named volume or a path on the board")
        })?;
        let (exists, mut files) = (found.is_some(), found.unwrap_or_default());
        files.retain(|file| {
            !IGNORED_FILES.iter().any(|name| file.path.rsplit('/').next() == Some(name))
        });

        let own = steps(path);
        if !self.written.iter().any(|other| other.starts_with(&own) || own.starts_with(other)) {
            if !exists {
                return Err(item.problem(format!("mounts {}, where there is no file", quote(path))));
            }
            return Ok((self.embed_files(files, mount), None));
        }
        let is_file = files.first().is_some_and(|file| file.path.is_empty());
        let mut relative = RelativeMount { is_file, ..RelativeMount::default() };
        if !is_file {
            relative.former_claim = self.own_claim_name(path.trim_end_matches('/'));
        }
        if !files.is_empty() {
            let volume = self.embed_files(
                files,
                &mut VolumeMount { mount_path: mount.mount_path.clone(), ..VolumeMount::default() },
            );
            relative.copy_from = self.attach(volume, ());
        }
        mount.sub_path = own.join("/");
        Ok((self.claim(format!("{}.{CLAIM}", self.name), None), Some(relative)))
    }
}
