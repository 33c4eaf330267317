//! The record of the fetched agents, from which the launcher chooses one.

use drupe_wire::records;

use crate::state::{AGENTS, State};

records! {
    /// The oldest launcher in the field rewrites this, and drops any field that it does not know.
    pub struct Agents {
        /// The one to go back to, if that is not the packaged one; and the latest.
        pub installed: Vec<Installed>,
        /// Of the latest order: its id, and why it was given up.
        pub failure: Option<(String, String)>,
    }

    pub struct Installed {
        pub sha256: String,
        pub version: String,
        /// The version that was packaged at the time.
        pub base: String,
        pub order: String,
        /// Zero once it has passed.
        pub trial_seconds: u32,
        /// What has ended its launcher too: on trial any start, and later the watchdog.
        pub strikes: u32,
    }
}

impl Agents {
    /// Damage leaves the packaged agent.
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
