//! Tells systemd's watchdog that the agent is not stuck.

use sd_notify::NotifyState;

/// Notifies the watchdog regularly, and never returns. The agent runs on one thread, so the
/// notifications stop if anything blocks that thread.
pub async fn feed() {
    while let Some(timeout) = sd_notify::watchdog_enabled() {
        _ = sd_notify::notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(timeout / 3).await;
    }
    std::future::pending().await
}
