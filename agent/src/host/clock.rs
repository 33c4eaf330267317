//! Sets the clock from the master's, on a board that has no other source of time. Pulls over HTTPS
//! need a correct clock.

use std::path::Path;
use std::sync::OnceLock;
use std::time::{SystemTime, UNIX_EPOCH};

use nix::sys::time::TimeSpec;
use nix::time::{ClockId, clock_settime};
use tracing::{info, warn};

/// A smaller error is left alone, because certificates tolerate about an hour.
const TOLERANCE_SECONDS: u64 = 600;
/// The start of 2026. A clock that shows an earlier time has never been set.
pub const EARLIEST: i64 = 1_767_225_600;
const SYNCHRONISED: &str = "/run/systemd/timesync/synchronized";

/// The time that the clock showed before this agent first set it.
static ORIGINAL: OnceLock<i64> = OnceLock::new();

/// Whether the clock should be set to the master's.
///
/// The clock moves back only to undo a step that this agent made. Otherwise a master without a
/// clock could set a board to 1970.
fn is_wrong(own: i64, master: i64, original: Option<i64>) -> bool {
    own.abs_diff(master) > TOLERANCE_SECONDS
        && master > original.map_or(own, |original| own.min(original.max(EARLIEST)))
}

/// Returns the time in seconds since 1970.
pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs().cast_signed())
}

pub fn catch_up(master: i64) {
    let own = now();
    if !is_wrong(own, master, ORIGINAL.get().copied()) || Path::new(SYNCHRONISED).exists() {
        return;
    }
    let behind = master.saturating_sub(own);
    let time = TimeSpec::from_duration(std::time::Duration::from_secs(master.unsigned_abs()));
    match clock_settime(ClockId::CLOCK_REALTIME, time) {
        Ok(()) => {
            _ = ORIGINAL.set(own);
            info!("the clock was {behind} s behind the master's, and is set to that");
        }
        Err(error) => {
            warn!(%error, "the clock is {behind} s behind the master's, and cannot be set; pulls over HTTPS may fail")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_moves_back_only_to_undo_the_agents_own_step() {
        let (today, future) = (EARLIEST + 86_400, 2 * EARLIEST);
        assert!(is_wrong(0, today, None) && is_wrong(future, today, Some(0)));
        assert!(!is_wrong(today, today + 600, None) && !is_wrong(future, today, None));
        assert!(!is_wrong(today, 3600, Some(0)));
    }
}
