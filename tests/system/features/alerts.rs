//! Alerts, and the exit code of `drupe status`.
