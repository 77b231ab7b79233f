//! The operator's default quotas.

use switchyard_resources::{DefaultQuotas, Quota, QuotaScope};

#[derive(Debug, clap::Args)]
pub(crate) struct QuotaFlags {
    /// For each namespace whose annotations do not say otherwise: rate-limit, byte-rate-limit, max-stored-bytes, max-triggers, max-filter-cost, max-brokers, max-sinks, max-sources, max-route-bytes [default: max-route-bytes=64MiB]
    #[arg(long, value_name = "NAME=VALUE,...", value_parser = of_namespace, env = "SWITCHYARD_NAMESPACE_QUOTA")]
    namespace_quota: Option<Quota>,
    /// For each Broker, whose annotations can only lower it: rate-limit, byte-rate-limit, max-stored-bytes, max-triggers, max-filter-cost [default: no limits]
    #[arg(long, value_name = "NAME=VALUE,...", value_parser = of_broker, env = "SWITCHYARD_BROKER_QUOTA")]
    broker_quota: Option<Quota>,
}

impl QuotaFlags {
    pub(crate) fn defaults(&self) -> DefaultQuotas {
        DefaultQuotas {
            namespace: self.namespace_quota.unwrap_or_default(),
            broker: self.broker_quota.unwrap_or_default(),
        }
    }
}

fn of_namespace(text: &str) -> Result<Quota, String> {
    Quota::parse(text, QuotaScope::Namespace)
}

fn of_broker(text: &str) -> Result<Quota, String> {
    Quota::parse(text, QuotaScope::Broker)
}
