//! Holds a pod's update back for its lock or its window, and its deletion for its lock.

use std::sync::Arc;
use std::time::Duration;

use drupe_wire::assignment::Pod;
use drupe_wire::schedule::window::Windows;

use super::context::Worker;
use crate::host::clock;
use crate::state::update_lock::{Purpose, UpdateLock};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const LOCK: &str = "its update lock";

/// Returns the weekday and the minute of the day in the board's time zone, if the board knows them.
fn local_time() -> Option<(u8, u16)> {
    let (zone, now) = (tz::TimeZone::local().unwrap_or_else(|_| tz::TimeZone::utc()), clock::now());
    let time = tz::DateTime::from_timespec(now, 0, zone.as_ref())
        .ok()
        .filter(|_| now >= clock::EARLIEST)?;
    Some((time.week_day(), u16::from(time.hour()) * 60 + u16::from(time.minute())))
}

/// Names what the update waits for, apart from the lock.
fn closed_window(pod: &Pod) -> Option<String> {
    let holds = &pod.holds;
    if holds.is_paused {
        return Some("its rollout, which is paused or halted".into());
    }
    let windows = holds.windows.parse::<Windows>().ok().filter(|_| !holds.is_overruled)?;
    match local_time() {
        Some((weekday, minute)) => {
            (!windows.are_open(weekday, minute)).then(|| format!("its window {}", holds.windows))
        }
        None => Some(format!("its window {}, and the board's clock is not set", holds.windows)),
    }
}

impl Worker {
    pub(super) fn update_lock(&self, pod: &Pod) -> Option<UpdateLock> {
        UpdateLock::of(pod, &self.runtime.state_dir)
    }

    /// Takes the lock for an update or a deletion that is otherwise ready. If the board must wait
    /// instead, it returns what for.
    pub(super) fn hold(&self, pod: &Pod) -> Option<String> {
        let is_locked = || {
            self.update_lock(pod)
                .is_some_and(|lock| !lock.take(Purpose::Update, pod.holds.is_overruled))
        };
        closed_window(pod).filter(|_| !pod.deleted).or_else(|| is_locked().then(|| LOCK.into()))
    }

    /// Returns when the pod no longer waits for the same thing. It asks nothing of the runtime.
    pub(super) async fn wait_for_other_hold(&self, pod: &Pod, hold: &str) {
        let is_locked =
            || self.update_lock(pod).is_some_and(|lock| !lock.is_free_for(Purpose::Update));
        while closed_window(pod)
            .filter(|_| !pod.deleted)
            .or_else(|| is_locked().then(|| LOCK.into()))
            .as_deref()
            == Some(hold)
        {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}

/// Returns the pod as it was before its deletion.
pub(super) fn undeleted(mut pod: Arc<Pod>) -> Arc<Pod> {
    Arc::make_mut(&mut pod).deleted = false;
    pod
}
