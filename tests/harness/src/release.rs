//! Releases of the agent, for the tests of upgrades.

use std::path::Path;

use crate::fleet::drupe;
use crate::process::Run;
use crate::sandbox;

const STAMP: &[u8] = b"\0drupelet-build ";

/// Returns the project's version with its first digit replaced. The length stays the same, so it
/// can be patched into a program.
pub fn version(major: u8) -> String {
    format!("{major}{}", &env!("CARGO_PKG_VERSION")[1..])
}

/// Signs the program with `KEY.key`, and returns the release's name.
fn sign(program: &[u8], name: String, key: &str) -> String {
    let path = sandbox::write(&format!("{name}.program"), program);
    drupe(&format!("release sign {path} --key {key}.key --output-file {name}")).succeeds();
    name
}

/// Makes a signed release of the real agent, with another version patched into it.
pub fn of_agent(path: &Path, major: u8, key: &str) -> String {
    let mut program = std::fs::read(path).expect("the agent has been built");
    let stamp = program.windows(STAMP.len()).position(|window| window == STAMP);
    let arch = stamp.expect("it has a stamp") + STAMP.len();
    let space = program[arch..].iter().position(|byte| *byte == b' ').expect("it has a version");
    program[arch + space + 1] = b'0' + major;
    sign(&program, format!("{key}-{major}.release"), key)
}

/// Makes a signed release of a shell script that carries an agent's version stamp.
pub fn of_script(script: &str, arch: &str, major: u8) -> String {
    let text = format!("#!/bin/sh\n{script}\nexit\n\0drupelet-build {arch} {}\0", version(major));
    sign(text.as_bytes(), format!("script-{major}"), "release")
}
