//! Reads Mosquitto's existing settings, so that Drupe's can be written to fit them.
//!
//! Mosquitto's security settings apply to all listeners, unless `per_listener_settings` comes
//! before the first such setting. Mosquitto refuses to start if that line comes later, or if two
//! files set `acl_file`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

/// The names of Drupe's file. The second is used when the file must sort after the others.
pub const NAMES: [&str; 2] = ["drupe.conf", "zz-drupe.conf"];
const USUAL_MAIN_FILE: &str = "/etc/mosquitto/mosquitto.conf";
const MAX_FILE_BYTES: u64 = 4 << 20;
const PER_LISTENER: &str = "per_listener_settings";
const PLUGINS: [&str; 2] = ["plugin", "auth_plugin"];
const SECURITY: [&str; 8] = [
    "acl_file",
    "allow_anonymous",
    "allow_zero_length_clientid",
    "auth_plugin",
    "auto_id_prefix",
    "password_file",
    "plugin",
    "psk_file",
];

/// How Drupe's settings must be written to work with the existing ones.
pub struct Integration {
    pub name: &'static str,
    pub sets_per_listener: bool,
    /// The ACL file that all listeners share, if there is one. Drupe's rules must then be added to
    /// it.
    pub shared_rules: Option<PathBuf>,
}

struct Setting {
    file: PathBuf,
    name: String,
    value: String,
}

impl Setting {
    fn is_per_listener(&self) -> bool {
        self.name == PER_LISTENER && self.value == "true"
    }

    fn is_security(&self) -> bool {
        SECURITY.contains(&&*self.name)
    }
}

/// Reads the existing settings. `dir` is the canonical path of the folder for Drupe's file.
pub fn inspect(dir: &Path, main_file: Option<PathBuf>, port: u16) -> anyhow::Result<Integration> {
    let main_file = match main_file {
        Some(file) => {
            let (shown, dir_shown) = (file.display(), dir.display());
            ensure!(
                includes(&file, dir)?,
                "{shown} lacks the line `include_dir {dir_shown}`; add it"
            );
            file
        }
        None => match find_main_file(dir) {
            Some(file) => file,
            None => {
                return Ok(Integration {
                    name: NAMES[0],
                    sets_per_listener: false,
                    shared_rules: None,
                });
            }
        },
    };
    let (mut name, [mut before, mut after]) = (NAMES[0], around(&main_file, dir, NAMES[0])?);
    if after.iter().any(Setting::is_per_listener) {
        (name, [before, after]) = (NAMES[1], around(&main_file, dir, NAMES[1])?);
    }
    if let Some(late) = after.iter().find(|it| it.is_per_listener()) {
        bail!(
            "{PER_LISTENER} in {} would come after Drupe's listener, and Mosquitto would not start\n  move that line to the top of {}",
            late.file.display(),
            main_file.display()
        );
    }
    let all = || before.iter().chain(&after);
    let has_port = |it: &&Setting| {
        matches!(&*it.name, "listener" | "port")
            && it.value.split_whitespace().next() == Some(&port.to_string())
    };
    if let Some(taken) = all().find(has_port) {
        bail!(
            "{} has a listener on port {port} already\n  choose another with --port",
            taken.file.display()
        );
    }

    // If Drupe's current file sets `per_listener_settings`, keep that line, because later files may
    // rely on it.
    let sets_per_listener = read(&dir.join(name))
        .is_ok_and(|own| own.iter().any(Setting::is_per_listener))
        && !before.iter().any(Setting::is_security)
        && after.iter().any(Setting::is_security);
    if sets_per_listener || before.iter().any(Setting::is_per_listener) {
        return Ok(Integration { name, sets_per_listener, shared_rules: None });
    }
    if let Some(plugin) = all().find(|it| PLUGINS.contains(&&*it.name)) {
        bail!(
            "the plugin in {} would also apply to the boards\n  put `{PER_LISTENER} true` at the top of {} and the plugin under its listener, or give Drupe a Mosquitto of its own",
            plugin.file.display(),
            main_file.display()
        );
    }
    let shared_rules = all().find(|it| it.name == "acl_file").map(|it| it.value.clone().into());
    Ok(Integration { name, sets_per_listener, shared_rules })
}

/// Finds the main file that includes `dir`. If there is none, Drupe's file is the broker's only
/// configuration.
fn find_main_file(dir: &Path) -> Option<PathBuf> {
    let beside = dir.parent().map(files_in).unwrap_or_default();
    let usual = [dir.with_file_name("mosquitto.conf"), USUAL_MAIN_FILE.into()];
    usual.into_iter().chain(beside).find(|file| includes(file, dir).unwrap_or(false))
}

fn includes(file: &Path, dir: &Path) -> anyhow::Result<bool> {
    Ok(read(file)?.iter().any(|setting| included_dir(setting).is_some_and(|it| it == dir)))
}

fn included_dir(setting: &Setting) -> Option<PathBuf> {
    let dir =
        (setting.name == "include_dir").then(|| setting.file.with_file_name(&setting.value))?;
    dir.canonicalize().ok()
}

/// Returns the settings of other files that Mosquitto reads before Drupe's file `name`, and those
/// that it reads after.
fn around(main_file: &Path, dir: &Path, name: &str) -> anyhow::Result<[Vec<Setting>; 2]> {
    let (mut sides, mut is_past_dir) = ([Vec::new(), Vec::new()], false);
    for setting in read(main_file)? {
        let Some(included) = included_dir(&setting) else {
            sides[usize::from(is_past_dir)].push(setting);
            continue;
        };
        for file in files_in(&included) {
            if !NAMES.iter().any(|own| file == dir.join(own)) {
                let is_after =
                    is_past_dir || included == dir && order(&file) > order(&dir.join(name));
                sides[usize::from(is_after)].extend(read(&file)?);
            }
        }
        is_past_dir |= included == dir;
    }
    Ok(sides)
}

/// Lists the `.conf` files in the order in which Mosquitto reads them.
fn files_in(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files =
        Vec::from_iter(paths.filter(|it| it.extension().is_some_and(|end| end == "conf")));
    files.sort_by_key(|file| order(file));
    files
}

fn order(file: &Path) -> std::ffi::OsString {
    file.as_os_str().to_ascii_uppercase()
}

fn read(file: &Path) -> anyhow::Result<Vec<Setting>> {
    let text = read_text(file)?;
    let lines = text.lines().filter_map(|line| line.trim().split_once([' ', '\t']));
    let settings = lines.map(|(name, value)| Setting {
        file: file.into(),
        name: name.into(),
        value: value.trim().into(),
    });
    Ok(settings.collect())
}

fn read_text(file: &Path) -> anyhow::Result<String> {
    let read = || {
        let metadata = fs::metadata(file)?;
        ensure!(
            metadata.is_file() && metadata.len() <= MAX_FILE_BYTES,
            "it is not a regular file of at most 4 MiB"
        );
        Ok(String::from_utf8_lossy(&fs::read(file)?).into_owned())
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}
