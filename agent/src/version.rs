//! The agent's version, and the stamp in its file.

/// `drupe release sign` reads the architecture and the version from this text in the agent's file,
/// because it may be unable to run the file.
static STAMP: &str =
    concat!("\0drupelet-build ", env!("DRUPELET_ARCH"), " ", env!("CARGO_PKG_VERSION"), "\0");

/// Returns the agent's version. It is read from the stamp at run time, so that the two cannot
/// differ and the linker keeps the stamp.
pub fn version() -> &'static str {
    std::hint::black_box(STAMP).split([' ', '\0']).nth(3).unwrap_or_default()
}
