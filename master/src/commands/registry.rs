//! `drupe registry`.

use crate::client::Client;
use crate::output::print_line;

#[derive(clap::Subcommand)]
#[command(after_help = "\
Example:
  mkdir -p ~/.config/containers/certs.d/master:6443
  drupe registry ca >~/.config/containers/certs.d/master:6443/ca.crt
  drupe registry password | podman login master:6443 --username me --password-stdin
  podman push sensor:1.4 master:6443/default/sensor:1.4")]
pub enum Command {
    /// Print the certificate of the fleet's CA, which the registry's clients must trust
    Ca,
    /// Print your password for the registry. It is your kubeconfig's token, and any user name will do
    Password,
}

pub fn run(command: &Command, client: &Client) -> anyhow::Result<()> {
    Ok(print_line(match command {
        Command::Ca => str::from_utf8(&client.access.authorities)?.trim_end(),
        Command::Password => &client.access.token,
    })?)
}
