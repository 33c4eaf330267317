//! On a follower, keeps a copy of each pushed image and of each upgrade's files. It also gives the
//! leader those that it lacks.

use std::fs::{self, File};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::body::Body;
use drupe_images::oci::Digest;
use drupe_model::api::registry::{FILES_PATH, FileList, SharedFile};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::io::ReaderStream;
use tracing::{debug, info, warn};

use super::LocalMaster;
use crate::files::Files;
use crate::kubeconfig::Access;

const RETRY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(60);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(3600);
/// A release that is not in the list stays this long, in case the list is of a restored master.
const UNLISTED_RELEASE_TTL: Duration = Duration::from_secs(86_400);

pub async fn run(local: Arc<LocalMaster>) {
    // Until the first list has come, nothing is known to be unneeded.
    let listed = Arc::new(Mutex::new(None::<Vec<Digest>>));
    let shared = listed.clone();
    let files = local.files(Box::new(move || {
        shared
            .lock()
            .expect("the lock is not poisoned")
            .clone()
            .context("the leader has sent no list")
    }));
    let (mut generation, mut last_error) = (0, String::new());
    loop {
        let Ok((access, list)) = ask(&local, generation)
            .await
            .inspect_err(|error| debug!(%error, "cannot list the leader's files"))
        else {
            tokio::time::sleep(RETRY).await;
            continue;
        };
        *listed.lock().expect("the lock is not poisoned") =
            Some(list.files.iter().filter_map(|it| Digest::from_hex(&it.sha256)).collect());
        match copy_all(&access, &list, &files).await {
            Ok(()) => (generation, last_error) = (list.generation, String::new()),
            Err(error) => {
                let error = format!("{error:#}");
                if std::mem::replace(&mut last_error, error.clone()) != error {
                    warn!(error, "cannot copy the leader's files; retrying");
                }
                tokio::time::sleep(RETRY * 5).await;
            }
        }
    }
}

/// The follower's own administrator's access leads through its own port to the leader.
async fn ask(local: &LocalMaster, generation: u64) -> anyhow::Result<(Access, FileList)> {
    let access = Access::read(&[local.kubeconfig()])?;
    let list = async {
        anyhow::Ok(
            call(&access, Method::GET, &format!("?{generation}"), Body::empty())
                .await?
                .collect()
                .await?,
        )
    };
    let list = serde_json::from_slice(&timeout(TIMEOUT, list).await??.to_bytes())?;
    Ok((access, list))
}

async fn copy_all(access: &Access, list: &FileList, files: &Files) -> anyhow::Result<()> {
    // One file that does not fit must not keep the others from being copied.
    let mut outcome = Ok(());
    for file in &list.files {
        outcome = outcome.and(copy(access, file, files).await);
    }
    for entry in files.releases.read_dir().into_iter().flatten().flatten() {
        let is_old =
            entry.metadata()?.modified()?.elapsed().unwrap_or_default() > UNLISTED_RELEASE_TTL;
        if is_old && list.files.iter().all(|it| entry.file_name() != *it.sha256) {
            fs::remove_file(entry.path())?;
        }
    }
    let store = files.images.clone();
    outcome.and(spawn_blocking(move || store.clean()).await?)
}

async fn copy(
    access: &Access,
    SharedFile { sha256, is_release, bytes }: &SharedFile,
    files: &Files,
) -> anyhow::Result<()> {
    let (digest, is_release) =
        (Digest::from_hex(sha256).context("the list has a wrong name")?, *is_release);
    let path = format!("/{sha256}{}", if is_release { "?release" } else { "" });
    match (File::open(files.path(&digest, is_release)), *bytes) {
        (Ok(file), None) => {
            let body = Body::from_stream(ReaderStream::new(tokio::fs::File::from_std(file)));
            timeout(UPLOAD_TIMEOUT, call(access, Method::PUT, &path, body)).await?.map(drop)?;
            info!(%digest, "gave the leader a file that it lacked");
        }
        (Err(_), Some(bytes)) => {
            let (store, files) = (files.images.clone(), files.clone());
            let file = spawn_blocking(move || {
                store.make_room(bytes).and_then(|()| Ok(store.temporary()?))
            })
            .await??;
            let mut body =
                timeout(TIMEOUT, call(access, Method::GET, &path, Body::empty())).await??;
            let mut writer = tokio::fs::File::from_std(file.reopen()?);
            while let Some(frame) = timeout(TIMEOUT, body.frame()).await? {
                writer.write_all(&frame?.into_data().unwrap_or_default()).await?;
            }
            writer.flush().await?;
            spawn_blocking(move || files.insert(file, &digest, is_release)).await??;
        }
        _ => {}
    }
    Ok(())
}

async fn call(access: &Access, method: Method, rest: &str, body: Body) -> anyhow::Result<Incoming> {
    let roots = drupe_wire::tls::roots(&access.authorities).context("the CA is unreadable")?;
    let tls =
        Arc::new(drupe_wire::tls::client().with_root_certificates(roots).with_no_client_auth());
    let tcp = tokio::net::TcpStream::connect((&*access.server.host, access.server.port)).await?;
    let stream =
        TlsConnector::from(tls).connect(access.server_name.clone().try_into()?, tcp).await?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::builder().method(method).uri(format!("{FILES_PATH}{rest}"));
    let request = request
        .header(HOST, access.server.to_string())
        .header(AUTHORIZATION, format!("Bearer {}", access.token));
    let response = sender.send_request(request.body(body)?).await?;
    ensure!(response.status().is_success(), "the leader answered {}", response.status());
    Ok(response.into_body())
}
