//! Update locks and windows.
