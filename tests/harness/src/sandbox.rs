//! Each test runs in network, mount and process namespaces of its own. So it can use fixed ports,
//! touches no firewall or route of the machine, and whatever it starts ends with it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::Run;

const INSIDE: &str = "DRUPE_SANDBOX";

/// Makes the rest of this test run in a sandbox.
///
/// The macro starts the same test again in new namespaces, and returns once that run has passed.
/// It prints those lines of the inner run that contain `figure: `.
#[macro_export]
macro_rules! sandboxed {
    () => {
        let test = std::thread::current().name().expect("tests run in named threads").to_owned();
        if !$crate::sandbox::is_inside() {
            $crate::programs::build();
            let output = $crate::sandbox::run_again(&["--exact", &test, "--nocapture"]);
            output
                .lines()
                .filter(|line| line.contains("figure: "))
                .for_each(|line| println!("{line}"));
            return $crate::assert_has(&output, "1 passed");
        }
    };
}

pub fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// Runs this program in a sandbox, from the sandbox's own folder, and returns what it printed.
pub fn run_again(arguments: &[&str]) -> String {
    let (succeeded, stdout, stderr) = with_command(arguments, Run::outcome);
    if !succeeded {
        // The programs' logs follow the panic, so repeat it where the end of the output shows it.
        let panic = stderr.lines().skip_while(|line| !line.contains("panicked at"));
        let panic = Vec::from_iter(panic.take_while(|line| *line != "stack backtrace:").take(20));
        panic!("the run in the sandbox failed:\n{stdout}{stderr}\n{}", panic.join("\n"));
    }
    stdout
}

/// Builds the command that runs this program in a sandbox, and passes it to `run`.
pub fn with_command<T>(arguments: &[impl AsRef<OsStr>], run: impl FnOnce(&mut Command) -> T) -> T {
    let dir =
        tempfile::Builder::new().prefix("drupe-").tempdir_in("/tmp").expect("a temporary folder");
    // The shell is process 1, and reaps the runtimes' orphans. The folder is a mount of its own,
    // so that no file in it outlives the sandbox. /etc/docker is where dockerd writes a key.
    // While a namespace gets its first routing rule, Linux briefly has no route to loopback. A second
    // agent adds rules, so that moment is put here, before anything connects.
    let script = r#"set -e
        ip link set lo up
        ip rule add priority 1 lookup local; ip rule delete priority 1
        for path in /run /var/tmp "$DRUPE_SANDBOX" /etc/docker /etc/drupe /var/lib/containers; do
            if [ -d "$path" ]; then mount -t tmpfs tmpfs "$path"; fi
        done
        cd "$DRUPE_SANDBOX"
        "$@" &
        wait $!"#;
    let is_root = nix::unistd::geteuid().is_root();
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command
        .args(["env", "-i", "RUST_BACKTRACE=1"])
        .arg(format!("PATH={}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default()))
        .args(
            ["SESSIONS", "BROKER", "MEGABITS"]
                .iter()
                .flat_map(|name| std::env::var(name).map(|value| format!("{name}={value}"))),
        )
        .args([INSIDE, "HOME"].map(|name| format!("{name}={}", dir.path().display())))
        .args(["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"])
        .args(["sh", "-c", script, "sh"])
        .arg(std::env::current_exe().expect("this program's path"))
        .args(arguments);
    run(&mut command)
}

/// Returns a path in this sandbox's own folder.
pub fn path(name: &str) -> PathBuf {
    Path::new(&std::env::var_os(INSIDE).expect("this runs only in a sandbox")).join(name)
}

pub fn write(name: &str, contents: impl AsRef<[u8]>) -> String {
    let path = path(name);
    std::fs::write(&path, contents).expect("the sandbox is writable");
    path.display().to_string()
}

/// Sets a fake clock, in libfaketime's format. A program that read a half-written file would exit.
pub fn set_clock(name: &str, time: &str) {
    std::fs::rename(write("next-time", time), path(name)).expect("the sandbox is writable");
}

/// Runs a shell script in this sandbox's folder, and returns what it printed.
#[track_caller]
pub fn shell(script: &str) -> String {
    Command::new("sh").args(["-ec", script]).succeeds()
}

/// Mounts an overlay on this folder of the machine, so that later writes to it stay in the sandbox.
pub fn overlay(dir: &str) {
    let own = path(&format!("overlay{dir}")).display().to_string();
    let options = format!("lowerdir={dir},upperdir={own}/upper,workdir={own}/work");
    shell(&format!("mkdir -p {own}/upper {own}/work; mount -t overlay -o {options} overlay {dir}"));
}

/// Returns the path of a file in the repository.
pub fn project(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name)
}

/// Returns a `PATH` on which this shell script replaces the program.
pub fn path_with_fake(program: &str, script: &str) -> String {
    shell("mkdir -p fakes");
    let file = write(&format!("fakes/{program}"), format!("#!/bin/sh\n{script}\n"));
    shell(&format!("chmod +x {file}; printf %s \"$PWD/fakes:$PATH\""))
}
