//! The messages and rules for upgrading a board's agent or its operating system.

use std::cmp::Ordering;
use std::{fmt, io};

use drupe_macros::record;
use serde::{Deserialize, Serialize};

/// The path prefix of release files on the master's HTTPS port. An order has the whole path of its
/// file.
pub const PATH: &str = "/releases/v1";
pub const MAX_FILE_BYTES: u64 = 2 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    #[default]
    Agent,
    Os,
}

/// The phase of an upgrade. For one order, it only ever moves down this list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Fetching,
    /// The file is downloaded and verified, and the board is waiting for its turn.
    Fetched,
    Installing,
    Trial,
    Done,
    Failed,
}

#[record]
pub struct Order {
    pub part: Part,
    /// Distinguishes two attempts to install the same version.
    pub id: String,
    pub version: String,
    pub path: String,
    pub sha256: String,
    pub bytes: u64,
    /// For an agent, the signature of its [`statement`], in hex. A system's bundle has its own
    /// signature.
    pub signature: String,
    pub allow_downgrade: bool,
    pub trial_seconds: u32,
    /// Whether it is this board's turn to install. Until then, the board only downloads the
    /// file.
    #[serde(rename = "go")]
    pub may_install: bool,
    /// A delta from the version that the board runs, which it tries first.
    pub delta: Option<Box<Delta>>,
}

#[record]
pub struct Delta {
    /// The board downloads it from the order's path, with the query [`DELTA_QUERY`].
    pub sha256: String,
    pub bytes: u64,
    /// The file that it makes. For a system, that is the same bundle without compression.
    pub result_sha256: String,
    pub result_bytes: u64,
}

pub const DELTA_QUERY: &str = "delta";

#[record]
pub struct UpgradeStatus {
    pub part: Part,
    pub id: String,
    pub phase: Phase,
    /// How much of the file has been downloaded.
    pub percent: u8,
    /// Why the upgrade failed, or why the download is not making progress.
    pub message: String,
}

impl Part {
    pub const ALL: [Self; 2] = [Self::Agent, Self::Os];

    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Os => "os",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|part| part.name() == name)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Returns the text that the release key signs. It includes the version, so that an old agent
/// cannot be passed off as a new one.
pub fn statement(version: &str, sha256: &str) -> String {
    format!("drupe agent v1\0{version}\0{sha256}")
}

/// Whether the text is a SHA-256 in lower-case hex. Such text is used as a file name, so the check
/// is strict.
pub fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Returns the SHA-256 of a file in hex, without loading the whole file into memory.
pub fn sha256_of(mut file: impl io::Read) -> io::Result<String> {
    let mut hasher = Hasher::default();
    io::copy(&mut file, &mut hasher).map(|_| hasher.sha256())
}

/// Takes the SHA-256 of what is written to it.
pub struct Hasher(ring::digest::Context);

impl Hasher {
    pub fn sha256(self) -> String {
        hex::encode(self.0.finish())
    }
}

impl Default for Hasher {
    fn default() -> Self {
        Self(ring::digest::Context::new(&ring::digest::SHA256))
    }
}

impl io::Write for Hasher {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.update(data);
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether the text is a version: numbers separated by dots, with an optional suffix, as in
/// `1.2.0-rc.1`.
pub fn is_version(text: &str) -> bool {
    let (numbers, word) = text.split_once('-').unwrap_or((text, "a"));
    text.len() <= 64
        && numbers.split('.').all(|it| it.parse::<u64>().is_ok() && !it.starts_with('+'))
        && !word.is_empty()
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.')
}

/// Compares versions as Semantic Versioning does: numbers compare by value, and `1.0-rc` is older
/// than `1.0`.
pub fn is_older(version: &str, than: &str) -> bool {
    fn steps(text: &str) -> impl Iterator<Item = Result<u64, &str>> {
        text.split('.').map(|step| step.parse().or(Err(step)))
    }
    let [ours, theirs] = [version, than].map(|text| text.split_once('-').unwrap_or((text, "")));
    let by_word = ours.1.is_empty().cmp(&theirs.1.is_empty());
    steps(ours.0).cmp(steps(theirs.0)).then(by_word).then(steps(ours.1).cmp(steps(theirs.1)))
        == Ordering::Less
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_by_value() {
        let rising = [
            "0.9.0",
            "0.10.0-1",
            "0.10.0-rc.2",
            "0.10.0-rc.10",
            "0.10.0",
            "0.10.0.1",
            "2026.01.02",
        ];
        for (index, older) in rising.iter().enumerate() {
            assert!(is_version(older) && !is_older(older, older));
            for newer in &rising[index + 1..] {
                assert!(is_older(older, newer) && !is_older(newer, older), "{older} {newer}");
            }
        }
        assert!(!["", "v1", "1..2", "1-", "+1", "1-a b", "1\n"].into_iter().any(is_version));
    }
}
