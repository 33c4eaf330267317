//! The command line of `drupelet`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};
use drupe_wire::assignment::LogLevel;

use crate::config::{Config, Flags};
use crate::facts::custom::CustomFacts;
use crate::host::root::Root;
use crate::{agent, card, check, facts, log, network};

/// Joins this board to a Drupe fleet, and runs the containers that the master assigns to it.
#[derive(Parser)]
#[command(
    name = "drupelet",
    version = crate::version(),
    after_help = "To join, run `drupe token create` on the master. It prints the line to run here."
)]
pub struct Cli {
    /// How the agent logs to stderr
    #[arg(
        long,
        value_name = "FORMAT",
        env = "DRUPE_LOG_FORMAT",
        default_value = "text",
        global = true
    )]
    log_format: log::Format,
    /// How much the agent logs: info, debug or trace
    #[arg(
        long,
        value_name = "LEVEL",
        env = "DRUPE_LOG_LEVEL",
        default_value = "info",
        global = true
    )]
    log_level: LogLevel,
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten, next_help_heading = "The agent's settings")]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Show what this board would report, and why
    Facts {
        /// Read /proc, /sys and the rest under this folder
        #[arg(long, value_name = "DIR", default_value = "/")]
        root: PathBuf,
        /// Print machine-readable output
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Test whether this board is fit to be a node, and say how to fix what is not
    Check {
        /// Also pull this image, to test that its registry can be reached
        #[arg(long)]
        image: Option<String>,
        /// Print machine-readable output
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Turn a card's drupe.toml into the system's settings. drupe-card.service runs this at boot
    Card {
        /// Where the card's FAT partition is mounted
        #[arg(long, value_name = "DIR", default_value = "/boot/firmware")]
        boot: PathBuf,
        /// Write under this folder
        #[arg(long, value_name = "DIR", default_value = "/")]
        root: PathBuf,
    },
    /// Turn the card's join token into a replacement token. The agent runs this once it has joined
    #[command(hide = true)]
    ReplaceToken {
        /// The node that the card may replace
        node: String,
    },
    /// Run the daemon of the network between boards. The agent starts it
    #[command(hide = true)]
    Network {
        /// Tells apart the daemons of several agents on one machine
        id: String,
    },
    /// Remove this board's containers and identity, so that it can join another fleet
    Leave,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Json,
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    log::init(cli.log_format, cli.log_level);
    match run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(std::io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Prints a command's output. Write errors are ignored, because a reader such as `head` may close the pipe early.
fn print(format: Option<Format>, json: serde_json::Value, text: impl ToString) {
    let text = format.map_or_else(|| text.to_string(), |Format::Json| format!("{json:#}\n"));
    _ = std::io::stdout().write_all(text.as_bytes());
}

fn run(cli: Cli) -> anyhow::Result<()> {
    let state_dir = cli.flags.state_dir.clone().unwrap_or_default();
    let config = || Config::load(cli.flags);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = match cli.command {
        None => runtime.block_on(agent::run(config()?)),
        Some(Command::Leave) => runtime.block_on(agent::leave(config()?)),
        Some(Command::Network { id }) => runtime.block_on(network::daemon::run(id, &state_dir)),
        Some(Command::Card { boot, root }) => card::apply(&boot, &root),
        Some(Command::ReplaceToken { node }) => {
            runtime.block_on(card::token::replace_on_read_only_card(&config()?, &node))
        }
        Some(Command::Facts { root, output }) => {
            let (root, config) = (Root::new(root)?, config()?);
            let custom = runtime.block_on(CustomFacts::default().refreshed(&config.facts_dir));
            let survey = facts::survey(&root, &config, &custom, None);
            print(output, survey.to_json(), survey);
            Ok(())
        }
        Some(Command::Check { image, output }) => {
            let report = runtime.block_on(check::run(&config()?, image));
            print(output, report.to_json(), &report);
            report.result()
        }
    };
    // Do not wait for blocking tasks. A DNS lookup on a dead link would delay the exit.
    runtime.shutdown_background();
    result
}
