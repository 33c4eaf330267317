//! Makes the deltas from the files of one image to the layers of another, and keeps them.

use std::io::{self, BufWriter, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use drupe_delta::layer::{Builder, Listing};
use tracing::{info, warn};

use crate::image::{Image, Origin};
use crate::layer;
use crate::oci::{Descriptor, Digest};
use crate::store::Store;

/// A smaller layer is not worth a board's pass over its old image.
const MIN_LAYER_BYTES: u64 = 32_000;
/// A delta is used only if it is at most this share of the compressed layer.
const MAX_PERCENT: u64 = 80;
/// A rollout waits for its deltas, so a slow master gives one up after this time.
const MAX_TIME: Duration = Duration::from_secs(600);

/// Deltas are made one at a time, which bounds the master's memory.
static TURN: Mutex<()> = Mutex::new(());

/// Returns the delta of each of the image's layers, where it has one that is worth sending.
pub fn between(origin: &Origin, base: &Image, image: &Image, store: &Store) -> Vec<Option<Digest>> {
    let delta = |(index, blob): (usize, &Descriptor)| {
        if index < image.shared_layers(base) || blob.size < MIN_LAYER_BYTES {
            return None;
        }
        let name = format!("delta-{}", base.id.hex());
        // An empty note says that no delta was worth it.
        let known = || {
            let delta = store.note(&blob.digest, &name)?.parse().ok();
            delta.as_ref().is_none_or(|it| store.open(it).is_ok()).then_some(delta)
        };
        let made = known().map(Ok).unwrap_or_else(|| {
            origin.require_layers(base, store)?;
            let _turn = TURN.lock().expect("the lock is not poisoned");
            known().map_or_else(|| make_and_note(base, blob, &name, store), Ok)
        });
        made.inspect_err(|error| warn!(error = %format_args!("{error:#}"), "cannot make a delta"))
            .ok()?
    };
    image.layers.iter().enumerate().map(delta).collect()
}

fn make_and_note(
    base: &Image,
    blob: &Descriptor,
    name: &str,
    store: &Store,
) -> anyhow::Result<Option<Digest>> {
    let start = Instant::now();
    let delta = make(base, blob, store)?;
    let bytes = delta.as_ref().and_then(|it| store.size(it));
    info!(layer = %blob.digest, whole = blob.size, bytes, elapsed = ?start.elapsed(), "made a delta");
    store.set_note(
        &blob.digest,
        name,
        &delta.as_ref().map(Digest::to_string).unwrap_or_default(),
    )?;
    Ok(delta)
}

fn make(base: &Image, blob: &Descriptor, store: &Store) -> anyhow::Result<Option<Digest>> {
    let list = |layers: &[Descriptor]| {
        let mut listing = Listing::default();
        let added = layers
            .iter()
            .try_for_each(|it| listing.add_layer(&mut layer::open(store, &it.digest)?));
        added.map(|()| listing)
    };
    let files =
        list(&base.layers)?.sources_for(&list(std::slice::from_ref(blob))?, &base.config.volumes());
    if files.is_empty() {
        return Ok(None);
    }
    let (source, delta) = (store.temporary()?, store.temporary()?);
    let mut builder = Builder::new(source.as_file());
    files.iter().try_for_each(|file| builder.add(file))?;
    let room = blob.size / 100 * MAX_PERCENT;
    store.make_room(builder.bytes() + room)?;
    base.layers.iter().try_for_each(|it| builder.fill(&mut layer::open(store, &it.digest)?))?;

    let mut limited = Limited {
        file: BufWriter::new(delta.as_file()),
        room,
        deadline: Instant::now() + MAX_TIME,
    };
    let made = drupe_delta::make(
        source.as_file(),
        &files,
        &mut layer::open(store, &blob.digest)?,
        &mut limited,
    );
    drop(limited);
    match made {
        Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => Ok(None),
        made => made.map_err(Into::into).and_then(|()| store.insert(delta, None, None)).map(Some),
    }
}

/// A file that refuses a write once the delta is too large, or too late.
struct Limited<W> {
    file: W,
    room: u64,
    deadline: Instant,
}

impl<W: Write> Write for Limited<W> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let room =
            self.room.checked_sub(data.len() as u64).filter(|_| Instant::now() < self.deadline);
        self.room = room.ok_or(io::ErrorKind::QuotaExceeded)?;
        self.file.write_all(data).map(|()| data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
