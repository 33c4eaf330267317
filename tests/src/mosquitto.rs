//! Real Mosquitto, in place of the master's own MQTT port.

use crate::fleet::drupe;
use crate::process::{Daemon, Run, command};

/// With `BROKER=mosquitto`, every test's master uses it.
pub fn is_wanted() -> bool {
    std::env::var("BROKER").is_ok_and(|name| name == "mosquitto")
}

/// With the files that a running master writes for it now.
pub fn start(port: u16) -> Daemon {
    drupe(&format!("broker --output mosquitto --port {port}")).succeeds();
    // Its own user must get through the sandbox's folder.
    crate::sandbox::shell("chmod a+x .");
    let broker = Daemon::start("mosquitto", &mut command("mosquitto", "-c mosquitto/drupe.conf"));
    broker.wait_for_log("running");
    broker
}
