//! Checks that a real container starts. It needs no registry, because it runs the agent's own file
//! in an empty image.

use std::time::Duration;

use anyhow::{Context, ensure};
use drupe_wire::assignment::{Container, Mount, Pod};

use crate::runtime::{Phase, RunOptions, Runtime};

const IMAGE: &str = "localhost/drupelet-check:1";
const TIMEOUT: Duration = Duration::from_secs(60);

/// Runs and removes a test container, which has a network and limits as a pod's container would.
pub async fn start(runtime: &Runtime) -> anyhow::Result<String> {
    let result = run(runtime).await;
    for instance in runtime.instances(None).await? {
        runtime.remove(&instance.id).await?;
    }
    runtime.remove_image(IMAGE).await?;
    result.map(|()| "one started, with its own network and limits".into()).map_err(|cause| {
        anyhow::anyhow!("{cause:#}\n  see the runtime's log; after a kernel upgrade, reboot so that its modules load")
    })
}

async fn run(runtime: &Runtime) -> anyhow::Result<()> {
    let mount = |host_path: &str, path: &str| Mount {
        host_path: host_path.into(),
        path: path.into(),
        read_only: true,
        ..Mount::default()
    };
    let mut mounts = vec![mount(&std::env::current_exe()?.to_string_lossy(), "/drupelet")];
    // A dynamically linked agent needs its libraries.
    let libraries =
        ["/lib", "/lib64", "/usr/lib"].into_iter().filter(|dir| std::path::Path::new(dir).is_dir());
    mounts.extend(libraries.map(|dir| mount(dir, dir)));
    let container = Container {
        name: "check".into(),
        image: IMAGE.into(),
        command: vec!["/drupelet".into(), "--version".into()],
        mounts,
        cpu_limit_millis: 1000,
        memory_limit_bytes: 64 * 1024 * 1024,
        ..Container::default()
    };
    let uid = hex::encode(drupe_wire::random::<8>());
    let pod = Pod { uid, name: "check".into(), hostname: "check".into(), ..Pod::default() };

    runtime.import(IMAGE, Vec::new()).await.context("cannot store an image")?;
    runtime
        .create(&pod, &container, &RunOptions::default(), None)
        .await
        .context("cannot create a container")?;
    let find = async || {
        runtime.instances(Some(&pod.uid)).await?.pop().context("the container has disappeared")
    };
    runtime.start(&find().await?.id).await.context("cannot start a container")?;
    let ended = async {
        loop {
            if let Phase::Exited(exit) = find().await?.phase {
                ensure!(exit.code == 0, "the container ended with code {}", exit.code);
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, ended).await.context("the container did not exit in time")?
}
