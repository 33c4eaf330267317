//! Commands and ports on the boards themselves.
