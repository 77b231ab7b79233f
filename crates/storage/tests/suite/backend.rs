//! A fresh installation of either back end, removed after the test.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::client::DefaultClientContext;
use switchyard_kafka::{KafkaConfig, KafkaStorage};
use switchyard_model::LogSpec;
use switchyard_storage::Storage;
use switchyard_storage::embedded::EmbeddedStorage;
use tempfile::TempDir;

use crate::support::{MAX_RECORD_BYTES, PATIENCE, spec};

const TEST_DEADLINE: Duration = Duration::from_secs(300);

enum Site {
    Folder(TempDir),
    Cluster(String),
}

pub(crate) struct Backend {
    pub storage: Arc<dyn Storage>,
    /// Unique to the test. Every topic with this in its name is deleted afterwards.
    pub installation: String,
    site: Site,
}

impl Backend {
    pub(crate) async fn embedded() -> Self {
        Self::at(Site::Folder(TempDir::new().unwrap())).await
    }

    pub(crate) async fn kafka() -> Self {
        let bootstrap = std::env::var("KAFKA_BOOTSTRAP");
        Self::at(Site::Cluster(bootstrap.expect("KAFKA_BOOTSTRAP is set by scripts/test"))).await
    }

    async fn at(site: Site) -> Self {
        let installation = format!("test-{}", uuid::Uuid::new_v4().simple());
        Self { storage: site.open(&installation).await, installation, site }
    }

    /// Runs the scenario and cleans up, also after a failure.
    pub(crate) async fn run(mut self, scenario: impl AsyncFnOnce(&mut Self)) {
        let scenario = AssertUnwindSafe(scenario(&mut self)).catch_unwind();
        let outcome = tokio::time::timeout(TEST_DEADLINE, scenario).await;
        self.storage.close().await;
        if let Site::Cluster(bootstrap) = &self.site {
            delete_topics(bootstrap, &self.installation).await;
        }
        if let Err(panic) = outcome.expect("the scenario hung") {
            std::panic::resume_unwind(panic);
        }
    }

    /// Closes the storage and opens it again, as the next process would.
    pub(crate) async fn restart(&mut self) {
        self.storage.close().await;
        self.storage = self.site.open(&self.installation).await;
    }

    pub(crate) fn spec(&self, name: &str, partitions: u32) -> LogSpec {
        spec(&format!("{}.{name}", self.installation), partitions)
    }

    /// Creates a log and returns its full name.
    pub(crate) async fn log(&self, name: &str, partitions: u32) -> String {
        let spec = self.spec(name, partitions);
        self.storage.ensure_log(&spec).await.unwrap();
        spec.name
    }
}

impl Site {
    async fn open(&self, installation: &str) -> Arc<dyn Storage> {
        match self {
            Self::Folder(dir) => Arc::new(EmbeddedStorage::open(dir.path()).await.unwrap()),
            Self::Cluster(bootstrap) => {
                let config = KafkaConfig {
                    bootstrap: bootstrap.clone(),
                    installation: installation.to_owned(),
                    credentials: Default::default(),
                    options: Vec::new(),
                    replication_factor: None,
                    max_record_bytes: MAX_RECORD_BYTES,
                    address_policy: None,
                };
                Arc::new(KafkaStorage::connect(config).await.unwrap())
            }
        }
    }
}

async fn delete_topics(bootstrap: &str, installation: &str) {
    let admin: AdminClient<DefaultClientContext> =
        ClientConfig::new().set("bootstrap.servers", bootstrap).create().unwrap();
    let metadata = admin.inner().fetch_metadata(None, PATIENCE).unwrap();
    let names = metadata.topics().iter().map(|topic| topic.name());
    let ours: Vec<&str> = names.filter(|name| name.contains(installation)).collect();
    if !ours.is_empty() {
        admin.delete_topics(&ours, &AdminOptions::new()).await.unwrap();
    }
}
