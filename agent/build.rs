//! Tells the agent its architecture, and leaves the unwind tables out of an x86-64 release.

fn main() {
    println!("cargo::rerun-if-changed=no-unwind-tables.ld");
    let variable = |name| std::env::var(name).unwrap_or_default();
    let target = variable("TARGET");
    let arch = match target.split('-').next().unwrap_or_default() {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "arm" => "armv6",
        other => other,
    };
    println!("cargo::rustc-env=DRUPELET_ARCH={arch}");

    // The unwind tables are a tenth of the agent's size. A release aborts on a panic and has no
    // symbols, so nothing reads them.
    if variable("PROFILE") == "release" && arch == "amd64" {
        let script = variable("CARGO_MANIFEST_DIR") + "/no-unwind-tables.ld";
        println!("cargo::rustc-link-arg-bins=-T");
        println!("cargo::rustc-link-arg-bins={script}");
    }
}
