//! Decides which changes restart a container.

use drupe_wire::assignment as wire;

use super::Renderer;
use crate::hash::{canonical, hash};
use crate::pod_spec::container::Container;
use crate::rollout::RESTARTED_ANNOTATION;

impl Renderer<'_> {
    /// Returns the hash whose change restarts the container, or an empty string if the agent can
    /// hash the rendered container itself.
    ///
    /// The agent cannot do so if the container has values from other objects, because a change to
    /// those must not restart it. Nor can it if the container depends on pod settings that the
    /// rendered container does not include.
    pub(super) fn stable_hash(&self, written: &Container, rendered: &wire::Container) -> String {
        let has_references = !written.env_from.is_empty()
            || written.env.iter().any(|variable| variable.value_from.is_some());
        let of_pod = (
            self.template.annotations.get(RESTARTED_ANNOTATION),
            self.spec.host_pid,
            self.spec.host_ipc,
        );
        // Include earlier init containers, because this container may have read what they wrote.
        let earlier: Vec<_> = self
            .spec
            .init_containers
            .iter()
            .take_while(|init| init.name != written.name)
            .filter(|init| !init.is_sidecar())
            .map(canonical)
            .collect();
        // An old agent is not sent the options. Its upgrade must not restart the container.
        if !has_references
            && rendered.options == wire::RuntimeOptions::default()
            && !self.spec.shares_memory()
            && of_pod == (None, false, false)
            && earlier.is_empty()
        {
            return String::new();
        }
        let (env, command, args) = Default::default();
        let (startup, readiness, liveness) = Default::default();
        let rest = wire::Container {
            env,
            command,
            args,
            startup,
            readiness,
            liveness,
            ..rendered.to_hash()
        };
        let mut written = written.clone();
        if let Some(compose) = &mut written.compose {
            (compose.image_health_check, compose.links) = Default::default();
        }
        let parts = (
            rest,
            canonical(&written),
            earlier,
            of_pod,
            &self.spec.hostname,
            self.spec.host_network,
        );
        hex::encode(&hash(&parts)[..8])
    }
}
