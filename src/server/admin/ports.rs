//! The admin and metrics listeners, from binding to serving.

use std::net::SocketAddr;

use anyhow::Result;
use axum::Router;
use switchyard_auth::identity::Authenticator;
use switchyard_auth::tls::Acceptor;
use switchyard_control::{Gate, KubernetesConfig};
use tokio::net::TcpListener;

use super::connections::AdminPort;
use super::guard::Guard;
use super::{Admin, debug};
use crate::server::{Flags, Part, listen};

pub(in crate::server) struct Ports {
    pub(in crate::server) admin_addr: SocketAddr,
    pub(in crate::server) metrics_addr: Option<SocketAddr>,
    admin: (TcpListener, Guard),
    metrics: Option<(TcpListener, Guard)>,
    tls: Acceptor,
    profiling: bool,
}

impl Ports {
    pub(in crate::server) async fn bind(
        flags: &Flags,
        tls: Acceptor,
        authenticator: &Authenticator,
        kubernetes: Option<&KubernetesConfig>,
    ) -> Result<Self> {
        let gate = flags.admin.gate(flags.admin_addr, authenticator, kubernetes)?;
        let guard = |addr: SocketAddr, gate| Guard {
            gate,
            is_local: addr.ip().to_canonical().is_loopback(),
            advertised: flags.admin_url.as_ref().and_then(|url| url.host_str()).map(Into::into),
        };
        let admin =
            (listen(flags.admin_addr, "--admin-addr").await?, guard(flags.admin_addr, gate));
        if !admin.1.is_local && !tls.requires_tls() {
            tracing::warn!("the admin port takes tokens in plain text; see --tls-cert");
        }
        let metrics = match flags.admin.metrics_addr {
            Some(addr) => Some((listen(addr, "--metrics-addr").await?, guard(addr, Gate::open()))),
            None => None,
        };
        let metrics_addr = metrics.as_ref().map(|(it, _)| it.local_addr()).transpose()?;
        let profiling = flags.admin.profiling;
        Ok(Self { admin_addr: admin.0.local_addr()?, metrics_addr, admin, metrics, tls, profiling })
    }

    pub(in crate::server) fn serve(self, admin: Admin, resource_api: Router, part: &mut Part) {
        let metrics = self.metrics.map(|it| (it, admin.monitoring(), Acceptor::default()));
        let api = admin.around(resource_api).merge(debug::log_level_routes());
        let all = metrics.into_iter().chain([(self.admin, api, self.tls)]);
        for ((listener, guard), router, tls) in all {
            let router = router.merge(debug::profile_route(admin.routes.clone(), self.profiling));
            let serving =
                AdminPort::new(guard.before(router), tls).run(listener, part.stop.clone());
            part.tasks.spawn(async move {
                serving.await;
                Ok(())
            });
        }
    }
}
