//! `switchyard log-level`: what one running process logs.

use anyhow::ensure;
use http::Method;
use serde_json::json;
use switchyard_resources::text::printable;

use crate::client::ClientArgs;
use crate::client::output::text;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A level, or a list such as warn,switchyard_storage=debug. With none, shows the level.
    level: Option<String>,
    /// Go back to the level of the flag or the ConfigMap.
    #[arg(long, conflicts_with = "level", env = "SWITCHYARD_RESET")]
    reset: bool,
    #[command(flatten)]
    client: ClientArgs,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    ensure!(
        args.client.connection.kubeconfig.is_none(),
        "give Switchyard's admin address as --server, or set loglevel.switchyard in the \
         ConfigMap config-logging"
    );
    let method = match (&args.level, args.reset) {
        (Some(_), _) => Method::PUT,
        (None, true) => Method::DELETE,
        (None, false) => Method::GET,
    };
    let body = args.level.map(|level| json!({"level": level}));
    let answer = args.client.client().request(method, "/debug/loglevel", body.as_ref()).await?;
    args.client.output.print(&answer, |answer| printable(text(answer, "/level")))
}
