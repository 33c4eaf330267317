//! The parts of the OCI image specification that Drupe reads. Docker's formats have the same.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, ensure};
use drupe_wire::images::MAX_LAYERS;
use drupe_wire::upgrade::is_sha256;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
pub const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
pub const MANIFEST_TYPES: [&str; 4] = [
    INDEX,
    MANIFEST,
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
pub const MAX_MANIFEST_BYTES: u64 = 1 << 20;
pub const MAX_PLATFORMS: usize = 64;

/// A SHA-256 digest. It is safe as a file's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(data: &[u8]) -> Self {
        Self(hex::encode(drupe_wire::sha256(data)))
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        is_sha256(text).then(|| Self(text.into()))
    }

    pub fn hex(&self) -> &str {
        &self.0
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a digest must be sha256: and 64 hex digits in lower case")]
pub struct InvalidDigest;

impl FromStr for Digest {
    type Err = InvalidDigest;

    fn from_str(text: &str) -> Result<Self, InvalidDigest> {
        text.strip_prefix("sha256:").and_then(Self::from_hex).ok_or(InvalidDigest)
    }
}

impl TryFrom<String> for Digest {
    type Error = InvalidDigest;

    fn try_from(text: String) -> Result<Self, InvalidDigest> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
}

/// A manifest, or an index of them.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    pub schema_version: u32,
    pub media_type: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub manifests: Vec<Descriptor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Descriptor>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Descriptor>,
}

impl Manifest {
    pub fn parse(json: &[u8]) -> anyhow::Result<Self> {
        let mut manifest: Self =
            serde_json::from_slice(json).context("the manifest is unreadable")?;
        ensure!(
            manifest.schema_version == 2
                && manifest.config.is_some() == manifest.manifests.is_empty(),
            "the manifest is neither an image's nor an index, of version 2"
        );
        ensure!(manifest.layers.len() <= MAX_LAYERS, "the image has over {MAX_LAYERS} layers");
        ensure!(
            manifest.manifests.len() <= MAX_PLATFORMS,
            "the index has over {MAX_PLATFORMS} images"
        );
        if !MANIFEST_TYPES.contains(&&*manifest.media_type) {
            manifest.media_type = if manifest.config.is_some() { MANIFEST } else { INDEX }.into();
        }
        Ok(manifest)
    }

    pub fn children(&self) -> impl Iterator<Item = &Descriptor> {
        self.manifests.iter().chain(&self.config).chain(&self.layers)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub architecture: String,
    pub os: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub variant: String,
}

impl Platform {
    /// Returns how well this suits a board with the platform `wanted`. Lower is better.
    pub fn rank(&self, wanted: &str) -> Option<usize> {
        let suitable: &[&str] = match wanted {
            "linux/arm64" => &["linux/arm64", "linux/arm64/v8"],
            "linux/arm/v7" => &["linux/arm/v7", "linux/arm/v6", "linux/arm/v5", "linux/arm"],
            "linux/arm/v6" => &["linux/arm/v6", "linux/arm/v5", "linux/arm"],
            "linux/amd64" => &["linux/amd64", "linux/amd64/v1"],
            _ => &[wanted],
        };
        suitable.iter().position(|it| *it == self.to_string())
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}/{}/{}", self.os, self.architecture, self.variant);
        f.write_str(text.trim_end_matches('/'))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Config {
    #[serde(flatten)]
    pub platform: Platform,
    pub rootfs: RootFs,
    config: Option<Settings>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RootFs {
    /// The digest of each layer once it is uncompressed.
    pub diff_ids: Vec<Digest>,
}

#[derive(Deserialize)]
struct Settings {
    #[serde(rename = "Volumes")]
    volumes: Option<BTreeMap<String, IgnoredAny>>,
}

impl Config {
    pub fn parse(json: &[u8]) -> anyhow::Result<Self> {
        serde_json::from_slice(json).context("the image's configuration is unreadable")
    }

    pub fn volumes(&self) -> Vec<&str> {
        self.config.iter().flat_map(|it| &it.volumes).flatten().map(|(path, _)| &**path).collect()
    }
}
