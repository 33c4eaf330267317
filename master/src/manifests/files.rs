//! Finds the files given with `-f`, and which Compose files among them are merged.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use drupe_import::compose::{Outline, outline};
use drupe_import::file::MAX_FILE_BYTES;

/// A Compose file is far smaller. Larger files are not parsed twice.
const MAX_OUTLINED_BYTES: usize = 1 << 20;

/// A file, with the Compose files that are merged over it.
pub struct Group {
    pub path: PathBuf,
    /// Its name in messages.
    pub file: String,
    pub bytes: Vec<u8>,
    pub overrides: Vec<(String, Vec<u8>)>,
}

pub fn folder(path: &Path) -> PathBuf {
    Path::new(".").join(path).with_file_name("")
}

pub fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Group>> {
    let paths = paths.iter().map(|path| files(path)).collect::<anyhow::Result<Vec<_>>>()?.concat();
    let mut groups = Vec::<(Group, Option<Outline>)>::new();
    for path in &paths {
        let (file, bytes) =
            contents(path).with_context(|| format!("cannot read {}", path.display()))?;
        let own = (paths.len() > 1 && bytes.len() <= MAX_OUTLINED_BYTES)
            .then(|| outline(&bytes))
            .flatten();
        // Files of different stacks stay apart.
        let is_base = |(group, base): &&mut (Group, Option<Outline>)| match (base, &own) {
            (Some(base), Some(own)) if own.is_complete => match (&base.name, &own.name) {
                (Some(_), Some(_)) => base.name == own.name,
                (_, name) => {
                    name.is_none()
                        && folder(&group.path).canonicalize().ok()
                            == folder(path).canonicalize().ok()
                }
            },
            (base, own) => base.is_some() && own.is_some(),
        };
        match groups.iter_mut().rev().find(is_base) {
            Some((group, _)) => group.overrides.push((file, bytes)),
            None => {
                groups.push((Group { path: path.clone(), file, bytes, overrides: Vec::new() }, own))
            }
        }
    }
    Ok(groups.into_iter().map(|(group, _)| group).collect())
}

fn files(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries =
        path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> =
        entries.with_context(|| format!("cannot read {}", path.display()))?;
    files.retain(|file| {
        file.extension().is_some_and(|end| {
            ["yaml", "yml", "json", "service"].iter().any(|e| end.eq_ignore_ascii_case(e))
        })
    });
    // Skip fleet's unit templates. They are applied through their instances, which are symlinks to
    // them.
    files.retain(|file| !file.to_string_lossy().ends_with("@.service"));
    // A file such as `compose.override.yaml` comes after `compose.yaml`.
    files.sort_by_key(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        (name.split('.').next().map(String::from), name.matches('.').count(), name)
    });
    Ok(files)
}

/// As in fleetctl, `web@1.service` is read from `web@.service` unless it has a file of its own.
fn template_of(path: &Path) -> Option<PathBuf> {
    let (prefix, _) = path.file_name()?.to_str()?.strip_suffix(".service")?.split_once('@')?;
    Some(path.with_file_name(format!("{prefix}@.service")))
        .filter(|template| !path.exists() && template.exists())
}

fn contents(path: &Path) -> std::io::Result<(String, Vec<u8>)> {
    let (name, source): (_, Box<dyn Read>) = match path.to_str() {
        Some("-") => ("stdin".into(), Box::new(std::io::stdin())),
        _ => (
            path.display().to_string(),
            Box::new(std::fs::File::open(template_of(path).as_deref().unwrap_or(path))?),
        ),
    };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok((name, bytes))
}
