//! Building and pushing images, the master's registry, deltas, and sharing on a LAN.

mod building;
mod pulling;
mod registry;

use crate::prelude::*;

/// What the master has sent the node of images and upgrades, as its traffic figure says.
pub fn downloaded_kilobytes(node: &str) -> u64 {
    let page = drupe(&format!("describe node {node}")).succeeds();
    let rest = page.split_once("images and upgrades: ").map_or("0", |(_, rest)| rest);
    rest.split(' ').next().unwrap().parse().unwrap()
}

/// Writes `app/data`, of that many kB that cannot be compressed, and `app/version`.
fn write_app(kilobytes: u32, version: &str) {
    sh(&format!(
        "mkdir -p app; [ -e app/data ] || head -c {kilobytes}000 /dev/urandom >app/data; echo {version} >app/version"
    ));
}

fn run_everywhere(image: &str) {
    apply(&daemon_set("app", json!({ "containers": { "image": image } })));
}

#[track_caller]
fn wait_for_version(board: &Board, version: &str) {
    eventually_eq(|| board.exec("app", "cat /app/version"), format!("{version}\n"));
}
