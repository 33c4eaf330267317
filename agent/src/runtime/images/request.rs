//! A request for an image, with everything that decides which image a container gets.

use drupe_wire::assignment::{Container, Login, Pin, Pod, Pull};

use crate::runtime::instance::Instance;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ImageRequest {
    pub name: String,
    pub pull: Pull,
    pub logins: Vec<Login>,
    pub namespace_uid: String,
    pub is_restricted: bool,
    /// The image id of the previous instance, if this is a restart.
    pub earlier: Option<String>,
    /// The key under which the catalog records this use. See [`use_key`].
    pub use_key: String,
    pub is_fallback: bool,
    pub pin: Option<Pin>,
    /// The pod's credential for the master's images. If it is empty, the board pulls by itself.
    pub ticket: String,
    pub has_no_direct_pulls: bool,
}

/// Returns the key that identifies one container of one revision in the catalog. With an empty
/// `container`, it identifies the revision's pre-pull.
pub fn use_key(pod: &Pod, revision: &str, container: &str) -> String {
    let owner = pod.workload.as_ref().map_or(&pod.uid, |workload| &workload.uid);
    // Include the namespace, because a user can name any uid as a pod's owner and could otherwise
    // reach another namespace's images.
    format!("{}/{owner}/{revision}/{container}", pod.namespace_uid)
}

impl ImageRequest {
    pub fn new(
        pod: &Pod,
        container: &Container,
        earlier: Option<&Instance>,
        is_fallback: bool,
    ) -> Self {
        Self {
            earlier: earlier.map(|run| run.image.clone()).filter(|id| !id.is_empty()),
            use_key: use_key(pod, pod.revision(), &container.name),
            is_fallback,
            pin: pod.pin(container).cloned(),
            ..Self::by_name(pod, &container.image, container.pull)
        }
    }

    pub fn by_name(pod: &Pod, name: &str, pull: Pull) -> Self {
        Self {
            name: name.into(),
            pull,
            logins: pod.logins.clone(),
            namespace_uid: pod.namespace_uid.clone(),
            is_restricted: pod.restricted,
            ticket: pod.image_ticket.clone(),
            has_no_direct_pulls: pod.has_no_direct_pulls,
            ..Self::default()
        }
    }

    pub fn is_prepull(&self) -> bool {
        self.use_key.ends_with('/')
    }

    pub(super) fn pin_with_digests(&self) -> Option<&Pin> {
        self.pin.as_ref().filter(|pin| !pin.digests.is_empty())
    }
}
