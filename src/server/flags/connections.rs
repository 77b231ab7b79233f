//! The flags that bound the ingress's connections.

use bytesize::ByteSize;
use rustix::process::{Resource, getrlimit};
use switchyard_ingress::ConnectionLimits;

use super::size_within;

#[derive(Debug, clap::Args)]
pub(crate) struct ConnectionFlags {
    /// Ingress connections; a further one displaces the quietest [default: 10000, or a quarter of the open-file limit if that is less]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), env = "SWITCHYARD_MAX_CONNECTIONS")]
    max_connections: Option<u32>,
    /// Memory for the buffers of ingress connections; beyond it the quietest are closed [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = memory, env = "SWITCHYARD_CONNECTION_MEMORY")]
    connection_memory: Option<usize>,
}

impl ConnectionFlags {
    pub(crate) fn limits(&self) -> ConnectionLimits {
        let default = ConnectionLimits::default();
        // Deliveries and storage need the other descriptors.
        let spare = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |files| files / 4);
        let count = self.max_connections.map_or(spare.clamp(1, default.count as u64), u64::from);
        let memory = self.connection_memory.unwrap_or(default.memory);
        ConnectionLimits { count: count as usize, memory }
    }
}

fn memory(text: &str) -> Result<usize, String> {
    size_within(text, ByteSize::mib(1), ByteSize::tib(1))
}
