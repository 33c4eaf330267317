//! Follows the progress of a pull, and notices when it stalls.

use std::time::Duration;

use hyper::StatusCode;
use hyper::body::Incoming;

use crate::runtime::api::{Error, Lines, PullProgress, within};

/// A pull may take hours, as long as it never stands still for this long.
pub(super) const PULL_STALL: Duration = Duration::from_secs(300);
/// Podman says nothing while it unpacks, so it counts as progress if its disk fills by this much.
const UNPACKED_BYTES: u64 = 1024 * 1024;

/// Reads the progress of a pull or an import to its end.
pub(super) async fn follow(
    body: Incoming,
    stall: Duration,
    mut free_bytes: impl FnMut() -> u64,
) -> Result<(), Error> {
    let (mut progress, mut free) = (Lines::new(body), free_bytes());
    loop {
        match within(stall, progress.next()).await {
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
    use bytes::Bytes;
    use hyper::Method;
    use tokio::io::AsyncWriteExt;
    use tokio::net::UnixStream;

    use super::*;
    use crate::runtime::api::{PATIENCE, new_request};

    const STALL: Duration = Duration::from_millis(20);

    /// A pull's response, and the runtime's end of it.
    async fn pull_that_says(lines: &str) -> (Incoming, UnixStream) {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let response = crate::net::http::send(
            ours,
            new_request(Method::POST, "/").body(Bytes::new()).unwrap(),
        );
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
