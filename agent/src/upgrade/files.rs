//! The fetched release files in the state folder.

use std::fs::File;
use std::path::{Path, PathBuf};

use drupe_wire::upgrade::sha256_of;

use crate::state::{RELEASES, State};

pub fn release_path(state: &State, sha256: &str) -> PathBuf {
    state.dir().join(RELEASES).join(sha256)
}

pub fn is_intact(path: &Path, sha256: &str) -> bool {
    File::open(path).and_then(sha256_of).is_ok_and(|found| found == sha256)
}
