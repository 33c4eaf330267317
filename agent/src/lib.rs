//! `drupelet`, the agent that runs on each board.
//!
//! An assignment flows from the master to the container runtime, and status flows back:
//!
//! ```text
//! link -> state (on disk, then as `Desired`) -> reconcile -> runtime
//!                                            -> network
//!                                            -> upgrade
//! link <- state (`Outbox`) <- reconcile, facts, upgrade
//! ```
//!
//! Each module uses only modules in the rows below its own:
//!
//! | Modules | Job |
//! |---|---|
//! | `cli` | Parses the command line |
//! | `agent`, `check` | Run the agent; test whether a board is fit to join |
//! | `link`, `reconcile`, `upgrade`, `card` | Talk to the master; run pods; upgrade the board; apply `drupe.toml` |
//! | `network` | Joins the pods to the network between boards |
//! | `facts` | Detects the hardware |
//! | `runtime` | Drives Podman or Docker |
//! | `host`, `net` | Use the operating system; make TLS and HTTP connections |
//! | `state`, `config`, `log`, `backoff`, `version` | Hold what the modules above share |

pub mod agent;
mod backoff;
pub mod card;
pub mod check;
pub mod cli;
pub mod config;
mod download;
pub mod facts;
pub mod host;
pub mod link;
mod log;
mod net;
pub mod network;
pub mod reconcile;
pub mod runtime;
pub mod state;
mod upgrade;
mod version;

pub use self::version::version;
