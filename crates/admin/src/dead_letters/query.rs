//! The query of a request about dead letters.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use switchyard_control::ApiError;
use switchyard_delivery::dead_letters::{Paging, Selection, TriggerName};
use switchyard_model::Offset;
use switchyard_resources::Filter;
use switchyard_runtime::off_thread;

use crate::request::bad_request;
use crate::time::to_millis;

const DEFAULT_LISTED: usize = 100;
const MAX_LISTED: usize = 10_000;

/// An unknown one is refused, since a misspelt filter would have a purge take everything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Parameters {
    trigger: Option<String>,
    /// Of a guest Trigger.
    trigger_namespace: Option<String>,
    id: Option<String>,
    r#type: Option<String>,
    status: Option<u16>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    offset: Option<Offset>,
    before: Option<Offset>,
    filter: Option<String>,
    limit: Option<usize>,
    r#continue: Option<Offset>,
    order: Option<Order>,
    dry_run: Option<DryRun>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    Oldest,
    Newest,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum DryRun {
    #[serde(alias = "All")]
    True,
    False,
}

impl Parameters {
    pub(super) fn is_dry_run(&self) -> bool {
        self.dry_run == Some(DryRun::True)
    }

    pub(super) fn paging(&self) -> Paging {
        Paging {
            limit: self.limit.unwrap_or(DEFAULT_LISTED).min(MAX_LISTED),
            resume: self.r#continue,
            newest_first: self.order == Some(Order::Newest),
        }
    }

    pub(super) fn refuse_paging(&self) -> Result<(), ApiError> {
        if self.limit.is_some() || self.r#continue.is_some() || self.order.is_some() {
            return Err(bad_request("limit, continue and order are only for listings"));
        }
        Ok(())
    }

    /// `named` is the Trigger that the path names. Checking the filters can be slow.
    pub(super) async fn selection(
        self,
        namespace: String,
        named: Option<TriggerName>,
    ) -> Result<Selection, ApiError> {
        off_thread(move || self.select(&namespace, named)).await
    }

    fn select(&self, namespace: &str, named: Option<TriggerName>) -> Result<Selection, ApiError> {
        if self.trigger_namespace.is_some() && self.trigger.is_none() {
            return Err(bad_request("triggerNamespace needs trigger"));
        }
        if named.is_some() && self.trigger.is_some() {
            return Err(bad_request("the path names a Trigger already"));
        }
        let namespace = self.trigger_namespace.as_deref().unwrap_or(namespace);
        let asked = self.offset.map_or(0..Offset::MAX, |it| it..it.saturating_add(1));
        Ok(Selection {
            trigger: named.or(self.trigger.clone().map(|name| (namespace.to_owned(), name))),
            id: self.id.clone(),
            status: self.status,
            since: self.since.map(to_millis),
            until: self.until.map(to_millis),
            offsets: Some(asked.start..asked.end.min(self.before.unwrap_or(Offset::MAX))),
            filters: self.filters().map_err(|why| bad_request(format!("filter: {why}")))?,
        })
    }

    fn filters(&self) -> Result<Vec<Filter>, String> {
        let parsed = serde_json::from_str(self.filter.as_deref().unwrap_or("[]"));
        let entries = match parsed.map_err(|why| format!("not JSON: {why}"))? {
            list @ Value::Array(_) => list,
            one => Value::Array(vec![one]),
        };
        let mut filters: Vec<Filter> =
            serde_json::from_value(entries).map_err(|why| why.to_string())?;
        switchyard_filter::check_all(&filters)
            .map_err(|(at, why)| format!("[{at}].{}: {}", why.path, why.message))?;
        filters.extend(self.r#type.clone().map(|it| Filter::Exact([("type".into(), it)].into())));
        Ok(filters)
    }
}
