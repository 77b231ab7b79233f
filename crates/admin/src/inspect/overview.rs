//! Every Broker and Trigger that the caller may read, worst first, searched and paged.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::Uri;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use switchyard_control::{Allowance, ApiError, Rights, Survey};
use switchyard_delivery::traffic::Rates;
use switchyard_model::{BrokerRoute, RoutingTable, TriggerRoute, Uid};
use switchyard_resources::Kind;
use switchyard_runtime::off_thread;
use tokio::time::{Instant, timeout_at};

use super::readable;
use super::rows::{BrokerRow, Health, LetterCounts, Sums, TriggerRow, count_letters};
use crate::Admin;
use crate::request::{at_most, parameters};

const MAX_ROWS: usize = 500;
const MAX_SEARCH_BYTES: usize = 512;
const CONCURRENT_COUNTS: usize = 8;
/// For the dead letters of all Brokers together.
const COUNTING_TIME: Duration = Duration::from_secs(4);

static RUNNING: Allowance = Allowance::new("overviews", 8, 32);

#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Wanted {
    /// Words, each of which a row must hold.
    q: String,
    /// Unlike the others, it narrows the totals too.
    namespace: String,
    /// As `NS/NAME`.
    broker: String,
    troubled: bool,
    offset: usize,
    limit: usize,
    broker_limit: usize,
}

impl Default for Wanted {
    fn default() -> Self {
        let (q, namespace, broker) = Default::default();
        Self { q, namespace, broker, troubled: false, offset: 0, limit: 50, broker_limit: 50 }
    }
}

#[derive(Serialize)]
pub(super) struct Overview {
    time: Timestamp,
    totals: Totals,
    brokers: Page<BrokerRow>,
    triggers: Page<TriggerRow>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Totals {
    brokers: usize,
    accepted_per_second: f64,
    /// How many Triggers are in each.
    states: BTreeMap<&'static str, usize>,
    #[serde(flatten)]
    sums: Sums,
}

#[derive(Serialize)]
struct Page<T> {
    total: usize,
    offset: usize,
    items: Vec<T>,
}

/// A Broker, and what the caller may see of it.
struct Visible {
    broker: Arc<BrokerRoute>,
    /// A guest sees its own Triggers, but not its host.
    itself: bool,
    triggers: Vec<Arc<TriggerRoute>>,
}

pub(super) async fn overview(
    State(admin): State<Admin>,
    rights: Rights,
    uri: Uri,
) -> Result<Json<Overview>, ApiError> {
    let wanted: Wanted = parameters(&uri)?;
    at_most("limit", wanted.limit, MAX_ROWS)?;
    at_most("brokerLimit", wanted.broker_limit, MAX_ROWS)?;
    at_most("the size of q", wanted.q.len(), MAX_SEARCH_BYTES)?;
    let held = rights.hold(&RUNNING, 1)?;
    let visible = visible(&admin.routes.current(), &rights, &wanted.namespace).await?;
    let uids: Vec<_> = visible.iter().map(|it| it.broker.uid.clone()).collect();
    let letters = count_all(&admin, &visible);
    let (survey, rates, letters) =
        tokio::join!(admin.observer.survey(&uids), admin.traffic.rates(), letters);
    let overview = off_thread(move || {
        let _held = held;
        let (brokers, triggers) = rows(visible.into_iter().zip(letters), &survey, &rates);
        wanted.choose(brokers, triggers)
    });
    Ok(Json(overview.await))
}

async fn count_all(admin: &Admin, visible: &[Visible]) -> Vec<Option<LetterCounts>> {
    let deadline = Instant::now() + COUNTING_TIME;
    let count = |it: &Visible| {
        let broker = it.broker.clone();
        async move { timeout_at(deadline, count_letters(&admin.storage, &broker)).await.ok()? }
    };
    let counts: Vec<_> = visible.iter().map(count).collect();
    stream::iter(counts).buffered(CONCURRENT_COUNTS).collect().await
}

async fn visible(
    table: &RoutingTable,
    rights: &Rights,
    only: &str,
) -> Result<Vec<Visible>, ApiError> {
    let is_wanted = |namespace: &&str| only.is_empty() || *namespace == only;
    let hosts = table.brokers().values().map(|it| it.namespace.as_str()).filter(is_wanted);
    let owners = table.triggers().values().map(|it| it.namespace.as_str()).filter(is_wanted);
    let (hosts, owners) = (hosts.collect(), owners.collect());
    let (hosts, owners) = tokio::try_join!(
        readable(rights, Kind::Broker, hosts),
        readable(rights, Kind::Trigger, owners)
    )?;
    let visible = table.brokers().values().map(|broker| {
        let all = table.triggers_of(&broker.uid);
        let triggers = all.values().filter(|it| !it.deleted && owners.contains(&it.namespace));
        let (itself, triggers) = (hosts.contains(&broker.namespace), triggers.cloned().collect());
        Visible { broker: broker.clone(), itself, triggers }
    });
    Ok(visible.filter(|it| it.itself || !it.triggers.is_empty()).collect())
}

fn rows(
    visible: impl Iterator<Item = (Visible, Option<LetterCounts>)>,
    survey: &Survey,
    rates: &HashMap<Uid, Rates>,
) -> (Vec<BrokerRow>, Vec<TriggerRow>) {
    let (mut brokers, mut all) = (Vec::new(), Vec::new());
    for (Visible { broker, itself, triggers }, letters) in visible {
        let first = all.len();
        all.extend(triggers.iter().filter_map(|route| {
            let rates = rates.get(&route.uid).copied().unwrap_or_default();
            let status = survey.trigger(&route.uid)?;
            Some(TriggerRow::new(route, &broker, status, rates, letters.as_ref()))
        }));
        brokers.extend(
            itself.then(|| BrokerRow::new(&broker, survey, &all[first..], letters.as_ref())),
        );
    }
    (brokers, all)
}

impl Wanted {
    fn choose(&self, mut brokers: Vec<BrokerRow>, mut triggers: Vec<TriggerRow>) -> Overview {
        let mut states = BTreeMap::new();
        triggers.iter().for_each(|row| *states.entry(row.state).or_default() += 1);
        let accepted = brokers.iter().filter_map(|row| row.accepted_per_second);
        let accepted_per_second = accepted.fold(0.0, |sum, rate| sum + rate);
        let sums = Sums::of(&triggers);
        let totals = Totals { brokers: brokers.len(), accepted_per_second, states, sums };

        triggers.retain(|row| {
            let TriggerRow { namespace, name, state, subscriber, .. } = row;
            let subscriber = subscriber.as_deref().unwrap_or_default();
            let text = || format!("{namespace}/{name} {state} {subscriber}");
            self.takes((&row.broker_namespace, &row.broker), row.health, text)
        });
        triggers.sort_unstable_by(|a, b| a.rank().cmp(&b.rank()));
        let hosts = hosts_of(&triggers);
        brokers.retain(|row| {
            hosts.contains(&(&row.namespace, &row.name))
                || self.takes((&row.namespace, &row.name), row.health, || row.state.into())
        });
        brokers.sort_unstable_by(|a, b| a.rank().cmp(&b.rank()));
        let total = triggers.len();
        let items: Vec<_> = triggers.into_iter().skip(self.offset).take(self.limit).collect();
        Overview {
            time: Timestamp::now(),
            totals,
            brokers: self.first_brokers(brokers, &items),
            triggers: Page { total, offset: self.offset, items },
        }
    }

    /// The Brokers of the `shown` Triggers are always among them.
    fn first_brokers(&self, brokers: Vec<BrokerRow>, shown: &[TriggerRow]) -> Page<BrokerRow> {
        let (total, hosts) = (brokers.len(), hosts_of(shown));
        let kept = brokers.into_iter().enumerate().filter(|(at, row)| {
            *at < self.broker_limit || hosts.contains(&(&row.namespace, &row.name))
        });
        Page { total, offset: 0, items: kept.map(|(_, row)| row).collect() }
    }

    fn takes(&self, broker: (&str, &str), health: Health, text: impl Fn() -> String) -> bool {
        let holds_words = || {
            let text = format!("{}/{} {}", broker.0, broker.1, text()).to_lowercase();
            self.q.to_lowercase().split_whitespace().all(|word| text.contains(word))
        };
        (self.broker.is_empty() || self.broker.split_once('/') == Some(broker))
            && (!self.troubled || health != Health::Ok)
            && (self.q.is_empty() || holds_words())
    }
}

fn hosts_of(triggers: &[TriggerRow]) -> HashSet<(&String, &String)> {
    triggers.iter().map(|row| (&row.broker_namespace, &row.broker)).collect()
}
