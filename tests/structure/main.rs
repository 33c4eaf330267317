//! Guards the structure of the code: which crate may depend on which, and that no modules import
//! each other in a cycle.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

mod cycles;
mod modules;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

fn cargo(words: &str) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(words.split_whitespace()).current_dir(project()).output().unwrap();
    assert!(output.status.success(), "cargo {words}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Returns the names of the crates that a package links. Its tests' own dependencies are left out.
fn dependencies(package: &str, flags: &str) -> Vec<String> {
    let tree = cargo(&format!("tree --locked -p {package} -e normal --prefix none {flags}"));
    tree.lines().filter_map(|line| line.split(' ').next()).map(Into::into).collect()
}

#[test]
fn the_core_has_no_library_for_io() {
    let linked = dependencies("drupe-core", "");
    assert!(linked.iter().any(|name| name == "drupe-model"), "{linked:?}");
    for library in ["tokio", "redb", "rustls", "axum"] {
        assert!(
            !linked.iter().any(|name| name == library),
            "drupe-core must do no I/O, but it depends on {library}:\n{}",
            cargo(&format!("tree --locked -p drupe-core -e normal --invert {library}"))
        );
    }
}

#[test]
fn the_command_line_uses_neither_the_core_nor_the_storage() {
    let direct = dependencies("drupe", "--depth 1");
    assert!(direct.iter().any(|name| name == "drupe-server"), "{direct:?}");
    for inner in ["drupe-core", "drupe-storage"] {
        assert!(
            !direct.iter().any(|name| name == inner),
            "drupe is a client of the API, but it depends directly on {inner}"
        );
    }
}

/// Returns the `src` folder of each crate in `agent`, `master` and `wire`.
fn product_sources() -> Vec<PathBuf> {
    let workspace: Value = cargo("metadata --no-deps --format-version 1").parse().unwrap();
    let root = Path::new(workspace["workspace_root"].as_str().unwrap());
    let packages = workspace["packages"].as_array().unwrap().iter();
    packages
        .map(|package| Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("src"))
        .filter(|src| ["agent", "master", "wire"].iter().any(|top| src.starts_with(root.join(top))))
        .collect()
}

#[test]
fn no_sibling_modules_import_each_other_in_a_cycle() {
    let sources = product_sources();
    assert!(sources.len() >= 9, "some crates were not found: {sources:?}");
    let mut report = String::new();
    for src in sources {
        for cycle in cycles::find(&src) {
            report += &format!("\nin {}: {cycle}", src.display());
        }
    }
    assert!(
        report.is_empty(),
        "move what these modules share into their parent, or into a module of its own:{report}"
    );
}

/// Writes a crate of one `lib.rs`, and returns the first line of each cycle that is reported.
fn cycles_in(lib: &str) -> Vec<String> {
    let src = tempfile::tempdir().unwrap();
    std::fs::write(src.path().join("lib.rs"), lib).unwrap();
    cycles::find(src.path()).iter().map(|cycle| cycle.lines().next().unwrap().into()).collect()
}

#[test]
fn the_check_sees_every_way_to_name_a_sibling() {
    for body in [
        "use crate::a::A;",
        "use super::{a::{self}};",
        "fn f() { use crate::a::*; }",
        "fn f() -> self::super::a::A {}",
        "fn f() { println!(\"{}\", crate::a::A); }",
        "#[serde(with = \"crate::a\")] struct S;",
        "use crate::Renamed;",
        "use crate::run;",
        "use super::*; fn f(a: Renamed) {}",
        "use super::*; fn f() { run() }",
        "mod inner { use super::super::a::A; }",
    ] {
        let lib = format!(
            "pub use a::A as Renamed; pub use self::a::*;
            mod a {{ use crate::b::B; pub struct A; pub fn run() {{}} }}
            mod b {{ pub struct B; {body} }}"
        );
        assert_eq!(cycles_in(&lib), ["a -> b -> a"], "{body}");
    }
}

#[test]
fn the_check_allows_parents_tests_and_exported_macros() {
    for body in [
        "use crate::Shared;",
        "use super::*; fn f(a: u8) -> u8 { a }",
        "#[cfg(test)] mod tests { use crate::a::A; }",
        "#[macro_export] macro_rules! m { () => { $crate::a::A } }",
    ] {
        let lib = format!(
            "struct Shared(a::A); mod a {{ use crate::b::B; pub struct A; }} mod b {{ pub struct B; {body} }}"
        );
        assert_eq!(cycles_in(&lib), [""; 0], "{body}");
    }
}

#[test]
fn the_check_names_a_long_cycle_among_nested_files() {
    let src = tempfile::tempdir().unwrap();
    std::fs::create_dir(src.path().join("top")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod top;"),
        ("top/mod.rs", "mod a; mod b; mod c; use c::C;"),
        ("top/a.rs", "use super::b::B; pub struct A;"),
        ("top/b.rs", "use super::C; pub struct B;"),
        ("top/c.rs", "use crate::top::a::A; pub struct C;"),
    ] {
        std::fs::write(src.path().join(file), text).unwrap();
    }
    let expected = "top::a -> top::b -> top::c -> top::a
    top::a uses super::b::B
    top::b uses super::C
    top::c uses crate::top::a::A";
    assert_eq!(cycles::find(src.path()), [expected]);
}
