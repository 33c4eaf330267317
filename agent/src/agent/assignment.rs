//! Saves each assignment that the link receives, and then passes it to the rest of the agent.

use std::sync::Arc;
use std::time::Duration;

use drupe_wire::report::Condition;
use drupe_wire::text::sanitize;
use tokio::sync::watch;
use tracing::debug;

use crate::backoff::Backoff;
use crate::host::paths::HostPaths;
use crate::log;
use crate::state::{Assignment, Desired, Outbox, State};

/// Saves each assignment to disk, and then publishes it as the desired state.
///
/// If the disk is full or failing, the assignment is still applied, and saving is retried.
pub(super) async fn save_and_apply(
    state: Arc<State>,
    mut assigned: watch::Receiver<Assignment>,
    desired_sender: watch::Sender<Desired>,
    paths: HostPaths,
    outbox: Outbox,
) {
    let mut backoff = Backoff::up_to(Duration::from_secs(60));
    let mut fault = None;
    loop {
        let message = fault.clone().unwrap_or_default();
        let present = Some(fault.is_some());
        outbox.set_condition(&Condition { kind: "StateUnwritable".into(), present, message });
        tokio::select! {
            changed = assigned.changed() => if changed.is_err() { return },
            () = backoff.wait(fault.clone().unwrap_or_default()), if fault.is_some() => {}
        }
        let (state, assignment) = (state.clone(), assigned.borrow_and_update().clone());
        let desired = paths.adapt(Desired::from(Some(&assignment.set)));
        log::set_assigned_level(desired.log_level);
        let saved = tokio::task::spawn_blocking(move || state.save_assignment(&assignment)).await;
        fault = saved.map_err(Into::into).flatten().err().map(|error| {
            sanitize(&format!(
                "{error:#}; after a restart with no link, this board would run an older assignment"
            ))
        });
        debug!(
            pods = desired.pods.len(),
            names = desired.names.len(),
            saved = fault.is_none(),
            "applying the assignment"
        );
        desired_sender.send_replace(desired);
    }
}

#[cfg(test)]
mod tests {
    use drupe_wire::assignment::{Assigned, LogLevel};
    use tracing::trace;

    use super::*;
    use crate::host::root::Root;

    #[tokio::test]
    async fn the_log_level_is_raised_only_while_the_assignment_asks_for_it() {
        log::init(log::Format::Text, LogLevel::Info);
        let dir = tempfile::tempdir().unwrap();
        let state = Arc::new(State::open(dir.path()).unwrap());
        let paths = HostPaths::new(Root::live(), dir.path().join("socket"), dir.path()).unwrap();
        let (assignment_sender, assigned) = watch::channel(Assignment::default());
        let (desired_sender, mut desired) = watch::channel(Desired::default());
        tokio::spawn(save_and_apply(state, assigned, desired_sender, paths, Outbox::default()));

        let cases = [
            (Some(LogLevel::Debug), [true, false]),
            (Some(LogLevel::Trace), [true, true]),
            (None, [false, false]),
        ];
        for (round, (level, expected)) in cases.into_iter().enumerate() {
            let item = level.map(|level| drupe_wire::encode(&Assigned::LogLevel(level)));
            assignment_sender
                .send_replace(Assignment { set: item.into_iter().collect(), stamp: None });
            desired.changed().await.unwrap();
            debug!(round, "at debug");
            trace!(round, "at trace");
            let is_logged =
                |name| log::recent_lines().contains(&format!("at {name} round={round}"));
            assert_eq!(["debug", "trace"].map(is_logged), expected, "{level:?}");
        }
    }
}
