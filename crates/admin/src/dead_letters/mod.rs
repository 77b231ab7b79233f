//! Listing, redriving and purging the dead letters of a Trigger, a Broker or a KafkaSource.

mod query;

use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, body::Body};
use serde::Deserialize;
use serde_json::json;
use switchyard_control::{Action, Allowance, ApiError, Rights, read_body};
use switchyard_delivery::dead_letters::{self, Job, Operation, Owner, Remedy, TriggerName};
use switchyard_model::BrokerRoute;
use switchyard_resources::Kind;

use self::query::Parameters;
use crate::request::{bad_request, no_broker, not_found, parameters, refuse, unavailable};
use crate::{API, Admin};

/// Dead letters hold payloads, so seeing their Broker or source is not right enough.
const SUBRESOURCE: &str = "deadletters";
/// How many Brokers of its namespace are asked for the letters of a Trigger that is gone.
const MAX_BROKERS_SEARCHED: usize = 100;
const MAX_BODY_BYTES: usize = 4096;

/// Each may hold many megabytes.
static LISTINGS: Allowance = Allowance::new("listings of dead letters", 4, 32);
static JOBS: Allowance = Allowance::new("redrives and purges", 4, 16);

/// The kinds that have dead letters.
#[derive(Clone, Copy)]
enum Holder {
    Trigger,
    Broker,
    Source,
}

#[derive(Deserialize)]
struct Named {
    namespace: String,
    name: String,
    job: Option<String>,
}

/// The store that a path names, and the one Trigger in it if it names that.
struct Place {
    owner: Owner,
    log: String,
    trigger: Option<TriggerName>,
}

pub(super) fn routes(admin: &Admin) -> Router {
    let change = |remedy| {
        move |scope, named, uri, rights, body| operate(remedy, scope, named, uri, rights, body)
    };
    let of = |holder: Holder| {
        let plural = holder.kind().plural();
        let path = format!("{API}/namespaces/{{namespace}}/{plural}/{{name}}/{SUBRESOURCE}");
        Router::new()
            .route(&path, get(list).delete(change(Remedy::Purge)))
            .route(&format!("{path}/redrive"), post(change(Remedy::Redrive)))
            .route(&format!("{path}/jobs/{{job}}"), get(progress))
            .with_state(Scope { admin: admin.clone(), holder })
    };
    of(Holder::Trigger).merge(of(Holder::Broker)).merge(of(Holder::Source))
}

#[derive(Clone)]
struct Scope {
    admin: Admin,
    holder: Holder,
}

async fn list(
    State(scope): State<Scope>,
    Path(named): Path<Named>,
    uri: Uri,
    rights: Rights,
) -> Result<Response, ApiError> {
    scope.require(&rights, &named, false).await?;
    let parameters = parameters::<Parameters>(&uri)?;
    let held = rights.hold(&LISTINGS, 1)?;
    let place = scope.find(&named).await?;
    to_the_end(async move {
        let paging = parameters.paging();
        let selection = parameters.selection(named.namespace, place.trigger).await?;
        let page = dead_letters::list(&*scope.admin.storage, &place.log, &selection, paging).await;
        Ok(Json(page.map_err(unavailable)?).into_response().map(|body| held.until_sent(body)))
    })
    .await
}

/// Filters run on if the caller leaves, so the work that has its allowance must too.
async fn to_the_end(
    work: impl Future<Output = Result<Response, ApiError>> + Send + 'static,
) -> Result<Response, ApiError> {
    let done = tokio::spawn(work).await;
    done.map_err(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

async fn progress(
    State(scope): State<Scope>,
    Path(named): Path<Named>,
    rights: Rights,
) -> Result<Json<Job>, ApiError> {
    scope.require(&rights, &named, false).await?;
    let id = named.job.as_deref().unwrap_or_default();
    // The letters of a Trigger that is gone no longer tell its Broker, once they are purged.
    let logs = match scope.find(&named).await {
        Ok(place) => vec![place.log],
        Err(_) if matches!(scope.holder, Holder::Trigger) => {
            scope.neighbours(&named.namespace).into_iter().map(|place| place.log).collect()
        }
        Err(error) => return Err(error),
    };
    for log in logs {
        let job = dead_letters::job(&*scope.admin.storage, &log, id).await;
        if let Some(job) = job.map_err(unavailable)? {
            return Ok(Json(job));
        }
    }
    Err(not_found(format!("there is no recent job {id:?}")))
}

async fn operate(
    remedy: Remedy,
    State(scope): State<Scope>,
    Path(named): Path<Named>,
    uri: Uri,
    rights: Rights,
    body: Body,
) -> Result<Response, ApiError> {
    scope.require(&rights, &named, true).await?;
    // To ignore a `dryRun` or a filter that is sent there would touch too much.
    if !matches!(read_body(&rights, body, MAX_BODY_BYTES).await?.0.trim_ascii(), b"" | b"{}") {
        let message = "parameters go in the query, and the body must be empty";
        return Err(bad_request(message));
    }
    let parameters = parameters::<Parameters>(&uri)?;
    parameters.refuse_paging()?;
    let held = rights.hold(&JOBS, 1)?;
    let Admin { storage, routes, intake, .. } = scope.admin.clone();
    // A Trigger that was just made anew must not be taken for its namesake.
    routes.catch_up().await.map_err(unavailable)?;
    let Place { owner, log, trigger } = scope.find(&named).await?;
    to_the_end(async move {
        let is_dry_run = parameters.is_dry_run();
        let selection = parameters.selection(named.namespace, trigger).await?;
        let operation = Operation { storage, routes, intake, owner, log, remedy, selection };
        if is_dry_run {
            let mut estimate = json!(operation.estimate().await.map_err(unavailable)?);
            estimate["dryRun"] = true.into();
            return Ok(Json(estimate).into_response());
        }
        let job = operation.start(held).await.map_err(unavailable)?;
        let (caller, path) = (rights.subject(), uri.to_string());
        tracing::info!(caller, path, job = job.id, ?remedy, "a job on dead letters began");
        Ok((StatusCode::ACCEPTED, Json(job)).into_response())
    })
    .await
}

impl Scope {
    async fn require(&self, rights: &Rights, named: &Named, writes: bool) -> Result<(), ApiError> {
        let (group, plural) = (self.holder.kind().group(), self.holder.kind().plural());
        let action =
            if writes { Action::write(group, plural) } else { Action::read(group, plural) };
        let action = action.subresource(SUBRESOURCE).within(&*named.namespace).named(&named.name);
        rights.require(action).await
    }

    async fn find(&self, Named { namespace, name, .. }: &Named) -> Result<Place, ApiError> {
        let table = self.admin.routes.current();
        match self.holder {
            Holder::Broker => {
                let broker = table.broker_named(namespace, name);
                broker.map(|it| Place::of(it)).ok_or_else(|| no_broker(namespace, name))
            }
            Holder::Source => {
                let mut sources = table.kafka_sources().values();
                let source = sources.find(|it| it.namespace == *namespace && it.name == *name);
                let absent = format!("there is no KafkaSource {namespace}/{name}");
                let source = source.ok_or_else(|| not_found(absent))?;
                let log = source.dead_letters.name.clone();
                Ok(Place { owner: Owner::Source, log, trigger: None })
            }
            Holder::Trigger => {
                let trigger = (namespace.clone(), name.clone());
                let broker = (table.triggers().values())
                    .find(|it| !it.deleted && it.namespace == *namespace && it.name == *name)
                    .and_then(|route| table.brokers().get(&route.broker));
                let place = match broker {
                    Some(broker) => Place::of(broker),
                    None => self.last_home_of(&trigger).await?,
                };
                Ok(Place { trigger: Some(trigger), ..place })
            }
        }
    }

    /// Letters outlive their Trigger.
    async fn last_home_of(&self, trigger: &TriggerName) -> Result<Place, ApiError> {
        let (namespace, name) = trigger;
        for place in self.neighbours(namespace) {
            let counts = dead_letters::counts(&self.admin.storage, &place.log).await;
            if counts.map_err(unavailable)?.contains_key(trigger) {
                return Ok(place);
            }
        }
        let message = format!(
            "there is no Trigger {namespace}/{name}, and no dead letter of it was found in its \
             namespace; if its Broker is elsewhere, name the Broker"
        );
        Err(not_found(message))
    }

    fn neighbours(&self, namespace: &str) -> Vec<Place> {
        let table = self.admin.routes.current();
        let brokers = table.brokers().values().filter(|broker| broker.namespace == namespace);
        brokers.take(MAX_BROKERS_SEARCHED).map(|broker| Place::of(broker)).collect()
    }
}

impl Holder {
    fn kind(self) -> Kind {
        match self {
            Self::Trigger => Kind::Trigger,
            Self::Broker => Kind::Broker,
            Self::Source => Kind::KafkaSource,
        }
    }
}

impl Place {
    fn of(broker: &BrokerRoute) -> Self {
        let (owner, log) = (Owner::Broker(broker.uid.clone()), broker.dead_letters.name.clone());
        Self { owner, log, trigger: None }
    }
}
