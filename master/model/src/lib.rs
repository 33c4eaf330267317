//! Drupe's objects, in Kubernetes' shapes. Nothing here does I/O.
//!
//! | To find | Read |
//! |---|---|
//! | A kind's fields, defaults, rules and columns | Its file in [`kinds`] |
//! | What a pod may contain | [`pod_spec`] |
//! | How JSON, protobuf and patches become objects | [`read`] and [`schema`] |
//! | Server-side apply | [`ownership`] |
//! | What a board is told about a pod | [`render`] |
//! | The API's other requests and answers | [`api`] |

// The code that `#[schema]` generates refers to `drupe_model`, so that name must also resolve
// inside this crate.
extern crate self as drupe_model;

pub mod api;
pub mod board_schedule;
pub mod board_values;
mod change;
pub mod collection;
pub mod config_versions;
pub mod cron;
pub mod data;
mod defaulted;
pub mod hash;
pub mod identity;
pub mod int_or_percent;
mod kind;
pub mod kinds;
pub mod managed_fields;
pub mod meta;
pub mod node_labels;
mod object;
pub mod ownership;
mod packed;
pub mod pod_spec;
pub mod problem;
pub mod quantity;
pub mod rbac;
mod read;
pub mod render;
pub mod resource;
pub mod rollout;
pub mod schema;
pub mod selector;
mod shared;
pub mod steering;
pub mod taint;
pub mod time;
pub mod trouble;
mod validate;
pub mod workload;

pub use drupe_wire::Labels;

pub use self::change::{Change, PackedChange};
pub use self::defaulted::Defaulted;
pub use self::kind::{Key, Kind};
pub use self::object::*;
pub use self::packed::{Packed, Packer};
pub use self::problem::{Findings, Problem};
pub use self::read::{UNSUPPORTED_KINDS, read};
pub use self::shared::Shared;
pub use self::time::Time;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
