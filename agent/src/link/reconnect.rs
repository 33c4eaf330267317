//! Connects to the master, and connects again whenever the connection ends.

use std::time::{Duration, Instant};

use tracing::{Instrument, info_span};

use super::connection::Ended;
use super::context::Link;
use super::enrol::{LONGEST_WAIT, unreachable};
use super::{connection, enrol};
use crate::backoff::{Backoff, Complaints, jitter};
use crate::net::tls;

/// A board that the master has turned away asks this rarely, to spare a metered link.
const REFUSED_WAIT: Duration = Duration::from_secs(1800);
/// A connection that ends sooner counts as a failed attempt.
const STABLE: Duration = Duration::from_secs(10);

impl Link {
    /// No fault of the link ends this, because the pods must be looked after meanwhile.
    pub async fn run(mut self) -> anyhow::Result<()> {
        let mut backoff = Backoff::up_to(LONGEST_WAIT);
        let (mut failures, mut of_enrolment) = (0_u32, Complaints::default());
        loop {
            let ended = self.dial().await;
            let may_have_twin = match ended {
                Ended::Displaced => true,
                // Mosquitto 2.0 does not say that another connection has taken this one's place.
                Ended::Lost { was_closed, .. } => was_closed && self.has_broker(),
                _ => false,
            };
            let (complaint, refused) = match ended {
                Ended::Lost { cause, since, .. } => {
                    self.token = None;
                    failures = 0;
                    let keep_alive = Duration::from_secs(self.keep_alive.into());
                    self.flapping.lost(&cause, keep_alive, Instant::now());
                    if Instant::now() >= since + STABLE {
                        backoff.reset();
                    }
                    (format!("lost the master: {cause}"), false)
                }
                Ended::Adjusted => continue,
                Ended::Displaced => {
                    ("another connection has taken this board's place".into(), false)
                }
                Ended::Unreachable(cause) => (cause, false),
                Ended::Refused(cause) => (cause, true),
            };
            // Enrolling again renews a certificate, and tells where the broker has moved to.
            failures = failures.wrapping_add(1);
            if refused || failures.is_multiple_of(4) {
                match enrol::refresh(&self.state, &self.membership, self.token.as_ref(), false)
                    .await
                {
                    Ok(membership) => self.membership = membership,
                    Err(enrol::Error::Refused(cause)) => {
                        tracing::warn!("{cause}");
                        tokio::time::sleep(jitter(REFUSED_WAIT)).await;
                    }
                    Err(other) => of_enrolment.log(format!("cannot enrol again: {other}")),
                }
            }
            backoff.wait(complaint).await;
            // After the wait, by when the master has heard from a twin.
            if may_have_twin {
                self.wait_for_twin().await;
            }
        }
    }

    /// Dialling again would throw the other board out, and it this one, for ever.
    async fn wait_for_twin(&self) {
        let mut backoff = Backoff::up_to(REFUSED_WAIT);
        while let Err(enrol::Error::Wait(cause)) =
            enrol::refresh(&self.state, &self.membership, None, true).await
        {
            backoff.wait(cause).await;
        }
    }

    /// Tries each broker in turn, and stays with the first that lets the board in.
    async fn dial(&mut self) -> Ended {
        let tls = match tls::member(&self.state, self.has_broker()) {
            Ok(tls) => tls,
            Err(error) => return Ended::Refused(format!("{error:#}")),
        };
        let mut causes = Vec::new();
        for broker in self.membership.brokers.clone() {
            let ended = connection::run(self, &broker, tls.clone())
                .instrument(info_span!("connection", %broker))
                .await;
            // A master that has failed may hang rather than refuse, so the others come first next time.
            if matches!(ended, Ended::Lost { .. }) {
                self.membership.brokers.sort_by_key(|each| *each == broker);
            }
            match ended {
                Ended::Unreachable(cause) => causes.push(format!("{broker}: {cause}")),
                ended => return ended,
            }
        }
        Ended::Unreachable(unreachable(&causes))
    }
}
