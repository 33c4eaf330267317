//! Checks that the master's two ports can be reached, and compares the clocks. It does not use up a
//! token.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use drupe_wire::address::Endpoint;
use tokio::net::TcpStream;

use super::report::{Outcome, Report};
use crate::config::Config;
use crate::host::clock;
use crate::host::clock::EARLIEST;
use crate::link::enrol;
use crate::net::tls::Trust;
use crate::state::{Membership, State};

const TIMEOUT: Duration = Duration::from_secs(10);
const TOLERANCE_SECONDS: u64 = 300;

/// Checks the master's ports. Returns the master's time, if the master answered.
pub async fn check(
    config: &Config,
    member: Option<(&State, Membership)>,
    report: &mut Report,
) -> Option<i64> {
    let answer = async {
        let (masters, trust) = match (member, &config.token) {
            (Some((state, membership)), _) => (membership.masters, Trust::saved(state)?),
            (None, Some(token)) => (token.masters.clone(), Trust::Fingerprint(token.fingerprint)),
            (None, None) => return Ok(None),
        };
        anyhow::Ok(Some(enrol::probe(&masters, trust).await?))
    };
    match answer.await.transpose() {
        None => {
            report.add("master", Outcome::Skip, "pass --token to test the connection to the master")
        }
        Some(Err(error)) => report.require("master", Err(error)),
        Some(Ok(answer)) => {
            report.require("master", broker(&answer.brokers).await);
            return answer.time;
        }
    }
    None
}

async fn broker(brokers: &[Endpoint]) -> anyhow::Result<String> {
    let mut causes = Vec::new();
    for broker in brokers {
        match tokio::time::timeout(TIMEOUT, TcpStream::connect((&*broker.host, broker.port))).await
        {
            Ok(Ok(_)) => {
                return Ok(format!("it has the fleet's certificate, and MQTT is open at {broker}"));
            }
            Ok(Err(error)) => causes.push(format!("{broker}: {error}")),
            Err(_) => causes.push(format!("{broker}: no answer")),
        }
    }
    Err(anyhow!(
        "its HTTPS port answers, but not its MQTT port ({}); open that port in the firewall",
        causes.join("; ")
    ))
}

pub fn clock(master: Option<i64>) -> anyhow::Result<String> {
    compare_clocks(clock::now(), master)
}

fn compare_clocks(now: i64, master: Option<i64>) -> anyhow::Result<String> {
    const HINT: &str = "so pulls over HTTPS can fail; run `timedatectl set-ntp true`, and let NTP through the firewall";
    ensure!(now >= EARLIEST, "the clock is years behind, {HINT}");
    let Some(apart) = master.map(|master| master.abs_diff(now)) else {
        return Ok("it is set".into());
    };
    ensure!(apart <= TOLERANCE_SECONDS, "this clock and the master's are {apart} s apart, {HINT}");
    Ok(format!("it is within {TOLERANCE_SECONDS} s of the master's"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_fails_in_1970_or_far_from_the_masters() {
        let today = EARLIEST + 86_400;
        let cases =
            [(5, None), (today, Some(today + 301)), (today, Some(today - 300)), (today, None)];
        assert_eq!(
            cases.map(|(now, master)| compare_clocks(now, master).is_ok()),
            [false, false, true, true]
        );
    }
}
