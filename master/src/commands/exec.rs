//! `drupe exec`.

use crate::client::Client;
use crate::select::choose_pod;
use crate::stream;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  drupe exec web-x7k2p -- cat /etc/hosts\n  drupe exec -it deployment/web -- sh"
)]
pub struct Options {
    /// A pod's name, or KIND/NAME of a workload for one of its pods
    #[arg(value_name = "POD")]
    what: String,
    /// The container's name [default: the first]
    #[arg(short, long, value_name = "NAME", default_value = "", hide_default_value = true)]
    container: String,
    /// Pass standard input to the command
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// The program and its arguments. They are not run through a shell
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let pod = choose_pod(&options.what, &mut client).await?;
    let Options { command, container, stdin, tty, .. } = options;
    stream::exec(&client, &pod, &command, &container, stdin, tty).await
}
