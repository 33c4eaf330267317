//! Runs a real Mosquitto in place of the master's own MQTT server.

use std::sync::Mutex;

use crate::fleet::drupe;
use crate::process::{Daemon, Run, command};

/// The Mosquitto that replaces the master's MQTT server under `BROKER=mosquitto`.
static SHARED: Mutex<Option<Daemon>> = Mutex::new(None);

/// Says whether `BROKER=mosquitto` is set, which makes every test's master use Mosquitto.
pub fn is_wanted() -> bool {
    std::env::var("BROKER").is_ok_and(|name| name == "mosquitto")
}

/// Starts Mosquitto with the settings and certificates that the running master writes for it.
pub fn start(port: u16) -> Daemon {
    drupe(&format!("broker --output-dir mosquitto --port {port}")).succeeds();
    start_from("mosquitto")
}

/// Starts Mosquitto with the files that `drupe broker` has written to this folder.
pub fn start_from(dir: &str) -> Daemon {
    // Mosquitto drops root, and its user must be able to enter the sandbox's folder.
    crate::sandbox::shell("chmod a+x .");
    let broker =
        Daemon::start("mosquitto", &mut command("mosquitto", &format!("-c {dir}/drupe.conf")));
    broker.wait_for_log("running");
    broker
}

/// Starts the shared Mosquitto on the master's usual MQTT port, unless it runs already.
pub fn start_shared() {
    SHARED.lock().expect("no test goes on after a panic").get_or_insert_with(|| start(8883));
}

/// Restarts the shared Mosquitto with new files, as an operator must after each step of replacing the CA.
pub fn restart_after_ca_change() {
    // A reload is not enough, because Mosquitto would keep the old CAs.
    if is_wanted() {
        drop(SHARED.lock().expect("no test goes on after a panic").take());
        start_shared();
    }
}
