//! Image: a container image that was pushed to the master.

use drupe_macros::schema;
use drupe_wire::images::REGISTRY;
use serde::Serialize;

use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::quantity::megabytes;
use crate::resource::{Api, Column, Resource, SelectableField, Storage, Workload, comma_list};

/// A container image that was pushed to the master. Only the pods of its namespace can run it.
#[schema(kind, keep_empty)]
pub struct Image {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
    /// The repository's name in the namespace, such as `shop/web`.
    pub repository: String,
    /// The tags that the image has now.
    pub tags: Vec<String>,
    /// The digest of its manifest, or of its index.
    pub digest: String,
    /// The digests of the manifests in its index.
    pub manifests: Vec<String>,
    /// The platforms that it runs on, such as `linux/arm64`.
    pub platforms: Vec<String>,
    /// The configurations and layers of all its platforms.
    pub blobs: Vec<Blob>,
    /// Whether `drupe apply` built it. The master deletes such an image once no revision has it.
    pub built: bool,
}

/// A configuration or a layer of an image.
#[schema]
pub struct Blob {
    /// The digest of the blob as it is stored.
    pub digest: String,
    /// Its size.
    pub bytes: u64,
    /// For a layer, its digest once it is uncompressed.
    #[serde(rename = "diffID")]
    pub diff_id: String,
    /// Its media type.
    pub media_type: String,
}

impl Resource for Image {
    const API: Api = Api { verbs: &["delete", "get", "list", "watch"], ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Repository", |it, _| it.full_name()),
        Column::new("Tags", |it, _| comma_list(&it.tags)),
        Column::new("Platforms", |it, _| comma_list(&it.platforms)),
        Column::new("Size", |it, _| megabytes(it.blobs.iter().map(|blob| blob.bytes).sum())),
        Column::AGE,
        Column::wide("Digest", |it, _| it.digest.clone()),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] =
        &[("repository", |it| it.repository.clone())];

    fn spec(&self) -> impl PartialEq + Serialize {
        (&self.tags, &self.blobs)
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, _: &mut Findings) {}

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}

impl Image {
    /// The repository's name, as a pod has it.
    pub fn full_name(&self) -> String {
        full_name(&self.metadata.namespace, &self.repository)
    }

    pub fn manifest_digests(&self) -> impl Iterator<Item = &String> {
        [&self.digest].into_iter().chain(&self.manifests)
    }

    pub fn digests(&self) -> impl Iterator<Item = &String> {
        self.manifest_digests().chain(self.blobs.iter().map(|blob| &blob.digest))
    }

    /// Whether the image has this tag, or a manifest with this digest.
    pub fn has_reference(&self, reference: &str) -> bool {
        self.tags.iter().chain(self.manifest_digests()).any(|it| it == reference)
    }
}

pub fn full_name(namespace: &str, repository: &str) -> String {
    format!("{REGISTRY}/{namespace}/{repository}")
}
