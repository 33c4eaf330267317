//! The paths, requests and responses that the API server shares with its clients. The objects
//! themselves are in `kinds`.

pub mod authority;
pub mod backup;
pub mod exec;
pub mod failure;
pub mod openapi;
pub mod options;
pub mod plan;
pub mod progress;
pub mod protobuf;
pub mod reach;
pub mod registry;
pub mod releases;
pub mod review;
pub mod sign_in;
pub mod status;
pub mod table;
pub mod volumes;
pub mod why;

/// The API group that `top` reads.
pub const METRICS_VERSION: &str = "metrics.k8s.io/v1beta1";
/// Where the web page is served.
pub const WEB_PATH: &str = "/ui/";

/// The path under which an API version is served, such as `/apis/apps/v1`.
pub fn prefix(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}
