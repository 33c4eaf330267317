//! All that decides which image a container gets.

use drupe_wire::assignment::{Container, Login, Pin, Pod, Pull};

use crate::runtime::instance::Instance;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ImageRequest {
    pub name: String,
    pub pull: Pull,
    pub logins: Vec<Login>,
    pub namespace_uid: String,
    pub is_restricted: bool,
    /// The id of the image of the run before.
    pub earlier: Option<String>,
    /// Its name in the ledger's uses.
    pub usage: String,
    pub is_fallback: bool,
    pub pin: Option<Pin>,
}

/// Names one container of one revision. With no container, it names the pull ahead for that revision.
pub fn usage(pod: &Pod, revision: &str, container: &str) -> String {
    let owner = pod.workload.as_ref().map_or(&pod.uid, |workload| &workload.uid);
    // A user can name any uid as a pod's owner, and so must not reach another namespace's uses by it.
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
            usage: usage(pod, pod.revision(), &container.name),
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
            ..Self::default()
        }
    }

    pub(super) fn pin_with_digests(&self) -> Option<&Pin> {
        self.pin.as_ref().filter(|pin| !pin.digests.is_empty())
    }
}
