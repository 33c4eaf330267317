//! `drupe set`, which gives some boards their own values.

use crate::client::Client;

#[derive(clap::Subcommand)]
pub enum Command {}

pub async fn run(command: Command, _: Client) -> anyhow::Result<()> {
    match command {}
}
