//! Real Mosquitto, in place of the master's own MQTT port.

use std::sync::Mutex;

use crate::fleet::drupe;
use crate::process::{Daemon, Run, command};

/// The one that stands in for the hub.
static SHARED: Mutex<Option<Daemon>> = Mutex::new(None);

/// With `BROKER=mosquitto`, every test's master uses it.
pub fn is_wanted() -> bool {
    std::env::var("BROKER").is_ok_and(|name| name == "mosquitto")
}

/// With the files that a running master writes for it now.
pub fn start(port: u16) -> Daemon {
    drupe(&format!("broker --output-dir mosquitto --port {port}")).succeeds();
    // Its own user must get through the sandbox's folder.
    crate::sandbox::shell("chmod a+x .");
    let broker = Daemon::start("mosquitto", &mut command("mosquitto", "-c mosquitto/drupe.conf"));
    broker.wait_for_log("running");
    broker
}

/// On the hub's port, unless it runs already.
pub fn stand_in() {
    SHARED.lock().expect("no test goes on after a panic").get_or_insert_with(|| start(8883));
}

/// What an operator does after each step of replacing the CA, if there is a broker.
pub fn follow_the_ca() {
    // A reload would keep the old CAs.
    if is_wanted() {
        drop(SHARED.lock().expect("no test goes on after a panic").take());
        stand_in();
    }
}
