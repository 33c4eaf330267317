//! `drupe ca`, which rotates the fleet's certificate authority.

use drupe_model::api::authority::{PATH, Status};
use hyper::Method;

use crate::client::{Client, with_query};
use crate::output::print_line;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a new CA. Boards receive it, and trust both the old and the new one
    Start,
    /// List the boards that have not received the new CA yet
    Status,
    /// Retire the old CA. Join tokens, backups and kubeconfigs that have only the old CA stop
    /// working
    Finish {
        /// Finish even if some boards lack the new CA. You must then visit each of them to join it
        /// again
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(command: Command, mut client: Client) -> anyhow::Result<()> {
    let (method, step, force) = match command {
        Command::Start => (Method::POST, "start", ""),
        Command::Status => (Method::GET, "", ""),
        Command::Finish { force } => (Method::POST, "finish", if force { "true" } else { "" }),
    };
    let answer = client
        .send(method, &with_query(PATH.into(), &[("step", step), ("force", force)]), None)
        .await?;
    let Status { is_changing, waiting } = serde_json::from_value(answer)?;
    Ok(print_line(&match (is_changing, waiting.len()) {
        (false, _) if step == "finish" => {
            "The old CA is retired. Run `drupe backup` now: boards will not trust a master that is restored from an earlier backup.".into()
        }
        (false, _) => "The fleet has one CA.".into(),
        (true, 0) => {
            "Every board has the new CA. Hand out new kubeconfigs, take a backup, and then run `drupe ca finish`."
                .into()
        }
        (true, count) => format!(
            "The fleet has two CAs. Boards that have not received the new one yet: {count}\n  {}",
            waiting[..count.min(20)].join(", ")
        ),
    })?)
}
