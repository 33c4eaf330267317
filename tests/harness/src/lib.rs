//! Runs real masters, agents, runtimes and clients for the whole-system tests and measurements.

pub mod board;
pub mod builder;
pub mod control_plane;
pub mod fleet;
pub mod internet;
pub mod mosquitto;
pub mod network;
pub mod process;
pub mod programs;
pub mod release;
pub mod runtime;
pub mod sandbox;
pub mod user;

use std::fmt::Debug;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// How long `eventually` waits before it fails the test. Tests of emulated boards raise it.
pub static TIMEOUT_SECONDS: AtomicU64 = AtomicU64::new(90);

/// Waits until `look` gives a value that `is_good`, and returns that value.
#[track_caller]
pub fn eventually<T: Debug>(mut look: impl FnMut() -> T, is_good: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + Duration::from_secs(TIMEOUT_SECONDS.load(Ordering::Relaxed));
    let mut pause = Duration::from_millis(50);
    loop {
        let value = look();
        if is_good(&value) {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting; the last value was {value:#?}");
        // The pause grows, because frequent polling takes processor time from the programs under test.
        std::thread::sleep(pause);
        pause = (pause * 11 / 10).min(Duration::from_secs(1));
    }
}

#[track_caller]
pub fn eventually_eq<T: Debug + PartialEq<U>, U>(look: impl FnMut() -> T, wanted: U) {
    eventually(look, |value| *value == wanted);
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
