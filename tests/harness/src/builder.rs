//! A Podman that stands for the one on the user's own machine.

use std::process::Command;

use crate::process::{Run, command};
use crate::runtime::IMAGE;
use crate::sandbox::{self, shell};

/// The registry on the switch, as boards and the master name it.
pub const REGISTRY: &str = "10.9.0.1:5000";

/// Gives it the test image. `drupe` finds it with `--builder`, and the path that this returns.
pub fn start() -> String {
    let [podman, image] =
        ["private-podman", "busybox-image"].map(|it| sandbox::project(&format!("scripts/{it}.sh")));
    let script = format!(
        "#!/bin/sh\nexec '{}' '{}' \"$@\"\n",
        podman.display(),
        sandbox::path("builder").display()
    );
    let path = sandbox::write("user-podman", script);
    shell(&format!(
        "chmod +x {path}; '{}' >user.tar; {path} import user.tar {IMAGE}",
        image.display()
    ));
    path
}

pub fn podman(words: &str) -> Command {
    command(sandbox::path("user-podman"), words)
}

/// Builds an image from the test image and these lines. The folder `app` is its context.
pub fn build(name: &str, lines: &str) {
    shell("mkdir -p app");
    sandbox::write("app/Dockerfile", format!("FROM {IMAGE}\n{lines}\n"));
    podman(&format!("build --tag {name} app")).succeeds();
}

/// Returns the bytes that have passed an interface of the sandbox, in both directions.
pub fn bytes_on(interface: &str) -> u64 {
    let sum = format!(
        "sed 's/:/ /' /proc/net/dev | awk '$1 == \"{interface}\" {{ printf \"%.0f\", $2 + $10 }}'"
    );
    shell(&sum).parse().expect("the interface exists")
}
