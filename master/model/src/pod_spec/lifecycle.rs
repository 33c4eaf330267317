//! The hooks that run when a container starts and stops.

use drupe_macros::schema;
use serde_json::Value;

use super::probe::{Exec, HttpGet};

/// What to do when a container starts, and before it stops.
#[schema(hash_order = "postStart preStop")]
pub struct Lifecycle {
    /// Runs once the container has started. If it fails, the container is restarted.
    #[field(proto = 1)]
    pub post_start: Option<Box<Hook>>,
    /// Runs before SIGTERM, within the grace period.
    #[field(proto = 2)]
    pub pre_stop: Option<Box<Hook>>,

    #[field(proto = 3, unsupported = Refuse)]
    stop_signal: String,
}

/// A lifecycle hook. Exactly one field is set.
#[schema(hash_order = "exec httpGet sleep")]
pub struct Hook {
    /// Run a command in the container.
    #[field(proto = 1)]
    pub exec: Option<Exec>,
    /// Send an HTTP request.
    #[field(proto = 2)]
    pub http_get: Option<HttpGet>,
    /// Wait.
    #[field(proto = 4)]
    pub sleep: Option<Sleep>,

    #[field(proto = 3, unsupported = Refuse)]
    tcp_socket: Value,
}

/// A hook that only waits.
#[schema(hash_order = "seconds")]
pub struct Sleep {
    /// How long to wait.
    #[field(proto = 1)]
    pub seconds: u32,
}

impl Lifecycle {
    /// The hooks that are set, each with its field's name.
    pub fn hooks(&self) -> impl Iterator<Item = (&'static str, &Hook)> {
        let hooks = [("postStart", &self.post_start), ("preStop", &self.pre_stop)];
        hooks.into_iter().filter_map(|(field, hook)| Some((field, hook.as_deref()?)))
    }

    pub(super) fn set_defaults(&mut self) {
        let hooks = [&mut self.post_start, &mut self.pre_stop].into_iter().flatten();
        hooks.flat_map(|hook| &mut hook.http_get).for_each(HttpGet::set_defaults);
    }
}
