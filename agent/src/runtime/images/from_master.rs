//! Gets an image from the master, and downloads as little of it as possible.
//!
//! The first attempt leaves out the layers that the board has, and takes deltas for the others. Any
//! fault in a delta costs that one layer, and a load that fails is repeated with every layer whole.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use drupe_wire::images::{self, Layer, Offer, is_on_board, is_pushed, split, tag};
use drupe_wire::report::MAX_DIGESTS;
use drupe_wire::upgrade::is_sha256;
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use super::load::{self, Part};
use super::progress::PULL_STALL;
use super::request::ImageRequest;
use crate::download::{Downloads, Refusal, require_space};
use crate::runtime::api::{CreateHelper, HelperHostConfig, query};
use crate::runtime::handle::Runtime;

/// The folder, in the agent's state, of the files that are being downloaded or shared.
const DOWNLOADS: &str = "downloads";
/// A file stays this long, for an attempt that resumes and for the neighbours.
const KEEP: Duration = Duration::from_secs(86_400);
/// Files are kept for the neighbours only while this much of the disk is free.
const SHARING_SPARE_BYTES: u64 = 512 << 20;

pub(super) enum Miss {
    PullDirectly(String),
    /// The board may not pull by itself, or that would waste what it has downloaded.
    Final(String),
}

/// One image on its way to the board.
struct Transfer<'a> {
    runtime: &'a Runtime,
    downloads: &'a Downloads,
    offer: &'a Offer,
    dir: PathBuf,
    /// The files that it has downloaded, and whether each came from the master.
    files: Vec<(PathBuf, bool)>,
    /// Whether a download has stopped, and can be resumed.
    is_cut: bool,
}

impl Runtime {
    /// Returns `None` if the master is not to be asked for this image.
    pub(super) async fn load_from_master(
        &self,
        request: &ImageRequest,
    ) -> Option<Result<(), Miss>> {
        let downloads = self
            .downloads
            .as_ref()
            .filter(|_| !request.ticket.is_empty() && !is_on_board(&request.name))?;
        let mut is_final = request.has_no_direct_pulls || is_pushed(&request.name);
        let outcome = self.ask_and_load(downloads, request, &mut is_final).await;
        Some(outcome.map_err(
            |cause| if is_final { Miss::Final } else { Miss::PullDirectly }(format!("{cause:#}")),
        ))
    }

    async fn ask_and_load(
        &self,
        downloads: &Downloads,
        request: &ImageRequest,
        is_final: &mut bool,
    ) -> anyhow::Result<()> {
        let (pin, (host, path)) = (request.pin_with_digests(), split(&request.name));
        let mut base = Vec::new();
        for entry in self.entries().into_iter().rev().filter(|it| split(&it.name) == (host, path)) {
            if base.is_empty() && self.find_image(&entry.id).await?.is_some() {
                base = entry.digests.into_iter().rev().take(MAX_DIGESTS).collect();
            }
        }
        let asked = images::Request {
            ticket: request.ticket.clone(),
            name: request.name.clone(),
            is_next: request.is_prepull(),
            platform: self.board.platform.unwrap_or_default().into(),
            digests: pin.map(|pin| pin.digests.clone()).unwrap_or_default(),
            base,
        };
        let offer = downloads.offer(&asked).await?;
        let id = hex::encode(drupe_wire::sha256(&offer.config));
        // An image that is asked for by its digest must not take the tag from another.
        let is_by_digest = pin.is_some() || request.name.contains('@');
        let tag = if is_by_digest { &id[..12] } else { tag(&request.name) };
        let library = if host == "docker.io" && !path.contains('/') { "library/" } else { "" };
        let name = format!("{host}/{library}{path}:{tag}");

        let turn = Arc::new(self.load_lock.clone().lock_owned().await);
        let is_new = self.find_image(&format!("sha256:{id}")).await?.is_none();
        let (dir, mut present) =
            (self.state_dir.join(DOWNLOADS), self.present_layers(&offer, &id).await?);
        fs::create_dir_all(&dir)?;
        let mut transfer = Transfer {
            runtime: self,
            downloads,
            offer: &offer,
            dir,
            files: Vec::new(),
            is_cut: false,
        };
        let mut has_deltas = true;
        let image = loop {
            let parts = transfer
                .parts(present, has_deltas)
                .await
                .inspect_err(|_| *is_final |= transfer.is_cut)?;
            let is_whole = parts.iter().all(|it| matches!(it, Part::Whole(_)));
            let (socket, config, own_name, turn) =
                (self.api.socket.clone(), offer.config.clone(), name.clone(), turn.clone());
            let loaded =
                spawn_blocking(move || (load::load(&socket, &own_name, &config, parts), turn).0)
                    .await?;
            match loaded {
                Ok(()) => break self.inspect_image(&name).await?,
                Err(error) if is_whole => return Err(error),
                Err(error) => {
                    warn!(error = %format_args!("{error:#}"), "cannot load the image; trying again with every layer whole")
                }
            }
            (present, has_deltas) = (0, false);
        };
        self.record_pull(&image.id, request, &offer.digests, is_new, offer.is_public).await;
        transfer.finish();
        Ok(())
    }

    /// Returns how many of the image's first layers some image on the board starts with.
    async fn present_layers(&self, offer: &Offer, id: &str) -> anyhow::Result<usize> {
        let mut most = 0;
        for id in self.entries().into_iter().map(|it| it.id).chain([format!("sha256:{id}")]) {
            let own = self.find_image(&id).await?.unwrap_or_default().root_fs.layers;
            most = most.max(
                own.iter()
                    .zip(&offer.layers)
                    .take_while(|(own, it)| own.ends_with(&it.sha256))
                    .count(),
            );
        }
        Ok(most)
    }

    pub async fn expire_downloads(self: Arc<Self>) {
        loop {
            for entry in self.state_dir.join(DOWNLOADS).read_dir().into_iter().flatten().flatten() {
                if entry
                    .metadata()
                    .and_then(|it| it.modified())
                    .is_ok_and(|it| it.elapsed().is_ok_and(|age| age > KEEP))
                {
                    _ = fs::remove_file(entry.path());
                }
            }
            tokio::time::sleep(KEEP / 24).await;
        }
    }
}

impl Transfer<'_> {
    async fn parts(&mut self, present: usize, has_deltas: bool) -> anyhow::Result<Vec<Part>> {
        let mut parts = Vec::from_iter(self.offer.layers[..present].iter().map(|_| Part::Present));
        for layer in &self.offer.layers[present..] {
            if let Some(delta) = layer.delta.as_ref().filter(|_| has_deltas) {
                match self.patch(layer, delta).await {
                    Ok(part) => {
                        info!(
                            bytes = delta.bytes,
                            whole = layer.whole.bytes,
                            "rebuilt a layer from its delta"
                        );
                        parts.push(part);
                        continue;
                    }
                    Err(error) if self.is_cut => return Err(error),
                    Err(error) => {
                        warn!(error = %format_args!("{error:#}"), "cannot use a delta; downloading the whole layer")
                    }
                }
            }
            parts.push(Part::Whole(File::open(self.download(&layer.whole).await?)?));
        }
        Ok(parts)
    }

    async fn download(&mut self, file: &images::File) -> anyhow::Result<PathBuf> {
        ensure!(is_sha256(&file.sha256), "the offer has an invalid checksum");
        let path = self.dir.join(&file.sha256);
        let fetched = self.downloads.fetch(file, &path, PULL_STALL, &|_| {}).await;
        self.is_cut = fetched.as_ref().is_err_and(|error| !Refusal::is_gone(error));
        self.files.push((path.clone(), fetched?));
        Ok(path)
    }

    /// Reads the old files out of a container that never starts, and checks the delta's result.
    async fn patch(&mut self, layer: &Layer, delta: &images::File) -> anyhow::Result<Part> {
        let (delta, runtime) = (self.download(delta).await?, self.runtime);
        let name = format!("drupe-base_{}", runtime.node);
        let host_config = HelperHostConfig { mounts: Vec::new(), network_mode: "none" };
        let body = CreateHelper {
            entrypoint: &["none"],
            host_config,
            image: &self.offer.base,
            stop_signal: "SIGKILL",
        };
        runtime.remove(&name).await?;
        let created =
            runtime.api.post(&query("/containers/create", &[("name", &name)]), &body).await;
        created.context("the old image has gone")?;
        let (socket, container, layer) = (runtime.api.socket.clone(), name.clone(), layer.clone());
        let part =
            spawn_blocking(move || load::prepare_delta(&socket, &container, delta, &layer)).await;
        runtime.remove(&name).await?;
        part?
    }

    /// Of the boards on a LAN, only the one that has downloaded a file keeps it for the others.
    fn finish(self) {
        let has_room =
            File::open(&self.dir).is_ok_and(|dir| require_space(&dir, SHARING_SPARE_BYTES).is_ok());
        for (path, _) in
            self.files.iter().filter(|(_, is_from_master)| !(has_room && *is_from_master))
        {
            _ = fs::remove_file(path);
        }
    }
}
