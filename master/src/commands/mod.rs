//! The commands of `drupe`. Each module has the flags and the code of one command, or of a few
//! related ones.

mod apply;
mod backup;
mod broker;
mod ca;
pub mod completion;
mod convert;
mod dashboard;
mod delete;
mod describe;
mod drain;
mod exec;
mod get;
mod grant;
mod image;
mod ingress;
mod label;
mod logs;
mod node;
mod plan;
mod port_forward;
mod push;
mod reach;
mod registry;
mod release;
mod rollout;
mod scale;
mod set;
mod settings;
mod status;
mod taint;
mod token;
mod top;
mod upgrade;
mod user;
mod volume;
mod why;

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};
use drupe_server::serve;

use crate::client::Client;
use crate::values;

/// Runs containers on a fleet of small boards, and places them by each board's attributes.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
A first fleet:
  drupe serve                 on the master
  drupe token create          prints the line to run on each board
  drupe apply -f app.yaml     places and starts the workload
  drupe dashboard             shows the fleet in a browser"
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How to reach the master [default: KUBECONFIG, /var/lib/drupe/admin.kubeconfig, ~/.kube/config]
    #[arg(long, value_name = "FILE", global = true, help_heading = "Client options")]
    kubeconfig: Option<PathBuf>,
    /// The namespace to work in [default: the kubeconfig's, or default]
    #[arg(short, long, global = true, help_heading = "Client options", value_parser = values::namespace)]
    namespace: Option<String>,
}

// Deferring keeps the other commands' code out of a running master's memory.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run the master. The first start creates its CA and admin.kubeconfig
    Serve(serve::Options),
    /// Create, list and revoke the tokens with which boards join
    #[command(subcommand)]
    Token(token::Command),
    /// Create or update objects from manifests, Compose files, fleet units or Marathon apps. If one
    /// is invalid, none is applied
    Apply(apply::Options),
    /// Send an image from this machine to the master, which gives it to the boards
    Push(push::Options),
    /// Print what podman, docker and skopeo need to use the master as a registry
    #[command(subcommand)]
    Registry(registry::Command),
    /// Show which pods would start, move or stay pending, without changing anything
    Plan(plan::Options),
    /// Explain why a pod is on its node, or why it fits on none
    Why(why::Options),
    /// Show whether a pod reaches a Service and by which path, or what stops it
    Reach(reach::Options),
    /// Serve Ingresses with Traefik on the public boards
    #[command(subcommand)]
    Ingress(ingress::Command),
    /// Validate files without a master, and print them as Kubernetes manifests
    Convert(convert::Options),
    /// Summarize the fleet's problems
    Status(status::Options),
    /// Print a link that signs a browser in to the web page
    Dashboard(dashboard::Options),
    /// List objects
    Get(get::Options),
    /// Show objects in detail, with their events
    Describe(describe::Options),
    /// Delete objects, and the objects that they own
    Delete(delete::Options),
    /// Set or remove labels. On a node, they override the labels that the board reports
    Label(label::Options),
    /// Print the output of a pod, or of several
    Logs(logs::Options),
    /// Run a command in a pod
    Exec(exec::Options),
    /// Forward a local port to a pod or a board, through the master
    PortForward(port_forward::Options),
    /// Show the current CPU and memory usage of nodes or pods
    Top(top::Options),
    /// Set the number of a Deployment's pods, or of a node group's machines
    Scale(scale::Options),
    /// Give some boards their own variables or files, or show those of a board
    #[command(subcommand)]
    Set(set::Command),
    /// Follow, undo, restart, pause, promote or pin a rollout
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Add or remove a node's taints
    Taint(taint::Options),
    /// Mark nodes as unschedulable, so that they get no new pods
    Cordon(drain::Nodes),
    /// Mark nodes as schedulable again
    Uncordon(drain::Nodes),
    /// Cordon nodes, and move their pods elsewhere
    Drain(drain::Options),
    /// Change a node's settings, or accept, reboot, inspect or run commands on its board
    #[command(subcommand)]
    Node(node::Command),
    /// List, save, restore, move and delete volumes
    #[command(subcommand)]
    Volume(volume::Command),
    /// Add users and service accounts, and create and revoke their credentials
    #[command(subcommand)]
    User(user::Command),
    /// Grant a role to a user or a service account, or revoke it
    Grant(grant::Options),
    /// Show or change the cluster's settings
    Settings(settings::Options),
    /// Save a running master's whole store to a file
    Backup(backup::Save),
    /// Create a master's store from a backup
    Restore(backup::Restore),
    /// Move a single master's store to etcd, so that more masters can join
    Migrate(backup::Migrate),
    /// Write Mosquitto's settings, certificates and access rules, for `serve --broker`
    Broker(broker::Options),
    /// Rotate the fleet's CA, without a restart
    #[command(subcommand)]
    Ca(ca::Command),
    /// Upgrade the boards' agent or operating system
    #[command(subcommand)]
    Upgrade(upgrade::Command),
    /// Create the fleet's release key, and sign agents with it
    #[command(subcommand)]
    Release(release::Command),
    /// Prepare SD card images
    #[command(subcommand)]
    Image(image::Command),
    /// Print a shell's completion script, as in `source <(drupe completion bash)`
    Completion(completion::Options),
}

pub async fn run(cli: Cli) -> anyhow::Result<()> {
    let client = || Client::new(cli.kubeconfig.clone(), cli.namespace.clone());
    match cli.command {
        Command::Serve(options) => serve::run(options).await,
        Command::Token(command) => token::run(command, client()?).await,
        Command::Apply(options) => apply::run(options, cli.namespace.as_deref(), client).await,
        Command::Plan(options) => plan::run(options, cli.namespace.as_deref(), client).await,
        Command::Push(options) => push::run(options, client()?).await,
        Command::Registry(command) => registry::run(&command, &client()?),
        Command::Why(options) => why::run(options, client()?).await,
        Command::Reach(options) => reach::run(options, client()?).await,
        Command::Ingress(command) => ingress::run(command, client).await,
        Command::Convert(options) => convert::run(options, cli.namespace.as_deref()),
        Command::Node(command) => node::run(command, client()?).await,
        Command::Volume(command) => volume::run(command, client()?).await,
        Command::User(command) => user::run(command, client()?).await,
        Command::Grant(options) => grant::run(options, client()?).await,
        Command::Settings(options) => settings::run(options, client()?).await,
        Command::Status(options) => status::run(options, client()?).await,
        Command::Dashboard(options) => dashboard::run(options, client).await,
        Command::Completion(options) => completion::run(options, Cli::command()).await,
        Command::Get(options) => get::run(options, client()?).await,
        Command::Describe(options) => describe::run(options, client()?).await,
        Command::Delete(options) => delete::run(options, client()?).await,
        Command::Label(options) => label::run(options, client()?).await,
        Command::Logs(options) => logs::run(options, client()?).await,
        Command::Exec(options) => exec::run(options, client()?).await,
        Command::PortForward(options) => port_forward::run(options, client()?).await,
        Command::Top(options) => top::run(options, client()?).await,
        Command::Scale(options) => scale::run(options, client()?).await,
        Command::Set(command) => set::run(command, client()?).await,
        Command::Rollout(command) => rollout::run(command, client()?).await,
        Command::Taint(options) => taint::run(options, client()?).await,
        Command::Cordon(nodes) => drain::cordon(&nodes, true, &mut client()?).await.map(drop),
        Command::Uncordon(nodes) => drain::cordon(&nodes, false, &mut client()?).await.map(drop),
        Command::Drain(options) => drain::run(options, client()?).await,
        Command::Backup(options) => backup::save(options, client()?).await,
        Command::Restore(options) => backup::restore(options).await,
        Command::Migrate(options) => backup::migrate(options).await,
        Command::Broker(options) => broker::run(options, client()?).await,
        Command::Ca(command) => ca::run(command, client()?).await,
        Command::Upgrade(command) => upgrade::run(command, client()?).await,
        Command::Release(command) => release::run(command),
        Command::Image(command) => image::run(command, client).await,
    }
}
