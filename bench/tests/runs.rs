//! Whole runs against a small relay that can be told to misbehave.

use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use axum::{Json, Router};
use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode, Uri};
use http_body_util::Full;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use switchyard_bench::{Backlog, Broken, Load, Neighbours, Plan, Report, Routing};

/// For an event's number: the paths to deliver it to, and the answer to its sender.
type Behaviour = fn(u64) -> (&'static [&'static str], StatusCode);

/// Forty events, ten of them in the warm-up.
fn plan() -> Plan {
    Plan {
        authorities: None,
        load: Load::ConstantRate { per_second: 100 },
        routing: Routing { types: 1, fan_out: 1, check_paths: false },
        data_bytes: 100,
        warm_up: Duration::from_millis(95),
        duration: Duration::from_millis(300),
        drain: Duration::from_secs(60),
        pids: Vec::new(),
    }
}

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

async fn run_against(plan: Plan, behaviour: Behaviour) -> Report {
    let (subscriber, subscriber_url) = listen();
    let client = Client::builder(TokioExecutor::new()).build_http();
    let relay = move |headers: HeaderMap, data: Bytes| async move {
        let id = headers["ce-id"].to_str().unwrap();
        let (paths, status) = behaviour(id.rsplit_once('-').unwrap().1.parse().unwrap());
        for path in paths {
            let request = Request::post(format!("{subscriber_url}{path}")).header("ce-id", id);
            client.request(request.body(Full::new(data.clone())).unwrap()).await.unwrap();
        }
        (status, "the relay's reason")
    };
    switchyard_bench::run(plan, serve(Router::new().fallback(relay)), subscriber).await.unwrap()
}

fn serve(router: Router) -> Uri {
    let (listener, url) = listen();
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    tokio::spawn(axum::serve(listener, router).into_future());
    url.parse().unwrap()
}

#[tokio::test]
async fn a_constant_rate_sends_its_whole_schedule_and_tells_copies_from_duplicates() {
    let mut plan = plan();
    plan.routing.fan_out = 2;
    let report = run_against(plan, |number| match number {
        7 => (&["/a", "/a", "/b"], StatusCode::ACCEPTED),
        _ => (&["/a", "/b"], StatusCode::ACCEPTED),
    })
    .await;
    let counts = report.counts;
    assert_eq!((counts.sent, counts.accepted, counts.delivered), (40, 40, 80));
    assert_eq!((counts.duplicates, counts.lost, counts.errors), (1, 0, 0));
    assert!(report.accept_millis.is_some() && report.delivery_millis.is_some());
}

#[tokio::test]
async fn a_refusal_voids_the_run_even_in_the_warm_up() {
    let report = run_against(plan(), |number| match number {
        0 => (&[], StatusCode::SERVICE_UNAVAILABLE),
        _ => (&["/"], StatusCode::ACCEPTED),
    })
    .await;
    assert_eq!((report.counts.accepted, report.counts.errors), (39, 1));
    assert!(report.failure().unwrap().contains("503 Service Unavailable: the relay's reason"));
}

#[tokio::test]
async fn a_closed_loop_stops_at_its_window_when_nothing_is_delivered() {
    let plan = Plan {
        load: Load::ClosedLoop { connections: 4, window: 4 },
        duration: Duration::from_secs(2),
        drain: Duration::from_secs(2),
        ..plan()
    };
    let report = run_against(plan, |_| (&[], StatusCode::ACCEPTED)).await;
    assert_eq!((report.counts.sent, report.counts.lost), (4, 4));
    assert_eq!(report.failure().unwrap(), "4 deliveries lost, 0 errors");
}

#[tokio::test]
async fn a_broker_that_never_answers_does_not_hang_the_run() {
    let (_silent, url) = listen();
    let plan = Plan { drain: Duration::from_millis(100), ..plan() };
    let report = switchyard_bench::run(plan, url.parse().unwrap(), listen().0).await.unwrap();
    assert_eq!(report.counts.accepted, 0);
    assert!(report.failure().is_some());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_named_process_is_measured() {
    let plan = Plan { pids: vec![std::process::id()], ..plan() };
    let report = run_against(plan, |_| (&["/"], StatusCode::ACCEPTED)).await;
    assert!(report.usage.unwrap().peak_resident_bytes > 1 << 20);
}

#[tokio::test]
async fn an_impossible_plan_is_refused_with_the_cause() {
    let cases = [
        (Plan { load: Load::ConstantRate { per_second: 0 }, ..plan() }, "the rate must be from 1"),
        (Plan { duration: Duration::MAX, ..plan() }, "at most 86400 seconds"),
        (Plan { data_bytes: usize::MAX, ..plan() }, "the size must be at most"),
        (plan(), "not an http or https URL"),
    ];
    for (plan, cause) in cases {
        let error = switchyard_bench::run(plan, Uri::from_static("/path"), listen().0).await;
        let error = error.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn only_a_failing_neighbour_answers() {
    let counts = Broken { hanging: 2, timing_out: 1, failing: 1 };
    let neighbours =
        Neighbours::bind(Ipv4Addr::LOCALHOST.into(), counts, StatusCode::GONE).unwrap();
    let client = Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
    let post =
        |(url, _)| tokio::spawn(client.request(Request::post(url).body(Full::default()).unwrap()));
    let mut requests: Vec<_> = neighbours.triggers().map(post).collect();
    let check = async {
        while neighbours.requests() != counts {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        assert_eq!(requests.pop().unwrap().await.unwrap().unwrap().status(), StatusCode::GONE);
        assert!(requests.iter().all(|request| !request.is_finished()));
    };
    tokio::select! {
        checked = tokio::time::timeout(Duration::from_secs(60), check) => checked.unwrap(),
        Err(error) = neighbours.serve() => panic!("{error}"),
    }
}

#[tokio::test]
async fn a_backlog_counts_what_is_missing_cut_short_or_repeated() {
    let (subscriber, subscriber_url) = listen();
    let (store, mut stored) = tokio::sync::mpsc::unbounded_channel();
    let accept = move |Json(batch): Json<Vec<Value>>| async move {
        batch.into_iter().for_each(|event| store.send(event).unwrap());
    };
    let url = serve(Router::new().fallback(accept));
    let backlog = Backlog::new(100 << 10);
    tokio::spawn(backlog.clone().serve(subscriber));
    backlog.fill_to(&url, None, 3).await.unwrap();
    backlog.fill_to(&url, None, 7).await.unwrap();
    assert!(backlog.fill_to(&url, None, 7).await.is_err());
    assert_eq!(backlog.drain(Duration::ZERO).await.lost, 7);

    let mut events = Vec::new();
    assert_eq!(stored.recv_many(&mut events, 100).await, 7);
    events[0] = events[1].clone();
    events[2]["data"] = "short".into();
    let client = Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
    for event in events {
        let field = |name| event[name].as_str().unwrap().to_owned();
        let request = Request::post(&subscriber_url).header("ce-id", field("id"));
        client.request(request.body(field("data").into()).unwrap()).await.unwrap();
    }
    let drained = backlog.drain(Duration::ZERO).await;
    assert_eq!((drained.accepted, drained.lost, drained.duplicates), (7, 2, 1));
}
