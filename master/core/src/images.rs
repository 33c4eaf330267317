//! Which images a board may get from the master, and with which logins.

use drupe_model::api::failure::Failure;
use drupe_model::kinds::settings::ImagePulls;
use drupe_model::{Key, Kind, Node, Pod, Typed, render};
use drupe_wire::assignment::{self as wire, Login};
use drupe_wire::images::{self, FILES_PATH, Request, is_on_board, logins_for, split, tag};
use drupe_wire::network::Key as Secret;
use drupe_wire::sha256;

use crate::store::Store;

/// A pod's right to an image.
#[derive(Clone, Debug, PartialEq)]
pub struct Pull {
    pub name: String,
    pub origin: Origin,
    /// The digests that the name stands for, if those are known.
    pub digests: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// The image was pushed. These are the digests of all the manifests in its repository.
    Pushed(Vec<String>),
    /// The logins to try, and what stands for the rollout, for which a tag is resolved once.
    Registry { logins: Vec<Login>, rollout: String },
}

/// Returns the pod's credential for its images. It lasts as long as the pod is on its node.
fn ticket(store: &Store, pod: &Pod) -> String {
    let proof = Secret::derive(&store.keys.secret.0, &[b"images", pod.metadata.uid.as_bytes()]);
    format!("{}/{}/{}", pod.metadata.namespace, pod.metadata.name, hex::encode(&proof.0[..16]))
}

/// Tells the board where to get the pod's images.
pub(crate) fn set_source(rendered: &mut wire::Pod, pod: &Pod, store: &Store) {
    let pulls = store.settings().image_pulls.unwrap_or_default();
    let has_pushed = names(rendered).any(|name| images::is_pushed(name));
    if pulls != ImagePulls::Direct || has_pushed {
        rendered.image_ticket = ticket(store, pod);
    }
    if pulls == ImagePulls::Master {
        (rendered.has_no_direct_pulls, rendered.logins) = (true, Vec::new());
    }
    rendered.trial.iter_mut().for_each(|trial| set_source(&mut trial.fallback, pod, store));
}

fn names(pod: &wire::Pod) -> impl Iterator<Item = &String> {
    let next = pod.next.iter().flat_map(|next| &next.images).map(|(name, _)| name);
    pod.containers.iter().map(|container| &container.image).chain(next)
}

impl Store {
    /// Returns the node that makes the request, and what it may pull. `own_hosts` are the masters'.
    pub fn authorize_pull(
        &self,
        request: &Request,
        own_hosts: &[String],
    ) -> Result<(&Node, Pull), Failure> {
        let mut parts = request.ticket.split('/');
        let pod = parts
            .next()
            .zip(parts.next())
            .and_then(|(namespace, name)| self.find::<Pod>(namespace, name));
        let pod = pod.filter(|pod| {
            sha256(ticket(self, pod).as_bytes()) == sha256(request.ticket.as_bytes())
        });
        let found = pod.and_then(|pod| Some((pod, self.find::<Node>("", pod.node()?)?)));
        let (pod, node) =
            found.ok_or_else(|| Failure::new(401, "the ticket is of no pod on a board"))?;
        let mut pull = self.pull_of(pod, &request.name, request.is_next, own_hosts)?;
        if !request.digests.is_empty() {
            pull.digests.clone_from(&request.digests);
        }
        Ok((node, pull))
    }

    pub(crate) fn pull_of(
        &self,
        pod: &Pod,
        name: &str,
        is_next: bool,
        own_hosts: &[String],
    ) -> Result<Pull, Failure> {
        let rendered = render::pod(
            pod,
            &|key| self.get(key),
            &|_| String::new(),
            drupe_wire::LEVEL,
            &mut Vec::new(),
        );
        let fallback = rendered.trial.as_ref().map(|trial| &*trial.fallback);
        let version =
            [&rendered].into_iter().chain(fallback).find(|it| names(it).any(|it| it == name));
        let version = version.ok_or_else(|| Failure::new(403, "the pod has no such image"))?;
        let (namespace, (host, path)) = (&pod.metadata.namespace, split(name));
        let named = name.split_once('@').map(|(_, digest)| digest.to_owned());

        if images::is_pushed(name) || own_hosts.iter().any(|it| it == host) {
            let repository = path.strip_prefix(&format!("{namespace}/")).ok_or_else(|| {
                Failure::new(403, format!("a pod can run only the images that were pushed to its own namespace, {namespace}"))
            })?;
            let all = || self.images_in(namespace).filter(|it| it.repository == repository);
            let tagged = || Some(all().find(|it| it.has_reference(tag(name)))?.digest.clone());
            let origin =
                Origin::Pushed(all().flat_map(|it| it.manifest_digests()).cloned().collect());
            return Ok(Pull {
                name: name.into(),
                origin,
                digests: named.or_else(tagged).into_iter().collect(),
            });
        }
        if is_on_board(name) || self.settings().image_pulls == Some(ImagePulls::Direct) {
            return Err(Failure::new(409, "boards pull this image by themselves"));
        }
        let revision = version
            .next
            .as_ref()
            .filter(|_| is_next)
            .map_or(version.revision(), |next| &next.revision);
        // A StatefulSet's pod is deleted to get the tag's latest image, so it stands for itself.
        let workload =
            version.workload.as_ref().filter(|_| !pod.metadata.is_controlled_by(Kind::StatefulSet));
        let rollout =
            format!("{namespace}/{}/{revision}", workload.map_or(&*pod.metadata.uid, |it| &it.uid));
        let logins = logins_for(&version.logins, name).into_iter().cloned().collect();
        Ok(Pull {
            name: name.into(),
            origin: Origin::Registry { logins, rollout },
            digests: named.into_iter().collect(),
        })
    }

    /// Returns the node that may download from this path, and the file's hash.
    pub fn authorize_download<'a>(&self, path: &'a str) -> Option<(&Node, &'a str)> {
        let mut parts = path.strip_prefix(FILES_PATH)?.split('/').skip(1);
        let (node, hash) =
            (Node::of(self.get(&Key::new(Kind::Node, "", parts.next()?))?)?, parts.next()?);
        let expected = self.file_signer(node).file(hash, 0).path;
        (sha256(expected.as_bytes()) == sha256(path.as_bytes())).then_some((node, hash))
    }

    pub fn file_signer(&self, node: &Node) -> FileSigner {
        let (secret, identity) = (self.keys.secret, &node.status.identity.public_key);
        // A board that is deleted or replaced loses its paths.
        let own = Secret::derive(
            &secret.0,
            &[b"files", node.metadata.uid.as_bytes(), identity.as_bytes()],
        );
        FileSigner { node: node.metadata.name.to_string(), secret, own }
    }
}

/// Gives one node the right to files. The master stores nothing for that.
pub struct FileSigner {
    node: String,
    secret: Secret,
    own: Secret,
}

impl FileSigner {
    pub fn file(&self, sha256: &str, bytes: u64) -> images::File {
        let proof = hex::encode(&Secret::derive(&self.own.0, &[sha256.as_bytes()]).0[..16]);
        let key = Secret::derive(&self.secret.0, &[b"shared file", sha256.as_bytes()]);
        images::File {
            path: format!("{FILES_PATH}/{}/{sha256}/{proof}", self.node),
            sha256: sha256.into(),
            bytes,
            key,
        }
    }
}
