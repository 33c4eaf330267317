//! A repository that a user has been allowed into, as it was when the request came.

use std::sync::Arc;

use drupe_core::authorization::Permissions;
use drupe_images::oci::Digest;
use drupe_images::store::Holder;
use drupe_model::api::failure::Failure;
use drupe_model::kinds::image::full_name;
use drupe_model::pod_spec::image_name;
use drupe_model::{Image, Key, Kind, Object, Typed};

use crate::api::Api;

const MAX_NAME_BYTES: usize = 160;

pub struct Repository {
    pub api: Arc<Api>,
    pub permissions: Permissions,
    pub namespace: String,
    pub name: String,
    /// What stands for the namespace in the store of images.
    pub holder: Holder,
    /// The images of all the namespace's repositories, which share their blobs.
    images: Vec<Object>,
}

impl Repository {
    pub async fn open(
        api: Arc<Api>,
        permissions: Permissions,
        path: &str,
        verb: &str,
    ) -> Result<Self, Failure> {
        let is_valid = |(namespace, name): &(&str, &str)| {
            image_name(&full_name(namespace, name)).is_ok()
                && !path.contains([':', '@'])
                && path.len() <= MAX_NAME_BYTES
        };
        let (namespace, name) = path.split_once('/').filter(is_valid).ok_or_else(|| {
            Failure::new(403, format!("a repository's name must be NAMESPACE/NAME, as in default/web, in lower case and within {MAX_NAME_BYTES} characters"))
        })?;
        permissions.check(verb, &Key::new(Kind::Image, namespace, name), "")?;
        let home = Key::new(Kind::Namespace, "", namespace);
        let job = api.engine.call(move |cluster, _| {
            let missing = || {
                Failure::new(
                    403,
                    format!("there is no namespace {}, with which the name starts", home.name),
                )
            };
            let uid = &cluster.store.get(&home).ok_or_else(missing)?.metadata().uid;
            Ok((
                Holder::named(&[uid]),
                cluster.store.list(Kind::Image, Some(&home.name)).cloned().collect(),
            ))
        });
        let (holder, images) = job.await?;
        Ok(Self {
            api,
            permissions,
            namespace: namespace.into(),
            name: name.into(),
            holder,
            images,
        })
    }

    pub fn path(&self) -> String {
        format!("{}/{}/{}", drupe_model::api::registry::PATH, self.namespace, self.name)
    }

    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.images.iter().filter_map(Image::of).filter(|it| it.repository == self.name)
    }

    pub fn has_blob(&self, digest: &Digest) -> bool {
        let (store, text) = (&self.api.files.images, digest.to_string());
        let is_listed =
            self.images.iter().filter_map(Image::of).flat_map(Image::digests).any(|it| *it == text);
        is_listed && store.open(digest).is_ok() || store.is_held_by(digest, &self.holder)
    }
}
