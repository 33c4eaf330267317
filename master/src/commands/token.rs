//! `drupe token`.

use anyhow::bail;
use drupe_model::node_labels::COLLECTION_LABEL;
use drupe_model::{Kind, Labels, Token, collection};
use drupe_wire::names;
use hyper::Method;
use serde_json::{Value, json};

use super::get;
use super::node::Role;
use crate::client::{Client, path};
use crate::output::{Format, Json, print_line, print_note};
use crate::select::Selector;
use crate::{output, values};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a token. The token goes to stdout, and the command to run on the board goes to stderr
    Create {
        /// The role of each board that joins
        #[arg(long, default_value = "private")]
        role: Role,
        /// The collection of each board that joins [default: /shared]
        #[arg(long, value_name = "PATH", value_parser = values::collection_path)]
        collection: Option<String>,
        /// Give each board that joins this label, as if by `drupe label`. Repeat it for more
        #[arg(long = "label", value_name = "KEY=VALUE", value_parser = names::parse_label)]
        labels: Vec<(String, String)>,
        /// How long the token is valid, as in 90s, 30m, 12h or 60d; 0 means for ever
        #[arg(long, value_name = "TIME", default_value = "24h", value_parser = values::seconds)]
        ttl: u32,
        /// How many boards can join with the token [default: any number]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        uses: Option<u32>,
        /// Print the whole object, with the token in status.token
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Json>,
    },
    /// List the tokens. Their secrets are not kept, so they cannot be shown
    List {
        /// The output format [default: a table]
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<Format>,
    },
    /// Stop boards from joining with a token. Boards that have already joined are not affected
    #[command(alias = "delete")]
    Revoke {
        /// The token, or its name from `drupe token list`
        #[arg(value_name = "TOKEN", required = true)]
        tokens: Vec<String>,
    },
}

pub async fn run(command: Command, mut client: Client) -> anyhow::Result<()> {
    match command {
        Command::Create { role, collection, mut labels, ttl, uses, output } => {
            labels.extend(role.label().map(|key| (key.into(), String::new())));
            labels.extend(
                collection.map(|path| (COLLECTION_LABEL.into(), collection::label_value(&path))),
            );
            let created = create(&mut client, Labels::from_iter(labels), ttl, uses).await?;
            if output.is_some() {
                return Ok(output::json(&created)?);
            }
            let token: Token = serde_json::from_value(created)?;
            print_line(&token.status.token)?;
            print_note(&instructions(&token));
        }
        Command::List { output } => {
            let (what, selector) = (vec![Kind::Token.plural().into()], Selector::none());
            let options = get::Options {
                what,
                selector,
                output,
                label_columns: vec![],
                show_labels: false,
                no_headers: false,
            };
            get::run(options, client).await?;
        }
        Command::Revoke { tokens } => {
            for text in tokens {
                let name = match text.parse::<drupe_wire::token::Token>() {
                    Ok(token) => hex::encode(token.id),
                    Err(_) if text.len() == 8 => text,
                    Err(cause) => bail!(
                        "{cause}\n  give the whole token, or its name from `drupe token list`"
                    ),
                };
                client.delete(&client.key(Kind::Token, &name)).await?;
                print_line(&format!("token {name} revoked"))?;
            }
        }
    }
    Ok(())
}

/// Creates a join token. A `ttl` of zero means that it never expires.
pub async fn create(
    client: &mut Client,
    labels: Labels,
    ttl: u32,
    uses: Option<u32>,
) -> anyhow::Result<Value> {
    let spec =
        json!({ "nodeLabels": labels, "ttlSeconds": (ttl > 0).then_some(ttl), "maxUses": uses });
    let body = json!({ "apiVersion": Kind::Token.api_version(), "kind": Kind::Token.name(), "spec": spec });
    client.send(Method::POST, &path(&client.key(Kind::Token, ""), &[]), Some(&body)).await
}

fn instructions(token: &Token) -> String {
    let text = &token.status.token;
    // Quote the token if it has an IPv6 address, because a shell treats brackets as a pattern.
    let quoted = if text.contains('[') { format!("'{text}'") } else { text.clone() };
    format!("\nRun this on the board:\n\n  sudo drupelet --token {quoted}\n\n{}", scope(token))
}

pub fn scope(token: &Token) -> String {
    let boards = match token.spec.max_uses {
        None => "any number of boards".into(),
        Some(1) => "one board".into(),
        Some(most) => format!("{most} boards"),
    };
    let until = token.expiry().map_or("it is revoked".into(), |time| time.to_string());
    format!("It lets {boards} join until {until}.")
}
