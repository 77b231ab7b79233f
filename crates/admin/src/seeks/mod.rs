//! Seeks, which are replays and skips: asking for one, and reporting its progress.

mod scope;

use std::time::Duration;

use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, Uri};
use axum::routing::{get, post};
use axum::{Json, Router};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use switchyard_control::{Action, Allowance, ApiError, Rights, read_body};
use switchyard_dispatcher::positions::{Positions, SeekProgress};
use switchyard_model::{MoveKind, MoveRequest, RoutingTable};
use switchyard_revisions::append_move;
use switchyard_storage::with_epochs;

use self::scope::{Scope, Subject};
use crate::request::{bad_request, not_found, parameters, refuse, unavailable};
use crate::time;
use crate::{API, Admin};

const MAX_BODY_BYTES: usize = 4096;
const MAX_UNFINISHED: usize = 16;
/// How long an answer waits for the controller, so that what the caller does next comes after.
const CONTROLLER_WAIT: Duration = Duration::from_secs(10);

/// Each decodes all its Broker's checkpoints.
static REQUESTS: Allowance = Allowance::new("requests about replays and skips", 8, 16);

type Names = Path<(String, String)>;

pub(super) fn routes() -> Router<Admin> {
    let mut router = Router::new();
    for subject in [Subject::Trigger, Subject::Broker] {
        let base = format!("{API}/namespaces/{{namespace}}/{}/{{name}}", subject.plural());
        for (word, kind) in [("replay", MoveKind::Replay), ("skip", MoveKind::Skip)] {
            let handler = move |admin, names, rights, request| {
                ask((subject, kind), admin, names, rights, request)
            };
            router = router.route(&format!("{base}/{word}"), post(handler));
        }
        let handler = move |admin, names, uri, rights| report(subject, admin, names, uri, rights);
        router = router.route(&format!("{base}/moves"), get(handler));
    }
    router
}

/// Unknown fields are refused, since a misspelt `until` would skip more than was meant.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Asked {
    since: Option<String>,
    until: Option<String>,
    dry_run: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Options {
    dry_run: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    action: MoveKind,
    dry_run: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    since: Option<Timestamp>,
    until: Timestamp,
    triggers: usize,
    records: u64,
    at_most: u64,
}

async fn ask(
    (subject, kind): (Subject, MoveKind),
    State(admin): State<Admin>,
    Path((namespace, name)): Names,
    rights: Rights,
    request: Request,
) -> Result<(StatusCode, Json<Plan>), ApiError> {
    rights.require(subject.right(Action::write, &namespace, &name)).await?;
    let options: Options = parameters(request.uri())?;
    let (body, _in_memory) = read_body(&rights, request.into_body(), MAX_BODY_BYTES).await?;
    let asked = if body.is_empty() { Ok(Asked::default()) } else { serde_json::from_slice(&body) };
    let asked = asked.map_err(|why| bad_request(format!("cannot read the body: {why}")))?;
    let now = Timestamp::now();
    let (since, until) = asked.period(kind, now).map_err(bad_request)?;

    let _turn = rights.hold(&REQUESTS, 1)?;
    let scope = Scope::find(&admin, subject, &namespace, &name).await?;
    let (storage, log) = (&*admin.storage, &scope.broker.log);
    let find = || async {
        let positions = Positions::read(storage, &scope.broker).await?;
        let offsets =
            time::offsets_between(storage, log, positions.bounds(), (since, until)).await?;
        Ok((offsets, positions))
    };
    let ((offsets, positions), epochs) =
        with_epochs(storage, log, find).await.map_err(unavailable)?;
    let (records, at_most) = match kind {
        MoveKind::Skip => positions.skippable(&scope.triggers, &offsets),
        MoveKind::Replay => {
            let records: u64 = offsets.iter().map(|range| range.end - range.start).sum();
            (records, records.saturating_mul(scope.triggers.len() as u64))
        }
    };
    let mut plan = Plan {
        action: kind,
        dry_run: asked.dry_run || options.dry_run,
        id: None,
        since,
        until: until.unwrap_or(now),
        triggers: scope.triggers.len(),
        records,
        at_most,
    };
    // A skip is how replays are ended, so they must not be able to keep it out.
    let most = if kind == MoveKind::Skip { 2 * MAX_UNFINISHED } else { MAX_UNFINISHED };
    if positions.unfinished_seeks(&scope.triggers) >= most {
        let message = format!(
            "{most} replays and skips are unfinished; wait for them, or end the replays with a skip"
        );
        return Err(refuse(StatusCode::CONFLICT, message));
    }
    if plan.dry_run {
        return Ok((StatusCode::OK, Json(plan)));
    }
    let only = scope.triggers.first().filter(|_| subject == Subject::Trigger);
    let request = MoveRequest {
        broker: scope.broker.uid.clone(),
        incarnation: scope.broker.incarnation.clone(),
        trigger: only.map(|route| route.uid.clone()),
        as_of: scope.revision,
        applied: positions.applied(),
        kind,
        offsets,
        epochs,
    };
    let id = append_move(storage, &admin.routes.current(), &request)
        .await
        .map_err(|error| unavailable(format!("{error}; it may have been stored all the same")))?;
    let (of, by) = (subject.plural(), rights.subject());
    tracing::info!(id, ?kind, of, namespace, name, by, at_most, "stored a replay or skip");
    await_controller(&admin, &scope, id).await;
    plan.id = Some(id);
    Ok((StatusCode::ACCEPTED, Json(plan)))
}

impl Asked {
    /// An end of `None` is the log's.
    fn period(
        &self,
        kind: MoveKind,
        now: Timestamp,
    ) -> Result<(Option<Timestamp>, Option<Timestamp>), String> {
        let read = |field, text: &Option<String>| {
            let time = text.as_deref().map(|text| time::parse(text, now)).transpose();
            time.map_err(|why| format!("{field}: {why}"))
        };
        let since = read("since", &self.since)?;
        let until = read("until", &self.until)?.filter(|&until| until < now);
        match (kind, since) {
            (MoveKind::Replay, None) => Err("since: a replay needs a time to start at".into()),
            (MoveKind::Skip, Some(_)) => Err("since: a skip starts at the oldest event".into()),
            (_, Some(since)) if since > until.unwrap_or(now) => {
                Err(format!("since: {since} is after the end, {}", until.unwrap_or(now)))
            }
            _ => Ok((since, until)),
        }
    }
}

async fn await_controller(admin: &Admin, scope: &Scope, id: u64) {
    let has_it = |table: &RoutingTable| {
        scope.triggers.iter().all(|asked| {
            let route = table.triggers().get(&asked.uid).filter(|route| !route.deleted);
            route.is_none_or(|route| route.moves.last().is_some_and(|last| last.number >= id))
        })
    };
    let mut tables = admin.routes.subscribe();
    let _ = tokio::time::timeout(CONTROLLER_WAIT, tables.wait_for(|table| has_it(table))).await;
}

#[derive(Deserialize)]
struct Which {
    id: Option<u64>,
}

#[derive(Serialize)]
struct Progress {
    id: u64,
    /// `None` unless a route still carries the move.
    action: Option<MoveKind>,
    #[serde(flatten)]
    progress: SeekProgress,
}

async fn report(
    subject: Subject,
    State(admin): State<Admin>,
    Path((namespace, name)): Names,
    uri: Uri,
    rights: Rights,
) -> Result<Json<Progress>, ApiError> {
    rights.require(subject.right(Action::read, &namespace, &name)).await?;
    let which: Which = parameters(&uri)?;
    let _turn = rights.hold(&REQUESTS, 1)?;
    let scope = Scope::find(&admin, subject, &namespace, &name).await?;
    let moves = || scope.triggers.iter().flat_map(|route| &route.moves);
    let Some(id) = which.id.or_else(|| moves().map(|it| it.number).max()) else {
        let message = format!("{namespace}/{name} has had no replay or skip");
        return Err(not_found(message));
    };
    let action = moves().find(|it| it.number == id).map(|it| it.kind);
    let positions = Positions::read(&*admin.storage, &scope.broker).await.map_err(unavailable)?;
    Ok(Json(Progress { id, action, progress: positions.progress_of(id, &scope.triggers) }))
}
