//! The file format of an agent release: a line with the format's version, a line of JSON, and then
//! the programs that the JSON lists.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use drupe_model::kinds::upgrade::{MAX_FILES, ReleaseFile};
use drupe_wire::upgrade::{is_version, statement};
use ring::rand::SystemRandom;
use ring::signature::EcdsaKeyPair;
use serde::{Deserialize, Serialize};

use super::Artifact;

const MAGIC: &str = "drupe-agent-release ";
const FORMAT: &str = "1";
/// In the agent's binary, its architecture and version follow this marker.
const BUILD_INFO_MARKER: &[u8] = b"\0drupelet-build ";
const MAX_PROGRAM_BYTES: u64 = 128 << 20;
const MAX_HEAD_BYTES: u64 = 64 * 1024;

#[derive(Serialize, Deserialize)]
struct Head {
    version: String,
    files: Vec<ReleaseFile>,
}

/// Returns the architecture and the version that are embedded in an agent's binary.
fn build_info(program: &[u8]) -> Option<(&str, &str)> {
    let start =
        program.windows(BUILD_INFO_MARKER.len()).position(|window| window == BUILD_INFO_MARKER)?
            + BUILD_INFO_MARKER.len();
    let text = std::str::from_utf8(program[start..].split(|byte| *byte == 0).next()?).ok()?;
    text.split_once(' ').filter(|(_, version)| is_version(version))
}

/// Signs the programs. Returns their version, and the contents of the release file.
pub fn pack(programs: &[PathBuf], key: &EcdsaKeyPair) -> anyhow::Result<(String, Vec<u8>)> {
    ensure!(programs.len() <= MAX_FILES, "a release has at most {MAX_FILES} programs");
    let (mut head, mut bodies) = (Head { version: String::new(), files: Vec::new() }, Vec::new());
    for path in programs {
        let (shown, mut program) = (path.display(), Vec::new());
        let length = File::open(path)
            .and_then(|it| it.take(MAX_PROGRAM_BYTES + 1).read_to_end(&mut program));
        let bytes = length.with_context(|| format!("cannot read {shown}"))? as u64;
        ensure!(bytes <= MAX_PROGRAM_BYTES, "{shown} is over {} MiB", MAX_PROGRAM_BYTES >> 20);
        let (platform, version) = build_info(&program).with_context(|| {
            format!("{shown} is no drupelet\n  name those that `make dist` builds")
        })?;
        ensure!(
            head.files.is_empty() || head.version == version,
            "{shown} is version {version}, but the previous program is {}\n  build them all again",
            head.version
        );
        ensure!(
            head.files.iter().all(|file| file.platform != platform),
            "{shown} is a second agent for {platform}"
        );
        let sha256 = hex::encode(drupe_wire::sha256(&program));
        let signature = key.sign(&SystemRandom::new(), statement(version, &sha256).as_bytes());
        let signature = hex::encode(signature.or(Err(anyhow!("cannot sign")))?);
        head.files.push(ReleaseFile {
            platform: platform.into(),
            sha256,
            bytes,
            signature,
            deltas: Vec::new(),
        });
        head.version = version.into();
        bodies.append(&mut program);
    }
    let lines = format!("{MAGIC}{FORMAT}\n{}\n", serde_json::to_string(&head)?);
    Ok((head.version, [lines.into_bytes(), bodies].concat()))
}

pub fn read(path: &Path) -> anyhow::Result<Vec<Artifact>> {
    let mut lines = BufReader::new(File::open(path)?.take(MAX_HEAD_BYTES)).split(b'\n');
    let mut line = || lines.next().transpose().map(Option::unwrap_or_default);
    let (first, second) = (line()?, line()?);
    match first.strip_prefix(MAGIC.as_bytes()) {
        Some(format) if format == FORMAT.as_bytes() => {}
        Some(_) => {
            bail!("it is damaged, or in a newer format\n  copy it again as it is, or upgrade drupe")
        }
        None => bail!("it is no release of the agent\n  make one with `drupe release sign`"),
    }
    let Head { version, files } = serde_json::from_slice(&second).context("it is damaged")?;
    let mut end = (first.len() + second.len() + 2) as u64;
    let artifact = |file: ReleaseFile| {
        let offset = end;
        end = end.saturating_add(file.bytes);
        Artifact { version: version.clone(), file, path: path.into(), offset }
    };
    let artifacts = Vec::from_iter(files.into_iter().map(artifact));
    ensure!(end == path.metadata()?.len(), "it is cut short or damaged\n  copy it again");
    Ok(artifacts)
}
