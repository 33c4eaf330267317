//! The steps that a worker can take, and the ways in which they fail.

use std::time::Instant;

use drupe_wire::assignment::{Container, Pull};

use crate::runtime::{Instance, RunOptions};

#[derive(Clone, Debug, PartialEq)]
pub enum Step<'a> {
    /// Make sure that the image is on the board.
    Fetch(&'a Container, Pull),
    Create(&'a Container, RunOptions<'a>),
    Start(&'a Instance),
    /// Stop the instance, with this grace period in seconds.
    Stop(&'a Instance, u32),
    Remove(&'a Instance),
    /// Wait until something changes, or at most until this time.
    Wait(Option<Instant>),
}

impl Step<'_> {
    /// Returns the step's name for the log. `Debug` would also show the container's variables.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Fetch(..) => "fetch",
            Self::Create(..) => "create",
            Self::Start(_) => "start",
            Self::Stop(..) => "stop",
            Self::Remove(_) => "remove",
            Self::Wait(_) => "wait",
        }
    }

    pub(crate) fn container(&self) -> Option<&str> {
        match self {
            Self::Fetch(container, _) | Self::Create(container, _) => Some(&container.name),
            Self::Start(run) | Self::Stop(run, _) | Self::Remove(run) => Some(&run.container),
            Self::Wait(_) => None,
        }
    }
}

/// Why a step failed, or why no step can be taken.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// One of Kubernetes' reasons for a waiting container.
    pub reason: &'static str,
    pub message: String,
}

impl Failure {
    pub(super) fn is_image_failure(&self) -> bool {
        self.reason.contains("Image")
    }
}

/// The reason that is used when the runtime refuses to start a container.
pub const START_ERROR: &str = "RunContainerError";
