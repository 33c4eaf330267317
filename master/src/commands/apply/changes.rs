//! Notices when the user saves a file.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(400);
const MAX_ENTRIES: usize = 200_000;
/// Tools write into these folders by themselves.
const SKIPPED: [&str; 3] = ["node_modules", "target", "__pycache__"];

/// Returns a hash of the names, sizes and times of the files under these paths.
pub fn fingerprint(paths: &[PathBuf]) -> u64 {
    let (mut pending, mut sum, mut count) = (paths.to_vec(), 0_u64, 0);
    while let Some(path) = pending.pop().filter(|_| count < MAX_ENTRIES) {
        count += 1;
        let Ok(metadata) = path.symlink_metadata() else { continue };
        if metadata.is_dir() {
            let entries = path.read_dir().into_iter().flatten().flatten();
            pending.extend(
                entries
                    .filter(|it| is_watched(&it.file_name().to_string_lossy()))
                    .map(|it| it.path()),
            );
        } else {
            let mut hasher = DefaultHasher::new();
            (&path, metadata.len(), metadata.modified().ok()).hash(&mut hasher);
            sum = sum.wrapping_add(hasher.finish());
        }
    }
    sum
}

/// Editors keep their own files under hidden names, or under names that end with a tilde.
fn is_watched(name: &str) -> bool {
    name.starts_with(".env")
        || name == ".dockerignore"
        || !(name.starts_with('.') || name.ends_with('~') || SKIPPED.contains(&name))
}

/// Returns once the files differ from `before`, and have stopped changing.
pub async fn wait(paths: &[PathBuf], before: u64) {
    let mut last = before;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let now = fingerprint(paths);
        if std::mem::replace(&mut last, now) == now && now != before {
            return;
        }
    }
}
