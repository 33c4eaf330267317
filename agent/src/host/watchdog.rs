//! Tells systemd that the program is not stuck.

use sd_notify::NotifyState;

/// Everything runs on one thread, so this stops if anything blocks it.
pub async fn feed() {
    while let Some(patience) = sd_notify::watchdog_enabled() {
        _ = sd_notify::notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(patience / 3).await;
    }
    std::future::pending().await
}
