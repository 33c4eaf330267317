//! Installs Drupe with Cargo and from the packages. Each install must run a pod without the source
//! tree. `make test-install` runs these.

use drupe_harness::fleet::*;
use drupe_harness::process::{Run, command};
use drupe_harness::runtime::{Flavour, Runtime};
use drupe_harness::sandbox::{self, shell};
use drupe_harness::{assert_has, eventually_eq, sandboxed};
use serde_json::json;

fn runs_a_pod(programs: &str) {
    BINARIES.get_or_init(|| programs.into());
    let (page, _runtime) = ("https://127.0.0.1:6443/ui/main.js", Runtime::start(Flavour::Podman));
    shell(&format!("mount -t tmpfs tmpfs '{}'", sandbox::project("master").display()));
    let (_master, _pi) = (master(), board("pi", ""));
    apply(&pod("app", json!({ "containers": { "command": script("echo hello") } })));
    eventually_eq(|| logs("app"), "hello\n");
    assert_has(&command("curl", "--insecure --silent").arg(page).succeeds(), "signIn");
}

#[test]
fn with_cargo_from_git() {
    sandboxed!();
    shell(&format!("cp -r '{}' bin", sandbox::project("target/install/bin").display()));
    runs_a_pod(&sandbox::path("bin").to_string_lossy());
}

#[test]
fn from_the_packages() {
    sandboxed!();
    ["/etc", "/usr", "/var/lib", "/var/log"].into_iter().for_each(sandbox::overlay);
    let dist = sandbox::project("dist");
    shell(&format!(
        "dpkg --path-include='*' --install '{}'/*_$(dpkg --print-architecture).deb",
        dist.display()
    ));
    assert_eq!(shell("systemctl is-enabled drupelet drupe || true"), "enabled\ndisabled\n");
    for name in ["drupe-upgrade-os", "drupelet"] {
        assert_has(&shell(&format!("zcat /usr/share/man/man1/{name}.1.gz")), ".SH OPTIONS");
    }
    shell("bash -n /usr/share/bash-completion/completions/drupelet");
    runs_a_pod("/usr/bin");
    shell("dpkg --purge drupe drupelet; ! ls /usr/bin/drupe* /usr/lib/drupe");
}
