//! The fetched release files in the state folder.

use std::path::PathBuf;

use crate::state::{RELEASES, State};

pub fn release_path(state: &State, sha256: &str) -> PathBuf {
    state.dir().join(RELEASES).join(sha256)
}
