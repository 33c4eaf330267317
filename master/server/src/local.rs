//! The commands that need the master's own code, but no running master.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
pub use drupe_core::explain::plan::{Planner, run as make_ready};
use drupe_core::store::Store;
use drupe_core::{admission, enrol};
use drupe_model::api::backup::Contents;
use drupe_model::{Node, Object, Time, Token};
use drupe_scheduler::NodeConstraints;
use drupe_storage::Backend;
use drupe_storage::etcd::Etcd;
pub use drupe_storage::etcd::Options as EtcdOptions;
use drupe_storage::etcd::election::Leader;
use drupe_storage::etcd::log::Log;
pub use drupe_storage::file::NAME as STORE_FILE;
use drupe_storage::file::StoreFile;
use drupe_storage::{file, format};
use drupe_wire::address::Endpoint;

use crate::kubeconfig::{ADMIN_FILE, Access};
use crate::pki::Authority;
pub use crate::pki::release_key;
use crate::{admin, data_dir};

pub const DEFAULT_API_PORT: u16 = 6443;

/// Returns a planner for a fleet that is described in files. It plans with an administrator's
/// permissions.
pub fn planner(objects: Vec<Object>) -> Planner {
    Planner::new(objects, drupe_core::authorization::Permissions::admin(), crate::engine::now())
}

/// Creates the data directory for a master that has not run yet. Returns the administrator's access
/// to it, and a first join token.
pub fn prepare(
    dir: &Path,
    masters: Vec<Endpoint>,
    ttl_seconds: Option<u32>,
) -> anyhow::Result<(Access, String)> {
    let ((storage, _), kubeconfig) = (file::load(dir)?, dir.join(ADMIN_FILE));
    let authority = Authority::load_or_create(&storage)?;
    let own = Endpoint { host: Ipv4Addr::LOCALHOST.to_string(), port: DEFAULT_API_PORT };
    let access = Access::admin(own, &authority.pem, admin::token(&storage, &kubeconfig)?);
    access.write(&kubeconfig)?;
    let server = masters.first().context("the master has no address")?.clone();

    let mut object = Token::default();
    object.spec.ttl_seconds = ttl_seconds;
    let token = enrol::issue_token(&mut object, &authority, masters);
    let mut store = Store::new(0, u64::from_le_bytes(drupe_wire::random()));
    let object = admission::create(&mut store, object.into(), Time::now())?;
    store.put(object);
    storage.commit(&store.take_journal())?;
    Ok((Access { server, ..access }, token.to_string()))
}

/// Creates a store from a backup. Returns the number of objects, and where they were restored.
pub async fn restore(
    file: &Path,
    data_dir: &Path,
    etcd: &EtcdOptions,
) -> anyhow::Result<(usize, String)> {
    let backup = format::Restored::open(file)
        .with_context(|| format!("cannot restore from {}", file.display()))?;
    if let Some(etcd) = etcd.load()? {
        return Ok((copy_to_etcd(etcd, Box::new(backup)).await?, "etcd".into()));
    }
    let store = data_dir::create(data_dir)?.join(file::NAME);
    ensure!(
        !store.exists(),
        "{} exists\n  move it away, or choose another --data-dir",
        store.display()
    );
    Ok((StoreFile::create(&store, &backup)?, data_dir.display().to_string()))
}

/// Moves a single master's store to etcd. Returns the number of objects, and the old file's new name.
pub async fn migrate(data_dir: &Path, etcd: &EtcdOptions) -> anyhow::Result<(usize, PathBuf)> {
    let etcd = etcd.load()?.context("name the target with --etcd and --cluster-key-file")?;
    let [path, moved] = [file::NAME, file::MOVED_NAME].map(|name| data_dir.join(name));
    ensure!(path.exists(), "there is no {}\n  name the master's --data-dir", path.display());
    // Keep the file open and so locked, so that no master can start on it during the move.
    let store = StoreFile::open(&path)?;
    let count = copy_to_etcd(etcd, store.read()?).await?;
    std::fs::rename(&path, &moved).with_context(|| format!("cannot rename {}", path.display()))?;
    Ok((count, moved))
}

async fn copy_to_etcd(mut etcd: Etcd, contents: Box<dyn Contents>) -> anyhow::Result<usize> {
    let leadership = etcd.campaign(&Leader::default()).await?;
    let leadership =
        leadership.context("a master is using that etcd\n  stop it, or use another etcd")?;
    let log = Log::new(leadership.clone());
    let filling = tokio::task::spawn_blocking(move || {
        ensure!(
            log.read()?.settings().is_empty(),
            "that etcd has a store already\n  to discard it, run `etcdctl del --prefix drupe/`"
        );
        log.fill(&*contents)
    });
    let outcome = tokio::select! {
        outcome = filling => outcome?,
        Err(cause) = leadership.keep_alive() => Err(cause),
    };
    leadership.resign().await;
    outcome
}

/// Whether the node has the labels that the workload's pods need.
pub fn selects(workload: &Object, node: &Node) -> bool {
    workload
        .template()
        .is_some_and(|(metadata, spec)| NodeConstraints::new(metadata, spec, false).selects(node))
}
