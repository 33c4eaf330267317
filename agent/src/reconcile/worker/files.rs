//! Keeps the pod's files on the board up to date.

use std::sync::Arc;

use drupe_wire::assignment::{File, Pod};

use super::context::Worker;
use crate::runtime::{Error, Instance, Phase};

impl Worker {
    /// Returns the pod. If the assignment has missing references, the pod's saved spec fills them
    /// in.
    pub(super) fn restored(&self, mut pod: Arc<Pod>) -> Arc<Pod> {
        let fallback_has_missing =
            pod.trial.as_ref().is_some_and(|trial| !trial.fallback.missing_references.is_empty());
        if !pod.finished && (fallback_has_missing || !pod.missing_references.is_empty()) {
            let pod = Arc::make_mut(&mut pod);
            self.runtime.restore_version(pod);
            pod.trial
                .iter_mut()
                .for_each(|trial| self.runtime.restore_version(&mut trial.fallback));
        }
        pod
    }

    /// Gives a message to each instance that has failed without one, if its container asks for
    /// that. `done` has the ids of those that have had their turn. Returns whether there was any.
    pub(super) async fn save_logs_as_messages(
        &self,
        pod: Option<&Pod>,
        instances: &[Instance],
        done: &mut Vec<String>,
    ) -> bool {
        done.retain(|id| instances.iter().any(|run| run.id == *id));
        let (containers, before) = (pod.iter().flat_map(|pod| &pod.containers), done.len());
        for container in containers.filter(|it| it.has_log_as_message) {
            if let Some(run) = instances.iter().rfind(|run| run.container == container.name)
                && matches!(&run.phase, Phase::Exited(exit) if exit.code != 0 && exit.message.is_empty())
                && !done.contains(&run.id)
            {
                _ = self.runtime.save_log_as_message(run).await;
                done.push(run.id.clone());
            }
        }
        done.len() > before
    }

    /// Writes the pod's hosts files, ConfigMaps and Secrets. `pod` is the version of `goal` that
    /// runs now.
    pub(super) async fn write_files(
        &self,
        goal: &Pod,
        pod: &Pod,
        instances: &[Instance],
    ) -> Result<(), Error> {
        self.write_name_files(goal, pod, instances);
        if !pod.missing_references.is_empty() {
            return Ok(());
        }
        let versions = [goal].into_iter().chain(goal.trial.iter().map(|trial| &*trial.fallback));
        self.runtime.keep_versions(&self.uid, &Vec::from_iter(versions));
        self.runtime.chown_folders(pod).await?;
        for folder in
            pod.folders.iter().chain(&pod.board_files).filter(|folder| !folder.pieces.is_empty())
        {
            let bytes = self.desired.borrow().join(&folder.pieces);
            let files: Option<Vec<File>> =
                bytes.and_then(|bytes| drupe_wire::tree::decode(&bytes).ok());
            let files = files.ok_or_else(|| {
                Error::Precondition(format!("the files of {} have not arrived", folder.name))
            })?;
            self.runtime.write_folder(&self.uid, &folder.name, &files)?;
        }
        self.runtime.write_api_access(pod)?;
        self.runtime.save_version(pod);
        Ok(())
    }
}
