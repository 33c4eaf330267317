//! Keeps the pod's files on the board up to date.

use std::sync::Arc;

use drupe_wire::assignment::{File, Pod};

use super::context::Worker;
use crate::runtime::{Error, Instance};

impl Worker {
    /// The pod with what it last had, if the assignment now lacks some of it.
    pub(super) fn restored(&self, mut pod: Arc<Pod>) -> Arc<Pod> {
        let fallback_lacks =
            pod.trial.as_ref().is_some_and(|trial| !trial.fallback.missing_references.is_empty());
        if !pod.finished && (fallback_lacks || !pod.missing_references.is_empty()) {
            let pod = Arc::make_mut(&mut pod);
            self.engine.restore_version(pod);
            pod.trial.iter_mut().for_each(|trial| self.engine.restore_version(&mut trial.fallback));
        }
        pod
    }

    /// `pod` is the version of `goal` that runs.
    pub(super) async fn write_files(
        &self,
        goal: &Pod,
        pod: &Pod,
        found: &[Instance],
    ) -> Result<(), Error> {
        for container in &pod.containers {
            let text = self.directory.borrow().hosts(pod, container, found);
            _ = self.engine.write_hosts(&self.uid, &container.name, &text);
        }
        if !pod.missing_references.is_empty() {
            return Ok(());
        }
        let versions = [goal].into_iter().chain(goal.trial.iter().map(|trial| &*trial.fallback));
        self.engine.keep_versions(&self.uid, &Vec::from_iter(versions));
        self.engine.own_folders(pod).await?;
        for folder in pod.folders.iter().filter(|folder| !folder.pieces.is_empty()) {
            let bytes = self.desired.borrow().join(&folder.pieces);
            let files: Option<Vec<File>> =
                bytes.and_then(|bytes| drupe_wire::tree::decode(&bytes).ok());
            let files = files.ok_or_else(|| {
                Error::Unfit(format!("the files of {} have not arrived", folder.name))
            })?;
            self.engine.write_folder(&self.uid, &folder.name, &files)?;
        }
        self.engine.save_version(pod);
        Ok(())
    }
}
