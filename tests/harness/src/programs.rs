//! Keeps `drupe` and `drupelet` up to date for the system tests.
//!
//! The tests do not link the programs, so Cargo does not know that it must build them first.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::SystemTime;

use crate::process::Run;
use crate::sandbox;

/// Returns the folder into which Cargo puts the programs, such as `target/debug`.
pub fn folder() -> PathBuf {
    let test = std::env::current_exe().expect("this program's path");
    test.ancestors().nth(2).expect("a test is in the folder deps").into()
}

/// Builds both programs if they are missing or stale. The first test of a run does it, and the others wait.
pub fn build() {
    // Nextest starts a process for each test, and `cargo test` starts one for all of them.
    static RUN: LazyLock<String> = LazyLock::new(|| {
        std::env::var("NEXTEST_RUN_ID").unwrap_or_else(|_| format!("{:?}", SystemTime::now()))
    });
    let (folder, last_run) = (folder(), folder().join("programs-built-for"));
    let lock = File::create(folder.join("programs.lock")).expect("the build folder is writable");
    lock.lock().expect("the build folder supports locks");
    if std::fs::read_to_string(&last_run).is_ok_and(|last_run| last_run == *RUN) {
        return;
    }

    let mut cargo = Command::new(env!("CARGO"));
    // With the whole workspace and a test selected, libraries get the same features as in
    // `make test`, so nothing is compiled a second time.
    cargo.args("build --workspace --bin drupe --bin drupelet --test system".split(' '));
    cargo.current_dir(sandbox::project("")).arg("--target-dir").arg(folder.with_file_name(""));
    if !folder.ends_with("debug") {
        cargo.arg("--profile").arg(folder.file_name().expect("the folder has its profile's name"));
    }
    // Cargo sets these variables for each test. Some build scripts would run again if they saw them.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo.succeeds();
    std::fs::write(last_run, &*RUN).expect("the build folder is writable");
}
