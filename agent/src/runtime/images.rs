//! Getting images onto the board.

use std::time::Duration;

use bytes::Bytes;
use drupe_wire::assignment::{Container, Login, PAUSE_IMAGE};
use hyper::body::Incoming;
use hyper::{Method, StatusCode};
use tracing::warn;

use super::api::{self, Error, Lines, PATIENCE, query, request};
use super::choice::{ImageRequest, digests};
use super::ledger::remember;
use super::responses::{ContainerSummary, Image, Info, PullProgress};
use super::{Engine, logins, pause};

/// A pull may take hours, as long as it never stands still for this long.
const PULL_STALL: Duration = Duration::from_secs(300);

/// Podman says nothing while it unpacks, so it counts as progress if its disk fills by this much.
const UNPACKED_BYTES: u64 = 1024 * 1024;

/// The name or number of the user that the container runs as, with no group.
pub(super) fn user<'a>(container: &'a Container, image: &'a Image) -> &'a str {
    let user = Some(&*container.security.user).filter(|user| !user.is_empty());
    user.unwrap_or(&image.config.user).split(':').next().unwrap_or_default()
}

pub(super) fn require_non_root(container: &Container, image: &Image) -> Result<(), Error> {
    let user = user(container, image);
    // A name could stand for 0 too.
    if user.parse::<u32>().is_ok_and(|id| id > 0) {
        return Ok(());
    }
    Err(Error::Unfit(format!(
        "it has runAsNonRoot, and its user {user:?} is no number above 0; set runAsUser"
    )))
}

impl Engine {
    pub(super) async fn inspect_image(&self, image: &str) -> Result<Image, Error> {
        let escaped: Vec<String> = image
            .split('/')
            .map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect())
            .collect();
        self.api.get(&format!("/images/{}/json", escaped.join("/"))).await
    }

    /// `None` if the board does not have it.
    pub(super) async fn find_image(&self, image: &str) -> Result<Option<Image>, Error> {
        match self.inspect_image(image).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            result => result.map(Some),
        }
    }

    pub(super) async fn require_pause_image(&self) -> Result<(), Error> {
        if self.find_image(PAUSE_IMAGE).await?.is_none() {
            self.import(PAUSE_IMAGE, pause::archive(self.board.platform)).await?;
        }
        Ok(())
    }

    pub async fn pull(&self, name: &str, logins: &[Login]) -> Result<(), Error> {
        let request =
            ImageRequest { name: name.into(), logins: logins.into(), ..ImageRequest::default() };
        self.pull_reference(name, &request).await
    }

    /// `reference` is the request's name, or its repository with a digest.
    pub(super) async fn pull_reference(
        &self,
        reference: &str,
        request: &ImageRequest,
    ) -> Result<(), Error> {
        let before = self.find_image(reference).await?.map(|image| image.id);
        let logins = logins::matching(&request.logins, reference);
        let mut outcome = self.download(reference, logins.first().copied()).await;
        for login in logins.iter().skip(1) {
            if matches!(outcome, Err(Error::Refused { .. })) {
                outcome = self.download(reference, Some(login)).await;
            }
        }
        outcome?;

        let image = self.inspect_image(reference).await?;
        let is_new = Some(&image.id) != before.as_ref();
        // This comes first, since the caller may give up during the flush.
        self.edit_entry(&image.id, &request.name, |entry| {
            entry.is_ours |= is_new;
            let pulled = reference.split_once('@').map(|(_, digest)| digest.to_owned());
            for digest in digests(&image, reference).into_iter().chain(pulled) {
                remember(&mut entry.digests, &digest);
            }
            if logins.is_empty() {
                entry.is_public = true;
            } else {
                remember(&mut entry.namespaces, &request.namespace_uid);
            }
        });
        self.note_use(&image.id);
        self.sweep_is_due.notify_one();
        if is_new {
            // Podman records an image as whole while its files are only in memory, on a disk of its choice.
            _ = crate::program::output("sync", &[], PATIENCE).await;
        }
        Ok(())
    }

    async fn download(&self, image: &str, login: Option<&Login>) -> Result<(), Error> {
        // With no tag, Docker would pull every tag there is.
        let tagged = image.rsplit('/').next().is_some_and(|name| name.contains(':'));
        let image = if tagged { image.into() } else { format!("{image}:latest") };
        let mut parameters = vec![("fromImage", &*image)];
        parameters.extend(self.board.platform.map(|platform| ("platform", platform)));
        let mut request = request(Method::POST, &query("/images/create", &parameters));
        if let Some(login) = login {
            request = request.header("X-Registry-Auth", &login.auth);
        }
        let info: Info = self.api.get("/info").await.unwrap_or_default();
        let free_bytes = || {
            let disk = rustix::fs::statvfs(&info.docker_root_dir);
            disk.map_or(0, |disk| disk.f_bfree.saturating_mul(disk.f_frsize))
        };
        let body = self.api.open(request, Bytes::new(), PULL_STALL).await?;
        follow(body, PULL_STALL, free_bytes).await
    }

    /// Makes an image of a tar file's entries, which needs no registry.
    pub async fn import(&self, name: &str, mut entries: Vec<u8>) -> Result<(), Error> {
        entries.extend([0; 1024]);
        let path = query("/images/create", &[("fromSrc", "-"), ("repo", name)]);
        let body = self.api.open(request(Method::POST, &path), entries.into(), PATIENCE).await?;
        follow(body, PULL_STALL, || 0).await
    }

    /// The container goes with its image, which is then pulled again. Says whether they went.
    pub(super) async fn discard_image_of(&self, container: &ContainerSummary) -> bool {
        warn!(image = container.image, "removing an image that a power cut has damaged");
        self.remove_image(&format!("{}?force=true", container.image_id)).await.is_ok()
    }

    pub async fn remove_image(&self, name: &str) -> Result<(), Error> {
        self.api.delete(&format!("/images/{name}")).await
    }
}

/// Reads the progress of a pull or an import to its end.
async fn follow(
    body: Incoming,
    stall: Duration,
    mut free_bytes: impl FnMut() -> u64,
) -> Result<(), Error> {
    let (mut progress, mut free) = (Lines::new(body), free_bytes());
    loop {
        match api::within(stall, progress.next()).await {
            Ok(None) => return Ok(()),
            // A failure comes as a line of a response that began with 200.
            Ok(Some(PullProgress { error, error_detail })) => {
                if let Some(message) = error_detail.message.or(error) {
                    return Err(Error::refused(StatusCode::INTERNAL_SERVER_ERROR, &message));
                }
            }
            Err(stalled @ Error::Stalled(_)) => {
                if std::mem::replace(&mut free, free_bytes()).saturating_sub(free) < UNPACKED_BYTES
                {
                    return Err(stalled);
                }
            }
            Err(error) => return Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::UnixStream;

    use super::*;

    const STALL: Duration = Duration::from_millis(20);

    /// A pull's response, and the runtime's end of it.
    async fn pull_that_says(lines: &str) -> (Incoming, UnixStream) {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let response =
            crate::http::send(ours, request(Method::POST, "/").body(Bytes::new()).unwrap());
        let (response, ()) = tokio::join!(response, async {
            theirs.readable().await.unwrap();
            theirs.try_read(&mut [0; 1024]).unwrap();
            theirs.write_all(format!("HTTP/1.1 200 OK\r\n\r\n{lines}").as_bytes()).await.unwrap();
        });
        (response.unwrap().into_body(), theirs)
    }

    #[tokio::test]
    async fn a_failure_is_read_in_either_field() {
        for line in [r#"{"error":"denied"}"#, r#"{"errorDetail":{"message":"denied"}}"#] {
            let (body, _) = pull_that_says(&format!("{{}}\n{line}\n")).await;
            assert_eq!(follow(body, PATIENCE, || 0).await.unwrap_err().to_string(), "denied");
        }
    }

    #[tokio::test]
    async fn a_silent_pull_goes_on_while_the_disk_fills_and_no_longer() {
        let (body, _runtime) = pull_that_says("{}\n").await;
        assert!(matches!(follow(body, STALL, || 1 << 30).await, Err(Error::Stalled(_))));

        let (body, runtime) = pull_that_says("{}\n").await;
        let (mut runtime, mut free) = (Some(runtime), 1 << 30);
        let unpacking = || {
            free -= 2 * UNPACKED_BYTES;
            runtime.take_if(|_| free < (1 << 30) - 10 * UNPACKED_BYTES);
            free
        };
        follow(body, STALL, unpacking).await.unwrap();
    }
}
