//! `drupe ca`.

use drupe_model::api::authority::{PATH, Status};
use hyper::Method;

use crate::client::{Client, with_query};
use crate::output::print_line;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a new CA. Boards learn of it, and trust both
    Start,
    /// Say which boards have yet to learn of it
    Status,
    /// End the old CA, with its tokens, its backups and the kubeconfigs that know no other
    Finish {
        /// Go ahead without the boards that are offline. Each will need a visit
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
            "The old CA has ended. Run `drupe backup` now: no board trusts a master from an earlier one.".into()
        }
        (false, _) => "The fleet has one CA.".into(),
        (true, 0) => {
            "Every board has the new CA. Hand out new kubeconfigs, take a backup, and then run `drupe ca finish`."
                .into()
        }
        (true, count) => format!(
            "The fleet has two CAs. Boards that have yet to learn of the new one: {count}\n  {}",
            waiting[..count.min(20)].join(", ")
        ),
    })?)
}
