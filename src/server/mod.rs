//! Wiring storage, control and the data plane into one running process.

mod admin;
pub(crate) mod flags;
pub(crate) mod kafka_secret;
mod kubernetes;
mod threads;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use switchyard_control::KubernetesConfig;
use switchyard_control::{Control, ControlConfig};
use switchyard_dispatcher::Dispatcher;
use switchyard_event::http::HeaderEncoding;
use switchyard_ingress::Ingress;
use switchyard_routing::{Intake, Routes, Sinks};
use switchyard_storage::Storage;
use switchyard_storage::embedded::EmbeddedStorage;
use switchyard_storage::kafka::{Clusters, Connections, KafkaConfig};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use url::Url;

use self::admin::Admin;
pub(crate) use self::flags::Flags;
use self::flags::Role;
use self::threads::EventThreads;

const KAFKA_PARTITIONS: u32 = 10;
/// The default where no Kubernetes client has a namespace.
const SYSTEM_NAMESPACE: &str = "switchyard";
/// How long admin requests in progress may take once everything else has stopped.
const ADMIN_DRAIN: Duration = Duration::from_secs(2);

pub(crate) struct Server {
    pub(crate) ingress_addr: Option<SocketAddr>,
    pub(crate) admin_addr: SocketAddr,
    pub(crate) storage: Arc<dyn Storage>,
    pub(crate) routes: Routes,
    connections: Connections,
    control: Control,
    ready: Arc<AtomicBool>,
    data_plane: Part,
    admin: Part,
    event_threads: EventThreads,
}

/// Tasks that run until they are told to stop.
#[derive(Default)]
struct Part {
    tasks: JoinSet<Result<()>>,
    stop: CancellationToken,
}

impl Server {
    pub(crate) async fn start(flags: Flags) -> Result<Self> {
        raise_open_file_limit();
        let kubernetes = kubernetes::config(&flags).await?;
        let ingress = match flags.roles.contains(&Role::Ingress) {
            true => Some(listen(flags.ingress_addr, "--ingress-addr").await?),
            false => None,
        };
        let ingress_addr = ingress.as_ref().map(TcpListener::local_addr).transpose()?;
        let admin_listener = listen(flags.admin_addr, "--admin-addr").await?;
        let admin_addr = admin_listener.local_addr()?;
        if !admin_addr.ip().is_loopback() && kubernetes.is_none() {
            tracing::warn!("anyone who can reach {admin_addr} can read and change every resource");
        }

        let max_record_bytes = switchyard_routing::dead_letter_limit(flags.max_event_size);
        let connections = Connections::new(&flags.installation, max_record_bytes);
        let storage = open_storage(&flags, &connections).await?;
        let routes = Routes::follow(&*storage).await.context("cannot read the routing table")?;
        let announced = ingress_addr.unwrap_or(flags.ingress_addr);
        let config =
            control_config(&flags, kubernetes, connections.clone(), announced, admin_addr)?;
        let control = Control::start(storage.clone(), routes.clone(), config).await?;
        let mut server = Self {
            ingress_addr,
            admin_addr,
            storage,
            routes,
            connections,
            control,
            ready: Arc::default(),
            data_plane: Part::default(),
            admin: Part::default(),
            event_threads: EventThreads::start(flags.threads).context("cannot start threads")?,
        };
        server.start_data_plane(&flags, ingress.map(TcpListener::into_std).transpose()?)?;
        server.start_admin(admin_listener);
        Ok(server)
    }

    /// Waits until the manifests are applied, then reports the process ready.
    pub(crate) async fn become_ready(&self) {
        self.control.settled().await;
        self.ready.store(true, Ordering::Relaxed);
    }

    /// Serves until `stop` resolves or a part fails, then shuts down in order.
    pub(crate) async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let mut data_plane = std::mem::take(&mut self.data_plane);
        let serving = async {
            self.become_ready().await;
            std::future::pending().await
        };
        let mut result = tokio::select! {
            () = stop => Ok(()),
            () = serving => Ok(()),
            error = self.routes.broken() => Err(error).context("cannot follow the routing table"),
            Some(ended) = data_plane.tasks.join_next() => ended.unwrap_or_else(|e| Err(e.into())),
        };
        tracing::info!("shutting down");
        self.ready.store(false, Ordering::Relaxed);
        result = result.and(data_plane.finish().await);
        self.control.shutdown().await;
        drop(tokio::time::timeout(ADMIN_DRAIN, self.admin.finish()).await);
        drop(self.routes);
        self.storage.close().await;
        self.connections.close().await;
        result
    }

    fn start_data_plane(
        &mut self,
        flags: &Flags,
        ingress: Option<std::net::TcpListener>,
    ) -> Result<()> {
        let _on_event_threads = self.event_threads.handle.enter();
        let Part { tasks, stop } = &mut self.data_plane;
        let intake = Intake::new(self.storage.clone(), self.routes.clone(), flags.max_event_size);
        let sinks = Sinks::new(self.routes.clone(), self.connections.clone(), &flags.installation);
        let header_encoding = match flags.strict_header_encoding {
            true => HeaderEncoding::Strict,
            false => HeaderEncoding::Lenient,
        };
        if let Some(listener) = ingress {
            let (routes, ready) = (self.routes.clone(), self.ready.clone());
            let (intake, sinks) = (intake.clone(), sinks.clone());
            let ingress = Ingress { routes, intake, sinks, header_encoding, ready };
            let serving =
                switchyard_ingress::serve(TcpListener::from_std(listener)?, ingress, stop.clone());
            tasks.spawn(async move {
                serving.await;
                Ok(())
            });
        }
        if flags.roles.contains(&Role::Dispatcher) {
            let dispatcher = Dispatcher {
                storage: self.storage.clone(),
                routes: self.routes.clone(),
                intake,
                sinks,
                connections: self.connections.clone(),
                header_encoding,
                memory_budget: flags.memory_budget,
                has_replicas: flags.kafka.is_some(),
            };
            let running = dispatcher.run(stop.clone());
            tasks.spawn(async move { running.await.context("the dispatcher cannot start") });
        }
        Ok(())
    }

    fn start_admin(&mut self, listener: TcpListener) {
        let (storage, routes, ready) =
            (self.storage.clone(), self.routes.clone(), self.ready.clone());
        let router = Admin { storage, routes, ready }.around(self.control.api());
        let stopped = self.admin.stop.clone().cancelled_owned();
        let serving = axum::serve(listener, router).with_graceful_shutdown(stopped);
        self.admin.tasks.spawn(async move { Ok(serving.await?) });
    }
}

impl Part {
    async fn finish(mut self) -> Result<()> {
        self.stop.cancel();
        let mut result = Ok(());
        while let Some(ended) = self.tasks.join_next().await {
            result = result.and(ended.unwrap_or_else(|error| Err(error.into())));
        }
        result
    }
}

/// Resolves at SIGTERM or SIGINT. A second signal ends the process at once, as a crash would.
pub(crate) fn termination() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let signalled = CancellationToken::new();
    let first = signalled.clone().cancelled_owned();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if signalled.is_cancelled() {
                std::process::exit(1);
            }
            signalled.cancel();
        }
    });
    Ok(first)
}

async fn listen(addr: SocketAddr, flag: &str) -> Result<TcpListener> {
    let bound = TcpListener::bind(addr).await;
    bound.with_context(|| format!("cannot listen on {addr} (choose another with {flag})"))
}

async fn open_storage(flags: &Flags, connections: &Connections) -> Result<Arc<dyn Storage>> {
    let Some(bootstrap) = flags.kafka.clone() else {
        let opened = EmbeddedStorage::open(&flags.data_dir).await;
        return Ok(Arc::new(
            opened.with_context(|| format!("cannot open {}", flags.data_dir.display()))?,
        ));
    };
    let credentials = kafka_secret::follow(flags.kafka_secret.as_deref())?;
    let config = KafkaConfig {
        bootstrap,
        credentials: credentials.borrow().clone(),
        installation: flags.installation.clone(),
        options: flags.kafka_option.clone(),
        replication_factor: flags.replication_factor,
        max_record_bytes: switchyard_routing::dead_letter_limit(flags.max_event_size),
    };
    let connected = Clusters::connect(config, connections.clone()).await;
    let clusters = connected.context("cannot connect to Kafka")?;
    clusters.follow_credentials(credentials);
    Ok(Arc::new(clusters))
}

fn control_config(
    flags: &Flags,
    kubernetes: Option<KubernetesConfig>,
    connections: Connections,
    ingress: SocketAddr,
    admin: SocketAddr,
) -> Result<ControlConfig> {
    let access = kubernetes.as_ref().and_then(|it| it.access.as_ref());
    let own_namespace = access.map_or(SYSTEM_NAMESPACE, |access| access.namespace());
    let default_partitions = if flags.kafka.is_some() { KAFKA_PARTITIONS } else { 1 };
    Ok(ControlConfig {
        installation: flags.installation.clone(),
        ingress_url: flags.ingress_url.clone().map_or_else(|| url_of(ingress), Ok)?,
        advertise_url: flags.admin_url.clone().map_or_else(|| url_of(admin), Ok)?,
        services: flags.service.clone(),
        kafka_bootstrap: flags.kafka.clone(),
        connections,
        partitions: flags.partitions.unwrap_or(default_partitions),
        replication_factor: flags.replication_factor,
        max_event_size: flags.max_event_size,
        system_namespace: flags.system_namespace.as_deref().unwrap_or(own_namespace).into(),
        controller: flags.roles.contains(&Role::Controller),
        manifests: flags.filename.clone(),
        prune: flags.prune,
        cluster_domain: flags.cluster_domain.clone(),
        kubernetes,
    })
}

/// A wildcard address is no place to send to, so loopback stands in for it.
fn url_of(mut addr: SocketAddr) -> Result<Url> {
    if addr.ip().is_unspecified() {
        addr.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok(format!("http://{addr}").parse()?)
}

/// The usual soft limit of 1,024 is too low for a broker's connections.
fn raise_open_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
