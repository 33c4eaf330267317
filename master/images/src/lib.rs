//! Container images on the master's disk. Every call here blocks.
//!
//! | Module | Job |
//! |---|---|
//! | `oci` | Digests, manifests and configurations |
//! | `store` | Keeps blobs by their digests, within a size limit |
//! | `upstream` | Pulls from other registries |
//! | `image` | Finds a platform's image, and gets its blobs into the store |
//! | `layer` | Uncompresses a layer, and checks it |
//! | `deltas` | Makes the deltas between two images |
//! | `archive` | Reads a file from `docker save`, for `drupe push` |

pub mod archive;
pub mod deltas;
pub mod image;
pub mod layer;
pub mod oci;
pub mod store;
pub mod upstream;
