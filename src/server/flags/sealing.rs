//! `--sealing-key`: where a process gets its keys, and when it starts to seal.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use switchyard_auth::sealing::SealingKey;
use switchyard_control::{KubernetesAccess, SealingSecret};
use switchyard_kafka::Sealing;
use switchyard_model::{Feature, RoutingTable};
use switchyard_revisions::Routes;
use switchyard_storage::Storage;

use super::Flags;

const MAX_FILE_BYTES: u64 = 4096;

#[derive(Debug, clap::Args)]
pub(crate) struct SealingFlags {
    /// Seals the credentials that are stored on Kafka; repeatable, and the first seals [default: in Kubernetes, from a Secret]
    #[arg(long, value_name = "FILE", env = "SWITCHYARD_SEALING_KEY")]
    sealing_key: Vec<PathBuf>,
}

impl SealingFlags {
    pub(crate) fn read(&self) -> Result<Vec<SealingKey>> {
        let mut keys = Vec::new();
        for path in &self.sealing_key {
            let named = || format!("cannot use --sealing-key {}", path.display());
            keys.extend(read_file(path).with_context(named)?);
        }
        Ok(keys)
    }
}

fn read_file(path: &Path) -> Result<Vec<SealingKey>> {
    let mut content = Vec::new();
    let size = File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)?;
    ensure!(size as u64 <= MAX_FILE_BYTES, "it is longer than {MAX_FILE_BYTES} bytes");
    SealingKey::parse_all(&String::from_utf8_lossy(&content)).map_err(|why| anyhow!(why))
}

/// For a process on Kafka.
pub(crate) async fn load(flags: &Flags, storage: &dyn Storage) -> Result<Sealing> {
    let keys = flags.sealing.read()?;
    if !keys.is_empty() {
        return Ok(Sealing::new(keys));
    }
    if !flags.kubernetes.is_on() {
        tracing::warn!("with no --sealing-key, new Secrets are refused and nothing is sealed");
        return Ok(Sealing::default());
    }
    let failed = "cannot get the sealing key from Kubernetes (or give --sealing-key)";
    Ok(Sealing::new(from_kubernetes(flags, storage).await.context(failed)?))
}

async fn from_kubernetes(flags: &Flags, storage: &dyn Storage) -> Result<Vec<SealingKey>> {
    let access = KubernetesAccess::load(flags.kubernetes.kubeconfig().as_deref()).await?;
    let namespace = flags.system_namespace.as_deref().unwrap_or(access.namespace());
    let secret = SealingSecret::new(access.client()?, namespace, &flags.installation);
    secret.load(storage).await.map_err(|why| anyhow!(why))
}

/// Seals whenever the routing table allows it, for as long as that is followed.
pub(crate) fn follow(sealing: Sealing, routes: &Routes) {
    // A new installation may store a Secret before its first revision.
    let allows = |table: &RoutingTable| table.revision == 0 || table.allows(Feature::Sealing);
    let mut tables = routes.subscribe();
    sealing.allow(allows(&tables.borrow_and_update()));
    tokio::spawn(async move {
        while tables.changed().await.is_ok() {
            sealing.allow(allows(&tables.borrow_and_update()));
        }
    });
}
