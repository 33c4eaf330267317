//! Getting images onto the board.

use std::time::Duration;

use bytes::Bytes;
use drupe_wire::assignment::{Container, Login, PAUSE_IMAGE};
use hyper::body::Incoming;
use hyper::{Method, StatusCode};
use serde_json::Value;
use tracing::warn;

use super::api::{self, Error, Lines, PATIENCE, query, request};
use super::{Engine, gone_is_good, pause, text};

/// A pull may take hours, as long as it never stands still for this long.
const PULL_STALL: Duration = Duration::from_secs(300);

fn registry(image: &str) -> &str {
    let host = image.split_once('/').map(|(host, _)| host);
    host.filter(|host| host.contains(['.', ':']) || *host == "localhost").unwrap_or("docker.io")
}

pub(super) fn require_non_root(container: &Container, image: &Value) -> Result<(), Error> {
    let user = Some(&*container.security.user).filter(|user| !user.is_empty());
    let user = user.unwrap_or(text(&image["Config"]["User"])).split(':').next().unwrap_or_default();
    // A name could stand for 0 too.
    if user.parse::<u32>().is_ok_and(|id| id > 0) {
        return Ok(());
    }
    Err(Error::Unfit(format!(
        "it has runAsNonRoot, and its user {user:?} is no number above 0; set runAsUser"
    )))
}

impl Engine {
    pub(super) async fn inspect_image(&self, image: &str) -> Result<Value, Error> {
        let escaped: Vec<String> = image
            .split('/')
            .map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect())
            .collect();
        self.api.get(&format!("/images/{}/json", escaped.join("/"))).await
    }

    /// Null if the board does not have it.
    pub(super) async fn find_image(&self, image: &str) -> Result<Value, Error> {
        match self.inspect_image(image).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(Value::Null),
            result => result,
        }
    }

    pub async fn has_image(&self, image: &str) -> Result<bool, Error> {
        Ok(!self.find_image(image).await?.is_null())
    }

    pub async fn pull(&self, image: &str, logins: &[Login]) -> Result<(), Error> {
        if image == PAUSE_IMAGE {
            return self.import(image, pause::archive(self.board.platform)).await;
        }
        let (name, before) = (image, self.find_image(image).await?["Id"].take());
        // With no tag, Docker would pull every tag there is.
        let tagged = image.rsplit('/').next().is_some_and(|name| name.contains(':'));
        let image = if tagged { image.into() } else { format!("{image}:latest") };
        let mut parameters = vec![("fromImage", &*image)];
        parameters.extend(self.board.platform.map(|platform| ("platform", platform)));
        let mut request = request(Method::POST, &query("/images/create", &parameters));
        if let Some(login) = logins.iter().find(|login| login.registry == registry(&image)) {
            request = request.header("X-Registry-Auth", &login.auth);
        }
        follow(self.api.open(request, Bytes::new(), PULL_STALL).await?).await?;
        let after = self.find_image(name).await?["Id"].take();
        if after != before {
            // First, since the caller may give up during the flush.
            self.note_pull(text(&after), name);
            // Podman records an image as whole while its files are only in memory, on a disk of its choice.
            _ = crate::program::output("sync", &[], PATIENCE).await;
        }
        Ok(())
    }

    /// Makes an image of a tar file's entries, which needs no registry.
    pub async fn import(&self, name: &str, mut entries: Vec<u8>) -> Result<(), Error> {
        entries.extend([0; 1024]);
        let path = query("/images/create", &[("fromSrc", "-"), ("repo", name)]);
        follow(self.api.open(request(Method::POST, &path), entries.into(), PATIENCE).await?).await
    }

    /// The container goes with its image, which is then pulled again. Says whether they went.
    pub(super) async fn discard_image_of(&self, container: &Value) -> bool {
        warn!("removing the image {}, which a power cut has damaged", container["Image"]);
        self.remove_image(&format!("{}?force=true", text(&container["ImageID"]))).await.is_ok()
    }

    pub async fn remove_image(&self, name: &str) -> Result<(), Error> {
        gone_is_good(
            self.api.call(Method::DELETE, &format!("/images/{name}"), None, PATIENCE).await,
        )
    }
}

/// Reads the progress of a pull or an import to its end.
async fn follow(body: Incoming) -> Result<(), Error> {
    let mut progress = Lines::new(body);
    // A failure comes as a line of a response that began with 200.
    while let Some(line) = api::within(PULL_STALL, progress.next()).await? {
        if let Some(message) = line["error"].as_str() {
            return Err(Error::refused(StatusCode::INTERNAL_SERVER_ERROR, message));
        }
    }
    Ok(())
}
