//! `drupe reach`.

use anyhow::ensure;
use drupe_model::api::reach::Reachability;
use hyper::Method;

use crate::client::{Client, path};
use crate::output;
use crate::output::{Json, format_table, print_line};
use crate::select::choose_pod;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  drupe reach deployment/web db\n  drupe reach web-6d4cf56db6-x7k2p db.shop:5432"
)]
pub struct Options {
    /// The client: a pod's name, or a workload such as deployment/web
    pod: String,
    /// The Service. The default port is its first one
    #[arg(value_name = "SERVICE[.NAMESPACE][:PORT]")]
    service: String,
    /// Print machine-readable output
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Json>,
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let pod = choose_pod(&options.pod, &mut client).await?;
    let service = ["service/", "svc/"]
        .iter()
        .find_map(|kind| options.service.strip_prefix(kind))
        .unwrap_or(&options.service);
    let query =
        form_urlencoded::Serializer::new(String::new()).append_pair("service", service).finish();
    let answer =
        client.send(Method::GET, &format!("{}/reach?{query}", path(&pod, &[])), None).await?;
    let answer: Reachability = serde_json::from_value(answer)?;
    if options.output.is_some() {
        output::json(&answer)?;
    } else {
        let rows = answer.steps.iter().map(|step| {
            vec![
                if step.passed { "ok" } else { "FAILED" }.into(),
                step.name.clone(),
                step.message.clone(),
            ]
        });
        print_line(format_table(&Vec::from_iter(rows)).trim_end())?;
    }
    ensure!(answer.reaches, "{pod} does not reach all of {service}");
    Ok(())
}
