//! One-time codes that sign a user in to the web page.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const SIGN_IN_PATH: &str = "/apis/drupe.io/v1/sign-in";

pub const CODE_TTL: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
pub struct SignIn {
    pub code: String,
}
