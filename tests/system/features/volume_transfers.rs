//! Saving, restoring and moving volumes.
