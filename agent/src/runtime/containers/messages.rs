//! The files in which containers leave their termination messages.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use drupe_wire::limits::TEXT_BYTES;
use drupe_wire::message::LogRequest;
use drupe_wire::text::sanitize;

use crate::runtime::handle::Runtime;
use crate::runtime::instance::Instance;
use crate::runtime::pod_dir::MESSAGES;

const LOG_LINES: u32 = 10;

impl Runtime {
    /// The board keeps the last two instances and creates a third, so three names take turns.
    fn message_file(&self, pod: &str, container: &str, attempt: u32) -> PathBuf {
        self.dir(pod).join(MESSAGES).join(format!("{container}.{}", attempt % 3))
    }

    pub(in crate::runtime) fn create_message_file(
        &self,
        pod: &str,
        container: &str,
        attempt: u32,
    ) -> io::Result<PathBuf> {
        let path = self.message_file(pod, container, attempt);
        fs::create_dir_all(path.with_file_name(""))?;
        fs::File::create(&path)?.set_permissions(Permissions::from_mode(0o666))?;
        Ok(path)
    }

    /// Returns the start of the instance's message, or an empty string if it left none.
    pub(super) fn message(&self, run: &Instance) -> String {
        let mut bytes = Vec::new();
        let file = fs::File::open(self.message_file(&run.pod, &run.container, run.attempt));
        _ = file.and_then(|file| file.take(TEXT_BYTES as u64).read_to_end(&mut bytes));
        sanitize(String::from_utf8_lossy(&bytes).trim_end())
    }

    /// Makes the end of the log the message of a container's latest instance.
    pub async fn save_log_as_message(&self, run: &Instance) -> anyhow::Result<()> {
        Ok(fs::write(
            self.message_file(&run.pod, &run.container, run.attempt),
            self.last_lines(run).await?,
        )?)
    }

    /// Returns the end of the log of a container's latest instance.
    pub async fn last_lines(&self, run: &Instance) -> anyhow::Result<String> {
        let (pod, container) = (run.pod.clone(), run.container.clone());
        let mut logs = self
            .logs(&LogRequest { pod, container, tail: Some(LOG_LINES), ..LogRequest::default() })
            .await?;
        let mut text = Vec::new();
        while let Some(more) = logs.next().await? {
            text.extend(more);
            text.drain(..text.len().saturating_sub(TEXT_BYTES));
        }
        Ok(String::from_utf8_lossy(&text).into())
    }
}
