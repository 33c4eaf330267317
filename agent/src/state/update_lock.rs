//! A pod's update lock, which is a file in a folder that its containers can write.
//!
//! The agent takes the lock itself before it stops anything, so the app cannot take it in between.
//! The agent's lock is a symlink that leads nowhere, so that even `touch` fails on it.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use drupe_wire::assignment::{LOCK_VOLUME, Pod};

/// What the agent takes a lock for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Update,
    /// A reboot or an upgrade.
    Board,
}

impl Purpose {
    fn target(self) -> &'static Path {
        Path::new(match self {
            Self::Update => "/proc/drupe/is-updating",
            Self::Board => "/proc/drupe/is-restarting",
        })
    }
}

pub struct UpdateLock(PathBuf);

impl UpdateLock {
    /// Returns `None` for a pod that has no lock.
    pub fn of(pod: &Pod, state_dir: &Path) -> Option<Self> {
        pod.holds.has_lock.then(|| {
            Self(
                state_dir
                    .join("pods")
                    .join(&pod.uid)
                    .join("scratch")
                    .join(LOCK_VOLUME)
                    .join("update.lock"),
            )
        })
    }

    fn is_taken_for(&self, purpose: Purpose) -> bool {
        fs::read_link(&self.0).is_ok_and(|target| target == purpose.target())
    }

    pub fn is_free_for(&self, purpose: Purpose) -> bool {
        self.0.symlink_metadata().is_err() || self.is_taken_for(purpose)
    }

    /// Returns whether the agent may go ahead.
    pub fn take(&self, purpose: Purpose, is_overruled: bool) -> bool {
        if is_overruled && !self.is_free_for(purpose) {
            _ = fs::remove_file(&self.0).or_else(|_| fs::remove_dir_all(&self.0));
        }
        match symlink(purpose.target(), &self.0) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                is_overruled || self.is_taken_for(purpose)
            }
            // If the folder is missing or the disk is full, the app cannot take the lock either.
            _ => true,
        }
    }

    /// Leaves the app's own lock alone.
    pub fn release(&self, purpose: Purpose) {
        if self.is_taken_for(purpose) {
            _ = fs::remove_file(&self.0);
        }
    }
}
