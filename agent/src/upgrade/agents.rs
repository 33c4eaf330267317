//! Verifies and installs a new agent, and reports the result of its trial.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use drupe_config::settings::Source;
use drupe_wire::upgrade::{Order, Part, Phase, statement};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tracing::{info, warn};

use super::context::Upgrader;
use super::files::release_path;
use super::launcher;
use super::record::{Agents, Installed};

/// Checks the order's signature. The file `certificates` has one certificate, or several while the
/// release key is being replaced.
pub fn verify(certificates: &Path, order: &Order) -> anyhow::Result<()> {
    let shown = certificates.display();
    let source = Source::read(certificates).map_err(anyhow::Error::msg)?;
    let source = source.with_context(|| {
        format!("the board trusts no release key; put release.pem on it as {shown}")
    })?;
    let signature = hex::decode(&order.signature).unwrap_or_default();
    let statement = statement(&order.version, &order.sha256);
    let has_signed = |der: CertificateDer| {
        let algorithm = webpki::ring::ECDSA_P256_SHA256;
        webpki::EndEntityCert::try_from(&der)
            .and_then(|it| it.verify_signature(algorithm, statement.as_bytes(), &signature))
            .is_ok()
    };
    ensure!(
        CertificateDer::pem_slice_iter(source.text.as_bytes()).flatten().any(has_signed),
        "its signature is not that of the release key in {shown}"
    );
    Ok(())
}

pub fn install(upgrader: &Upgrader, order: &Order) -> anyhow::Result<()> {
    let path = release_path(&upgrader.state, &order.sha256);
    let file = fs::File::open(&path)?;
    (file.set_permissions(PermissionsExt::from_mode(0o700)).and_then(|()| file.sync_all()))
        .map_err(|error| anyhow!("cannot write {}: {error}", path.display()))?;

    let (mut agents, launch) = (Agents::read(&upgrader.state), launcher::Launch::of_this_agent());
    agents.installed.retain(|agent| Some(&agent.sha256) == launch.as_ref().map(|it| &it.sha256));
    agents.installed.push(Installed {
        sha256: order.sha256.clone(),
        version: order.version.clone(),
        base: launch.map_or(crate::version().into(), |launch| launch.base),
        order: order.id.clone(),
        trial_seconds: order.trial_seconds.max(1),
        strikes: 0,
    });
    Agents { failure: None, ..agents }.write(&upgrader.state)
}

/// Reports the result of the last agent upgrade. If this agent is on trial, it first waits until
/// the board is healthy. The launcher enforces the trial's deadline.
pub async fn finish_previous_order(upgrader: &Upgrader) {
    let mut agents = Agents::read(&upgrader.state);
    if let Some((order, cause)) = &agents.failure {
        return upgrader.report(Part::Agent, order, Phase::Failed, cause);
    }
    let Some(latest) = agents.installed.last_mut() else { return };
    let is_this = launcher::Launch::of_this_agent().is_some_and(|it| it.sha256 == latest.sha256);
    let order = latest.order.clone();
    if latest.trial_seconds > 0 {
        if !is_this {
            let cause =
                format!("the agent {} was not started, or its trial was cut short", latest.version);
            return upgrader.report(Part::Agent, &order, Phase::Failed, &cause);
        }
        upgrader.report(Part::Agent, &order, Phase::Trial, "");
        upgrader.wait_until_healthy(&[], latest.trial_seconds).await;
        (latest.trial_seconds, latest.strikes) = (0, 0);
        if let Err(error) = agents.write(&upgrader.state) {
            return warn!(error = %format_args!("{error:#}"), "cannot record that this agent passed its trial");
        }
        info!(version = crate::version(), "the new agent has passed its trial");
    }
    upgrader.report(Part::Agent, &order, Phase::Done, "");
}
