//! Drives Podman or Docker, through the part of the Docker Engine API that both have.
//!
//! Every pod's container is labelled with the cluster and the node, and every list is filtered by
//! both. So the agent never sees or touches any other container on the machine.
//!
//! The layers are, from the bottom: `api`, `handle`, `images`, `containers`, `networks`, `volumes` and
//! `create`.

mod api;
mod board;
mod containers;
mod create;
mod discovery;
mod files;
mod handle;
mod images;
mod instance;
mod names;
mod networks;
mod options;
mod pod_dir;
mod spec;
mod volumes;

pub use self::api::{Error, Image};
pub use self::board::{Board, Hardware};
pub use self::containers::events::Changes;
pub use self::containers::exec::Process;
pub use self::containers::exits::first_exit;
pub use self::containers::shell::Shell;
pub use self::discovery::{INSTALL_HINT, find};
pub use self::handle::Runtime;
pub use self::images::request::{ImageRequest, use_key};
pub use self::instance::{Instance, Phase};
pub use self::names::bridge_name;
pub use self::networks::Attachment;
pub use self::spec::RunOptions;
