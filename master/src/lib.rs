//! The command line of `drupe`. It is a client of the master's API, apart from `serve` and the few
//! commands that [`drupe_server::local`] offers.
//!
//! The commands are in `commands`. The other modules are the parts that they share.

pub mod client;
mod commands;
mod images;
mod manifests;
mod output;
mod select;
mod stream;
mod values;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::Builder;

pub use self::commands::Cli;
pub use self::commands::completion::script as completion_script;

pub fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    if let Some(stream::CommandFailed(code)) = error.downcast_ref() {
        return ExitCode::from(*code);
    }
    // A closed pipe is not an error. A reader such as `head` closes it once it has enough.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    _ = writeln!(std::io::stderr(), "error: {}", output::replace_controls(&format!("{error:#}")));
    ExitCode::FAILURE
}

fn run(cli: Cli) -> anyhow::Result<()> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(commands::run(cli));
    // Do not wait for blocking tasks. A read of standard input cannot be cancelled, and would keep
    // `exec` from exiting.
    runtime.shutdown_background();
    outcome
}
