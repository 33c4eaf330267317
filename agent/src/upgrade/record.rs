//! The record of the fetched agents, from which the launcher chooses one.

use crate::state::{AGENTS, State};
use drupe_macros::record;

/// The record of fetched agents. The oldest launcher in use rewrites it, and drops any field
/// that it does not know.
#[record]
pub struct Agents {
    /// The latest agent is last. Before it is the agent to roll back to, unless that is the
    /// packaged one.
    pub installed: Vec<Installed>,
    /// The id of the latest order and the reason, if that order was rolled back.
    pub failure: Option<(String, String)>,
}

#[record]
pub struct Installed {
    pub sha256: String,
    pub version: String,
    /// The version of the packaged agent when this agent was installed.
    pub base: String,
    pub order: String,
    /// The length of the trial. It is zero once the agent has passed.
    pub trial_seconds: u32,
    /// Counts the failures that may have ended the launcher too: each start during the trial,
    /// and each watchdog timeout.
    pub strikes: u32,
}

impl Agents {
    /// Reads the record. A damaged record reads as empty, so the packaged agent runs.
    pub fn read(state: &State) -> Self {
        let json = state.read(AGENTS).ok().flatten();
        json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    pub fn write(&self, state: &State) -> anyhow::Result<()> {
        state.write(AGENTS, &serde_json::to_vec(self)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_of_format_1_is_read_whole() {
        let sample = include_str!("../../tests/golden/agents-1.json").trim_end();
        let agents: Agents = serde_json::from_str(sample).unwrap();
        assert_eq!(serde_json::to_string(&agents).unwrap(), sample);
    }
}
