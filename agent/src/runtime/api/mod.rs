//! A client for the Docker Engine API, with types for the calls that the agent makes.

mod body;
mod client;
mod error;
mod requests;
mod responses;

pub use self::body::{Lines, from_json, next_data, to_json};
pub use self::client::{Api, LIBPOD, TIMEOUT, new_request, query, with_timeout};
pub use self::error::{Error, ignore_not_found};
pub use self::requests::*;
pub use self::responses::*;
