//! The agent's version, and the stamp in its file.

/// `drupe release sign` finds this in the program's file, which it may be unable to run.
static STAMP: &str =
    concat!("\0drupelet-build ", env!("DRUPELET_ARCH"), " ", env!("CARGO_PKG_VERSION"), "\0");

/// It is read from the stamp at run time, so the two cannot differ and the linker keeps that.
pub fn version() -> &'static str {
    std::hint::black_box(STAMP).split([' ', '\0']).nth(3).unwrap_or_default()
}
