//! Follows the progress of a pull, and notices when it stalls.

use std::time::Duration;

use hyper::StatusCode;
use hyper::body::Incoming;

use crate::runtime::api::{Error, Lines, PullProgress, with_timeout};

/// A pull fails if it makes no progress for this long. There is no limit on its total time.
pub(super) const PULL_STALL: Duration = Duration::from_secs(300);
/// Podman prints nothing while it unpacks. So it also counts as progress if this much more of the
/// disk is used.
const UNPACKED_BYTES: u64 = 1024 * 1024;

/// Reads the progress of a pull or an import to its end.
pub(super) async fn follow(
    body: Incoming,
    stall: Duration,
    mut free_bytes: impl FnMut() -> u64,
) -> Result<(), Error> {
    let (mut progress, mut free) = (Lines::new(body), free_bytes());
    loop {
        match with_timeout(stall, progress.next()).await {
            Ok(None) => return Ok(()),
            // The runtime reports a failure as a line in a response that began with status 200.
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
    use crate::runtime::api::{TIMEOUT, new_request};

    const STALL: Duration = Duration::from_millis(20);

    /// Returns the response to a pull, and the runtime's end of the connection.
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
            assert_eq!(follow(body, TIMEOUT, || 0).await.unwrap_err().to_string(), "denied");
        }
    }

    #[tokio::test]
    async fn a_silent_pull_times_out_unless_the_disk_is_filling() {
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
