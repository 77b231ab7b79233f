//! One module per command.

mod apply;
mod bench;
mod conformance;
mod delete;
mod demo;
mod describe;
mod explain;
mod get;
mod listen;
mod rollback;
mod send;
mod serve;
mod validate;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run the broker.
    Serve(Box<serve::Args>),
    /// Serve an example Broker with live subscribers, and send events through it.
    Demo(demo::Args),
    /// Create or update resources from manifests.
    Apply(apply::Args),
    /// List resources.
    Get(get::Args),
    /// Show resources in full, with their conditions.
    Describe(describe::Args),
    /// Delete resources, by name or by manifest.
    Delete(delete::Args),
    /// Check manifests, with no server.
    Validate(validate::Args),
    /// Send events to a Broker.
    Send(Box<send::Args>),
    /// Show which Triggers would get an event, and why the others would not.
    Explain(explain::Args),
    /// Run a subscriber that prints each event.
    Listen(listen::Args),
    /// Write each Trigger's place back to its consumer group, for Knative's Kafka broker.
    Rollback(Box<rollback::Args>),
    /// Measure a Broker: rate, latency, loss, CPU and memory.
    Bench(Box<bench::Args>),
    /// Check any Broker against the Knative and CloudEvents specifications.
    Conformance(Box<conformance::Args>),
}

impl Command {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::run(*args).await,
            Self::Demo(args) => demo::run(args).await,
            Self::Apply(args) => apply::run(args).await,
            Self::Get(args) => get::run(args).await,
            Self::Describe(args) => describe::run(args).await,
            Self::Delete(args) => delete::run(args).await,
            Self::Validate(args) => validate::run(args).await,
            Self::Send(args) => send::run(*args).await,
            Self::Explain(args) => explain::run(args).await,
            Self::Listen(args) => listen::run(args).await,
            Self::Rollback(args) => rollback::run(*args).await,
            Self::Bench(args) => bench::run(*args).await,
            Self::Conformance(args) => conformance::run(*args).await,
        }
    }
}
