//! Reads the images in a file from `docker save` or `podman save`. Nothing in it is unpacked.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use drupe_delta::layer::each_entry;
use drupe_wire::images::{MAX_CONFIG_BYTES, MAX_LAYERS};
use serde::Deserialize;

use crate::layer;
use crate::oci::{Config, Descriptor, MAX_PLATFORMS, Manifest};

const MAX_ENTRIES: usize = 10_000;
const MAX_PATH_BYTES: usize = 1024;

pub struct Archive {
    file: File,
    /// The offset and the size of each file, by its path.
    places: BTreeMap<String, (u64, u64)>,
}

pub struct SavedImage {
    /// Its name, if the archive has one for it.
    pub name: Option<String>,
    pub config_json: Vec<u8>,
    pub config: Config,
    /// The path of each layer in the archive.
    pub layers: Vec<String>,
}

impl Archive {
    /// Opens a tar file, which may be compressed.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let (mut file, mut start) = (File::open(path)?, [0; 4]);
        if !file.metadata()?.is_file()
            || file.read_at(&mut start, 0).is_ok() && layer::compression(&start).is_some()
        {
            // A pipe has no size, so it may have as much as any file.
            let bytes =
                Some(file.metadata()?).filter(|it| it.is_file()).map_or(u64::MAX, |it| it.len());
            let mut plain = tempfile::tempfile()?;
            io::copy(&mut layer::uncompress(file, bytes)?, &mut plain)?;
            file = plain.rewind().map(|()| plain)?;
        }
        let (mut places, mut links, mut count) = (BTreeMap::new(), Vec::new(), 0);
        let listed = each_entry(&mut BufReader::new(&file), &mut |path, entry| {
            let (path, kind) =
                (String::from_utf8_lossy(path).into_owned(), entry.header().entry_type());
            count += 1;
            if count > MAX_ENTRIES || path.len() > MAX_PATH_BYTES {
                return Err(io::Error::other(format!(
                    "it has over {MAX_ENTRIES} entries, or a path of over {MAX_PATH_BYTES} bytes"
                )));
            }
            resolve("", &path)?;
            if kind.is_file() {
                places.insert(path, (entry.raw_file_position(), entry.size()));
            } else if let Some(target) =
                entry.link_name_bytes().filter(|it| it.len() <= MAX_PATH_BYTES)
            {
                // Both runtimes save a repeated layer as a link.
                let folder =
                    path.rsplit_once('/').filter(|_| kind.is_symlink()).unwrap_or_default().0;
                links.push((resolve(folder, &String::from_utf8_lossy(&target))?, path));
            }
            Ok(())
        });
        listed.context("it is not a valid file from `docker save`")?;
        for (target, path) in links {
            places.extend(places.get(&target).copied().map(|place| (path, place)));
        }
        Ok(Self { file, places })
    }

    /// Returns a reader of the file at this path, and its size.
    pub fn entry(&self, path: &str) -> anyhow::Result<(impl Read + use<'_>, u64)> {
        let (offset, bytes) = *self
            .places
            .get(&resolve("", path)?)
            .with_context(|| format!("it lacks {path}; save it again"))?;
        (&self.file).seek(io::SeekFrom::Start(offset))?;
        Ok(((&self.file).take(bytes), bytes))
    }

    fn json(&self, path: &str) -> anyhow::Result<Vec<u8>> {
        let ((mut entry, bytes), mut json) = (self.entry(path)?, Vec::new());
        ensure!(bytes <= MAX_CONFIG_BYTES, "its {path} is over {} KiB", MAX_CONFIG_BYTES >> 10);
        entry.read_to_end(&mut json)?;
        Ok(json)
    }

    pub fn images(&self) -> anyhow::Result<Vec<SavedImage>> {
        let listed = match () {
            () if self.places.contains_key("manifest.json") => {
                serde_json::from_slice(&self.json("manifest.json")?)
                    .context("its manifest.json is unreadable")?
            }
            () if self.places.contains_key("index.json") => {
                self.listed_in_index("index.json", 3)?
            }
            () => bail!(
                "it has no manifest.json; make it with `docker save`, and not `docker export`"
            ),
        };
        ensure!(
            (1..=MAX_PLATFORMS).contains(&listed.len()),
            "it must have from 1 to {MAX_PLATFORMS} images"
        );
        let image = |Listed { config, repo_tags, layers }| {
            let config_json = self.json(&config)?;
            let config = Config::parse(&config_json)?;
            ensure!(layers.len() <= MAX_LAYERS, "its image has over {MAX_LAYERS} layers");
            ensure!(
                layers.len() == config.rootfs.diff_ids.len(),
                "its image's configuration has other layers than its manifest"
            );
            Ok(SavedImage {
                name: repo_tags.into_iter().flatten().next(),
                config_json,
                config,
                layers,
            })
        };
        listed.into_iter().map(image).collect()
    }

    /// Lists the images of an OCI layout, without their attestations.
    fn listed_in_index(&self, path: &str, depth: usize) -> anyhow::Result<Vec<Listed>> {
        let (manifest, mut found) = (Manifest::parse(&self.json(path)?)?, Vec::new());
        let path = |it: &Descriptor| format!("blobs/sha256/{}", it.digest.hex());
        if let Some(config) = &manifest.config {
            found.push(Listed {
                config: path(config),
                repo_tags: None,
                layers: manifest.layers.iter().map(path).collect(),
            });
        }
        for child in manifest
            .manifests
            .iter()
            .filter(|it| it.platform.as_ref().is_none_or(|it| it.os != "unknown"))
        {
            ensure!(
                depth > 1 && found.len() <= MAX_PLATFORMS,
                "its indexes are nested too deeply, or have too many images"
            );
            found.extend(self.listed_in_index(&path(child), depth - 1)?);
        }
        Ok(found)
    }
}

/// An image in `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

/// Returns the path from the archive's root.
fn resolve(folder: &str, path: &str) -> io::Result<String> {
    let mut steps = Vec::new();
    for step in folder.split('/').chain(path.split('/')).filter(|it| !["", "."].contains(it)) {
        if step != ".." {
            steps.push(step);
        } else if steps.pop().is_none() {
            return Err(io::Error::other(format!("the path {path} leaves the archive")));
        }
    }
    Ok(steps.join("/"))
}
