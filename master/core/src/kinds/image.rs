//! Pushed images: their tags, and which of them must stay.

use drupe_model::api::failure::Failure;
use drupe_model::hash::short_hash;
use drupe_model::rollout::pins;
use drupe_model::{ControllerRevision, Image, Key, Kind, Time, Typed};
use drupe_wire::images::{split, tag};

use super::controller_revision;
use crate::action::Action;
use crate::admission::{self, Admission, Deletion, Request};
use crate::authorization::Permissions;
use crate::controller::{Context, Controller, Members, Runs, Watch};
use crate::store::Store;

/// A built image stays this long without a revision, because its workload is applied after it.
const UNUSED_SECONDS: i64 = 3600;
const MAX_TAGS: usize = 256;

impl Admission for Image {
    fn admit(&mut self, _: Option<&Self>, _: &mut Request) -> Result<(), Failure> {
        Ok(())
    }

    fn admit_deletion(&self, store: &Store) -> Result<(), Failure> {
        let Some(user) = user(self, store) else { return Ok(()) };
        let key = self.metadata.key(Kind::Image);
        Err(Failure::new(409, format!("{key} is the image of {user}; delete that workload first")))
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

impl Controller for Image {
    type State = ();
    const WATCHES: &[Watch] = &[Watch::itself::<Self>()];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        let now = context.now.wall;
        let is_old = self.metadata.creation_timestamp <= Some(now.plus(-UNUSED_SECONDS));
        match () {
            () if !self.built => Vec::new(),
            () if is_old && user(self, context.store).is_none() => {
                vec![Action::Delete(self.metadata.key(Kind::Image))]
            }
            () => vec![Action::WakeAt(now.plus(UNUSED_SECONDS))],
        }
    }
}

/// A workload's or a revision's use of an image.
struct Use {
    user: Key,
    name: String,
    /// The digests that the name has or is pinned to.
    digests: Vec<String>,
}

fn uses<'a>(store: &'a Store, namespace: Option<&'a str>) -> impl Iterator<Item = Use> + 'a {
    // A workload has the images of the pods that it controls.
    let objects =
        store.workloads(namespace).chain(store.scan_kind(Kind::ControllerRevision, namespace));
    objects.flat_map(|object| {
        let revision = ControllerRevision::of(&object).and_then(controller_revision::template);
        let spec = revision.as_ref().map(|it| &it.spec).or(object.template().map(|(_, spec)| spec));
        let pins = pins(object.metadata());
        Vec::from_iter(spec.iter().flat_map(|it| it.all_containers()).map(|container| {
            let pinned =
                pins.iter().filter(|it| it.container == container.name).flat_map(|it| &it.digests);
            let named = container.image.split_once('@').map(|(_, digest)| digest.to_owned());
            Use {
                user: object.key(),
                name: container.image.clone(),
                digests: pinned.cloned().chain(named).collect(),
            }
        }))
    })
}

/// Whether the name is in the image's repository. It may have a master's address as its registry.
fn is_of(image: &Image, name: &str) -> bool {
    split(name).0 != "docker.io"
        && split(name).1 == format!("{}/{}", image.metadata.namespace, image.repository)
}

fn user(image: &Image, store: &Store) -> Option<Key> {
    let is_it = |Use { name, digests, .. }: &Use| {
        let has_tag = digests.is_empty() && image.has_reference(tag(name));
        is_of(image, name) && (has_tag || digests.iter().any(|it| image.has_reference(it)))
    };
    uses(store, Some(&image.metadata.namespace)).find(is_it).map(|it| it.user)
}

impl Store {
    pub fn images_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Image> {
        self.list(Kind::Image, Some(namespace)).filter_map(Image::of)
    }

    /// Returns the digests of the images whose files must stay: the pushed ones, of which the master
    /// may have the only copy, and those of revisions.
    pub fn needed_images(&self) -> Vec<String> {
        let pushed = self.all::<Image>().map(|image| image.digest.clone());
        pushed.chain(uses(self, None).flat_map(|it| it.digests)).collect()
    }

    /// Records a manifest whose blobs have all been checked. Its tag, if it has one, moves to it.
    pub fn push_image(
        &mut self,
        permissions: &Permissions,
        mut image: Image,
        now: Time,
    ) -> Result<(), Failure> {
        // Whoever moves a tag chooses the code that runs with its workloads' privileges and tokens.
        let has_tag = |it: &Use| {
            is_of(&image, &it.name) && !it.name.contains('@') && image.has_reference(tag(&it.name))
        };
        for workload in uses(self, Some(&image.metadata.namespace))
            .filter(has_tag)
            .filter_map(|it| self.get(&it.user))
        {
            admission::check_template(self, permissions, workload)?;
        }
        let words = image
            .repository
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|it| !it.is_empty());
        let stem: String = Vec::from_iter(words).join("-").chars().take(40).collect();
        image.metadata.name = format!(
            "{}-{}",
            stem.trim_end_matches('-'),
            short_hash(&(&image.repository, &image.digest))
        )
        .into();
        let key = image.metadata.key(Kind::Image);
        let pushed = match self.get(&key).and_then(Image::of).cloned() {
            Some(mut known) => {
                known.tags.retain(|it| !image.tags.contains(it));
                known.tags.extend(image.tags.clone());
                known.tags.sort();
                if known.tags.len() > MAX_TAGS {
                    return Err(Failure::new(400, format!("an image can have {MAX_TAGS} tags")));
                }
                known.built &= image.built;
                known.into()
            }
            None => admission::create(self, image.clone().into(), now)?,
        };
        let is_sibling =
            |it: &&Image| it.repository == image.repository && it.digest != image.digest;
        for mut other in Vec::from_iter(self.images_in(&key.namespace).filter(is_sibling).cloned())
        {
            other.tags.retain(|it| !image.tags.contains(it));
            // A client puts each platform's manifest before the index, which then stands for them.
            if other.tags.is_empty()
                && other.built == image.built
                && image.manifests.contains(&other.digest)
            {
                self.remove(&other.metadata.key(Kind::Image));
            } else {
                self.put(other);
            }
        }
        self.put_as(&permissions.name, pushed, now);
        Ok(())
    }
}
