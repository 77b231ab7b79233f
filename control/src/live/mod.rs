//! The part of a status that changes from moment to moment. It is worked out from checkpoints
//! and log bounds when someone asks and never stored, so an idle Broker costs nothing, a busy one
//! causes no writes, and it can tell of storage that is down.

mod inflow;
mod lag;
mod probe;
mod sample;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use switchyard_model::progress::TriggerReport;
use switchyard_model::{BrokerRoute, RoutingTable, Uid, may_be_same_log};
use switchyard_revisions::Routes;
use switchyard_storage::Storage;

use self::probe::Probe;
use self::sample::Sample;
pub use self::sample::Survey;

/// How long one sample of a Broker serves every reader.
const FRESH_FOR: Duration = Duration::from_millis(500);

/// A Broker's last sample. Readers queue at it while one of them takes the next.
type Slot = Arc<tokio::sync::Mutex<Option<Arc<Sample>>>>;

pub struct Observer {
    probe: Probe,
    routes: Routes,
    slots: Mutex<HashMap<Uid, Slot>>,
}

impl Observer {
    pub(crate) fn new(storage: Arc<dyn Storage>, routes: Routes) -> Self {
        Self { probe: Probe::new(storage), routes, slots: Mutex::default() }
    }

    /// Looks at the Brokers and Triggers with these UIDs, all at once and within a few seconds.
    pub async fn survey(&self, uids: &[Uid]) -> Survey {
        let table = self.routes.current();
        let broker_of = |uid| {
            let uid = table.triggers().get(uid).map_or(uid, |trigger| &trigger.broker);
            Some((uid, table.brokers().get(uid)?))
        };
        let brokers: HashMap<_, _> = uids.iter().filter_map(broker_of).collect();
        let samples = join_all(brokers.values().map(|broker| self.sample(broker, &table))).await;
        let samples = brokers.into_keys().cloned().zip(samples).collect();
        Survey { table, samples }
    }

    /// What the owner of each partition last said of a Trigger, as far as storage tells.
    pub async fn partitions(&self, broker: &BrokerRoute, uid: &Uid) -> Vec<(u32, TriggerReport)> {
        let reports = self.probe.reports(broker).await.unwrap_or_default().into_iter();
        let parts = reports.filter_map(|(partition, report)| {
            Some((partition, report.triggers.into_iter().find(|part| part.uid == *uid)?))
        });
        parts.collect()
    }

    async fn sample(&self, broker: &BrokerRoute, table: &RoutingTable) -> Arc<Sample> {
        let slot = self.slot(&broker.uid, table);
        let mut last = slot.lock().await;
        last.take_if(|last| !may_be_same_log(&last.incarnation, &broker.incarnation));
        if let Some(fresh) = last.as_ref().filter(|last| last.taken.elapsed() < FRESH_FOR) {
            return fresh.clone();
        }
        let triggers = table.triggers_of(&broker.uid);
        let sample = Sample::take(&self.probe, broker, &triggers, last.as_deref()).await;
        last.insert(Arc::new(sample)).clone()
    }

    fn slot(&self, broker: &Uid, table: &RoutingTable) -> Slot {
        let mut slots = self.slots.lock();
        if slots.len() > table.brokers().len() {
            slots.retain(|uid, _| table.brokers().contains_key(uid));
        }
        slots.entry(broker.clone()).or_default().clone()
    }
}
