//! The master's part in the network between boards. It assigns addresses, and tells each board
//! what that board needs to know, and no more.
//!
//! | Module | Job |
//! |---|---|
//! | `addresses` | Gives each board a subnet, and each pod its addresses |
//! | `policy` | Turns NetworkPolicies into one board's rules |
//! | `backends`, `directory` | Answer a board's lookups of Services, and keep the answers current |
//! | `peers` | Introduces boards to each other |
//! | `fleet` | Holds what all boards are told: the ranges, the relays and the node ports |
//! | `load_balancer` | Says which Services the public boards serve |
//! | `state` | Joins these, for the node sessions |

pub mod addresses;
pub mod backends;
mod directory;
mod fleet;
pub mod load_balancer;
mod peers;
pub mod policy;
mod ring;
mod state;

pub use self::state::{BoardNetwork, NetworkState};
