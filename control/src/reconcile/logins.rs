//! Revoking a Kafka login. A route that outlasts trouble with its object keeps all else, but holds
//! a login only while its Secret holds one.

use std::sync::Arc;

use switchyard_model::{
    Access, BrokerRoute, Change, Credentials, Placement, SinkRoute, SourceRoute,
};
use switchyard_resources::{KafkaSink, KafkaSource};

use super::credentials::{INVALID, NOT_FOUND};
use super::status::Verdict;
use super::{Reconciler, credentials};
use crate::key::Key;

impl Reconciler {
    /// Call it once the object has been reconciled, whatever came of that.
    pub(super) fn check_login(&mut self, key: &Key, dependencies: &mut Vec<Key>) -> Option<()> {
        if key.is_broker() {
            self.check_brokers_login(key, dependencies)
        } else if key.is_kafka_sink() {
            self.check_sinks_login(key, dependencies)
        } else if key.is_kafka_source() {
            self.check_sources_login(key, dependencies)
        } else {
            None
        }
    }

    fn check_sinks_login(&mut self, key: &Key, dependencies: &mut Vec<Key>) -> Option<()> {
        let sink: KafkaSink = self.read(key).ok()??;
        let route = self.table.sinks().get(sink.metadata.uid.as_str())?;
        let mut lookup = self.lookup(dependencies);
        let current = sink.secret().map(|it| credentials::read(it, key.namespace(), &mut lookup));
        let current = current.unwrap_or_else(|| Ok(Credentials::default()));
        let access = revoked(&route.access, current)?;
        self.stage(Change::PutSink(Arc::new(SinkRoute { access, ..(**route).clone() })));
        Some(())
    }

    fn check_sources_login(&mut self, key: &Key, dependencies: &mut Vec<Key>) -> Option<()> {
        let source: KafkaSource = self.read(key).ok()??;
        let route = self.table.kafka_sources().get(source.metadata.uid.as_str())?;
        let mut lookup = self.lookup(dependencies);
        let current = credentials::of_net(&source.spec.net, key.namespace(), &mut lookup);
        let access = revoked(&route.access, current)?;
        let held = SourceRoute { access, delivery: None, ..(**route).clone() };
        self.stage(Change::PutSource(Arc::new(held)));
        Some(())
    }

    fn check_brokers_login(&mut self, key: &Key, dependencies: &mut Vec<Key>) -> Option<()> {
        let state = self.brokers.get(key)?;
        let route = self.table.brokers().get(&state.uid)?.clone();
        let placement = route.cluster.as_ref()?;
        let (namespace, name) = placement.secret.as_ref()?;
        let current = credentials::read(name, namespace, &mut self.lookup(dependencies));
        let access = revoked(&placement.access, current)?;
        let cluster = Some(Arc::new(Placement { access, ..(**placement).clone() }));
        // The controller's own checks of the log must stop using it too.
        let wanted = self.brokers.get_mut(key)?.log.wanted.as_mut();
        if let Some(wanted) = wanted.filter(|wanted| wanted.cluster == route.cluster) {
            wanted.cluster.clone_from(&cluster);
        }
        self.stage(Change::PutBroker(Arc::new(BrokerRoute { cluster, ..(*route).clone() })));
        Some(())
    }
}

/// What takes the place of `stored`, if its login must go. During a rotation the old one serves
/// until Kafka accepts the new.
fn revoked(stored: &Access, current: Verdict<Credentials>) -> Option<Access> {
    let login = &stored.credentials;
    let stands = login.is_plain_text()
        || login.is_revoked()
        || match current {
            Ok(current) => !current.is_plain_text(),
            // An outage of the API server is not a deletion.
            Err(problem) => ![NOT_FOUND, INVALID].contains(&problem.reason),
        };
    let bootstrap = stored.bootstrap.clone();
    (!stands).then(|| Access { bootstrap, credentials: Credentials::revoked() })
}
