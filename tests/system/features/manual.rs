//! The manual's own shell examples, run on a fleet, and its links.

use drupe_harness::release;

use crate::cards::image;
use crate::prelude::*;

/// What builds, or needs another machine, has tests of its own. Here only the flags of such lines are checked.
const PRELUDE: &str = r#"set -e
sudo() { "$@"; }; make() { :; }; cargo() { :; }; apt() { :; }; install() { :; }; systemctl() { :; }
drupe() { case "$1 $2" in 'serve '* | 'upgrade os' | 'dashboard --local') command drupe "$@" --help ;; *) command drupe "$@" ;; esac; }
drupelet() { command drupelet "$@" --help; }
"#;

fn pages() -> Vec<std::path::PathBuf> {
    let folders = ["", "getting-started", "tasks", "concepts", "reference"];
    let mut pages: Vec<_> = folders
        .iter()
        .flat_map(|folder| std::fs::read_dir(sandbox::project("docs").join(folder)).unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "md"))
        .collect();
    pages.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
    pages.push(sandbox::project("README.md"));
    pages
}

#[test]
fn its_examples_run() {
    sandboxed!();
    ["/etc", "/var/lib"].into_iter().for_each(sandbox::overlay);
    let _fleet = (master(), Runtime::start(Flavour::Podman));
    drupe("release key").succeeds();
    let _pi =
        board("pi-4", "--label site=barn --label canary=true --release-certificate release.pem");
    command("strip", "-o drupelet").arg(drupelet("", "").get_program()).succeeds();
    let signed = release::of_agent(&sandbox::path("drupelet"), 2, "release");
    let examples = sandbox::project("examples");
    sh(&format!(
        "mkdir -p dist/pc /etc/drupe; mv {signed}.program dist/pc/drupelet; touch dist/drupelet_1_arm64.deb; cp -r '{}' .",
        examples.display()
    ));
    image("dist/drupe-arm64.img.xz", &[("drupe-layout.txt", "")]);
    let stock = [
        ("issue.txt", "Raspberry Pi reference"),
        ("cmdline.txt", ""),
        ("kernel8.img", ""),
        ("meta-data", ""),
        ("user-data", "#cloud-config\n"),
    ];
    image("raspios-lite.img.xz", &stock);
    sandbox::write(
        "compose.yaml",
        format!(
            "{{name: farm, services: {{hen: {{image: {IMAGE}, entrypoint: [sleep, infinity]}}}}}}"
        ),
    );

    let (mut count, version) = (0, release::version(2));
    let names = [
        ("daemonset/NAME", "daemonset/farm"),
        ("SERVICE", "hen"),
        ("NAME", "pi-4"),
        ("MASTER", "10.0.0.1"),
        ("0.2.0", &version),
    ];
    for page in pages() {
        let text = std::fs::read_to_string(&page).unwrap();
        for block in text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            let block = names
                .iter()
                .fold(block.to_owned(), |block, (name, value)| block.replace(name, value));
            let (succeeded, stdout, stderr) = with_programs("timeout")
                .args(["120", "bash", "-c", &format!("{PRELUDE}{block}")])
                .outcome();
            assert!(succeeded, "in {}:\n{block}\n{stdout}{stderr}", page.display());
            count += 1;
        }
    }
    assert!(count > 20, "only {count} examples were found");
}

#[test]
fn its_links_are_not_broken() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for page in pages() {
        let text = std::fs::read_to_string(&page).unwrap();
        for link in text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, place) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_place = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == place)
            };
            assert!(
                target.exists() && (place.is_empty() || has_place()),
                "{}: {link}",
                page.display()
            );
        }
    }
}
