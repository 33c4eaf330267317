//! `drupe volume`.

mod archive;
mod delete;
mod find;
mod list;
mod relocate;

use crate::client::Client;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the volumes of all namespaces with their sizes, released ones too
    List(list::Options),
    /// Save a volume as a tar file. If the transfer is cut, it resumes
    Backup(archive::Backup),
    /// Replace a volume's data with that of a tar file. No pod may be using the volume
    Restore(archive::Restore),
    /// Move a claim, its data and its workload to another board
    Move(relocate::Options),
    /// Delete a claim, and erase its data permanently
    Delete(delete::Options),
}

pub async fn run(command: Command, client: Client) -> anyhow::Result<()> {
    match command {
        Command::List(options) => list::run(options, client).await,
        Command::Backup(options) => archive::backup(options, client).await,
        Command::Restore(options) => archive::restore(options, client).await,
        Command::Move(options) => relocate::run(options, client).await,
        Command::Delete(options) => delete::run(options, client).await,
    }
}
