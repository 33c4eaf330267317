//! The command line of `drupe`. Apart from `serve`, a command that needs the master is a client of its API.

mod apply;
mod client;
mod convert;
mod delete;
mod describe;
mod get;
mod grant;
mod image;
mod label;
mod logs;
mod manifests;
mod node;
mod output;
mod plan;
mod select;
mod settings;
mod token;
mod user;
mod why;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::client::Client;
use crate::serve;

/// Runs containers on a fleet of small boards, placed by what each board has.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
A first fleet:
  drupe serve                 on the master
  drupe token create          prints the line to run on each board
  drupe apply -f app.yaml     places and starts the workload"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How to reach the master [default: KUBECONFIG, /var/lib/drupe/admin.kubeconfig, ~/.kube/config]
    #[arg(long, value_name = "FILE", global = true, help_heading = "Client options")]
    kubeconfig: Option<PathBuf>,
    /// The namespace to work in [default: the kubeconfig's, or default]
    #[arg(short, long, global = true, help_heading = "Client options", value_parser = namespace)]
    namespace: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the master. The first start makes its CA and admin.kubeconfig
    Serve(serve::Options),
    /// Make, list and revoke the tokens with which boards join
    #[command(subcommand)]
    Token(token::Command),
    /// Create or update what is in manifests, fleet units or Marathon apps. If one is bad, none is applied
    Apply(apply::Options),
    /// Show what would start, move or stay pending, and change nothing
    Plan(plan::Options),
    /// Say why a pod is where it is, or what would make it fit
    Why(why::Options),
    /// Check files with no master, and print them as Kubernetes manifests
    Convert(convert::Options),
    /// List objects
    Get(get::Options),
    /// Show objects in detail, with their events
    Describe(describe::Options),
    /// Delete objects, and all that belongs to them
    Delete(delete::Options),
    /// Set or remove labels. On a node, they overrule what the board says
    Label(label::Options),
    /// Print a pod's output
    Logs(logs::Options),
    /// Change a node's role or collection
    #[command(subcommand)]
    Node(node::Command),
    /// Add users and service accounts, and make and revoke their credentials
    #[command(subcommand)]
    User(user::Command),
    /// Give a user or a service account a role, or take it away
    Grant(grant::Options),
    /// Show or change the cluster's settings
    Settings(settings::Options),
    /// Prepare SD card images
    #[command(subcommand)]
    Image(image::Command),
}

fn namespace(text: &str) -> Result<String, &'static str> {
    drupe_wire::names::dns_label(text).map(|()| text.into())
}

pub fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    // A reader that has seen enough may close the pipe.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    _ = writeln!(std::io::stderr(), "error: {}", output::inert(&format!("{error:#}")));
    ExitCode::FAILURE
}

fn run(cli: Cli) -> anyhow::Result<()> {
    let mut runtime = match cli.command {
        Command::Serve(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let client = || Client::new(cli.kubeconfig.clone(), cli.namespace.clone());
    runtime.enable_all().build()?.block_on(async {
        match cli.command {
            Command::Serve(options) => serve::run(options).await,
            Command::Token(command) => token::run(command, client()?).await,
            Command::Apply(options) => apply::run(options, client).await,
            Command::Plan(options) => plan::run(options, cli.namespace.as_deref(), client).await,
            Command::Why(options) => why::run(options, client()?).await,
            Command::Convert(options) => convert::run(options),
            Command::Node(command) => node::run(command, client()?).await,
            Command::User(command) => user::run(command, client()?).await,
            Command::Grant(options) => grant::run(options, client()?).await,
            Command::Settings(options) => settings::run(options, client()?).await,
            Command::Get(options) => get::run(options, client()?).await,
            Command::Describe(options) => describe::run(options, client()?).await,
            Command::Delete(options) => delete::run(options, client()?).await,
            Command::Label(options) => label::run(options, client()?).await,
            Command::Logs(options) => logs::run(options, client()?).await,
            Command::Image(command) => image::run(command, client).await,
        }
    })
}
