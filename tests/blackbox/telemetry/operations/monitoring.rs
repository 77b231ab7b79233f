//! config/monitoring, against promtool and against what a server emits.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{Message, Reply, Subscriber, eventually};
use switchyard_testkit::process::Installation;

scenarios!(embedded: promtool_accepts_alerts_and_dashboard, every_name_in_a_query_is_emitted);

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/monitoring");
const ALERTS: &str = include_str!("../../../../config/monitoring/alerts.yaml");
const ALERT_TESTS: &str = include_str!("../../../../config/monitoring/alerts_test.yaml");
const DASHBOARD: &str = include_str!("../../../../config/monitoring/dashboard.json");
const GUIDE: &str = include_str!("../../../../docs/operations.md");
const OUTCOMES: [&str; 2] =
    [include_str!("../../../../docs/metrics.md"), include_str!("../../../../docs/events.md")];
/// Prometheus adds them.
const TARGET_LABELS: [&str; 2] = ["job", "instance"];

/// The labels of each metric.
type Emitted = BTreeMap<String, BTreeSet<String>>;

fn dashboard_queries() -> Result<Vec<String>> {
    let dashboard: Value = serde_json::from_str(DASHBOARD)?;
    let members = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let targets = members(&dashboard["panels"]).into_iter().flat_map(|it| members(&it["targets"]));
    let mut queries: Vec<String> = Vec::new();
    for target in targets {
        let query = target["expr"].as_str().context("a target with no query")?;
        queries.push(query.replace("$__rate_interval", "5m"));
    }
    for variable in members(&dashboard["templating"]["list"]) {
        let call = variable["query"].as_str().and_then(|it| it.strip_prefix("label_values("));
        if let Some((series, label)) = call.and_then(|it| it.strip_suffix(')')?.rsplit_once(", ")) {
            queries.push(format!("count by ({label}) ({series})"));
        }
    }
    ensure!(!queries.is_empty());
    Ok(queries)
}

fn alert_queries() -> impl Iterator<Item = String> {
    ALERTS.split("expr:").skip(1).map(|rest| {
        rest.lines().take_while(|line| !line.contains(": ")).collect::<Vec<_>>().join(" ")
    })
}

async fn promtool_accepts_alerts_and_dashboard(site: &Installation) -> Result<()> {
    let queries = dashboard_queries()?.into_iter().enumerate();
    let rules = queries.map(|(at, expr)| json!({"record": format!("query{at}"), "expr": expr}));
    let rules = json!({"groups": [{"name": "dashboard", "rules": Value::from_iter(rules)}]});
    site.write("dashboard.yaml", &rules.to_string())?;
    let (alerts, tests) = (format!("{FOLDER}/alerts.yaml"), format!("{FOLDER}/alerts_test.yaml"));
    for args in [&["check", "rules", &alerts, "dashboard.yaml"][..], &["test", "rules", &tests]] {
        let mut promtool = Command::new("promtool");
        promtool.args(args);
        let done = site.spawn(promtool)?.finish().await?;
        ensure!(done.status.success(), "{}{}", done.stdout, done.stderr);
    }
    for alert in ALERTS.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        ensure!(ALERT_TESTS.contains(&format!("- alertname: {alert}\n")), "{alert} has no test");
        ensure!(GUIDE.contains(&format!("`{alert}`")), "docs/operations.md lacks {alert}");
    }
    Ok(())
}

async fn every_name_in_a_query_is_emitted(site: &Installation) -> Result<()> {
    let node = site.start(&[]).await?;
    let cx = &node.context;
    let hanging = Subscriber::start(|_| Reply::hang())?;
    let replying = Subscriber::start(|request| match request.id.as_str() {
        "first" => Reply::new(200, Message::event("reply")),
        _ => Reply::accept(),
    })?;
    let inlet = cx.open_with(&cx.trigger("replying", &replying.url)).await?;
    cx.ready(&cx.trigger("hanging", &hanging.url)).await?;
    cx.ready(&cx.trigger("paused", &hanging.url).option("paused", "true")).await?;
    let faulty = json!([{"cesql": "INT(type) > 1"}]);
    cx.ready(&cx.trigger("faulty", &hanging.url).filters(faulty)).await?;
    inlet.send(Message::event("first")).await?;
    inlet.post(Message::default()).await?.expect_status(400)?;

    let queries: Vec<_> = dashboard_queries()?.into_iter().chain(alert_queries()).collect();
    eventually("every metric to appear", async || {
        let emitted = emitted_in(&node.target().metrics().await?.0);
        queries.iter().try_for_each(|query| check(query, &emitted).context(query.clone()))
    })
    .await?;
    node.kill().await
}

fn emitted_in(exposition: &str) -> Emitted {
    let mut emitted = Emitted::from([("up".into(), BTreeSet::new())]);
    for line in exposition.lines().filter(|line| !line.starts_with('#')) {
        let bare = without_strings(line.rsplit_once(' ').unwrap_or_default().0);
        let mut names = words(&bare).map(String::from);
        emitted.entry(names.next().unwrap_or_default()).or_default().extend(names);
    }
    emitted
}

/// Each label in the query must be on every metric in it.
fn check(query: &str, emitted: &Emitted) -> Result<()> {
    let bare = without_strings(query);
    let lists = [("{", '}'), ("by (", ')'), ("on (", ')')].into_iter().flat_map(|(open, close)| {
        bare.split(open).skip(1).filter_map(move |rest| rest.split(close).next())
    });
    let labels: BTreeSet<_> = lists.flat_map(words).collect();
    let is_call = |word| bare.contains(&format!("{word}("));
    let is_metric =
        |word: &&str| word.contains('_') && !labels.contains(word) && !is_call(word.to_string());
    let metrics: Vec<_> = words(&bare).filter(is_metric).collect();
    ensure!(!metrics.is_empty(), "it names no metric");
    for metric in metrics {
        let own = emitted.get(metric).with_context(|| format!("{metric} is not emitted"))?;
        for label in labels.iter().filter(|label| !TARGET_LABELS.contains(label)) {
            ensure!(own.contains(*label), "{metric} has no label {label}");
        }
    }
    // Some outcomes take an outage to provoke, so the manual stands in for the server.
    let matchers = query.split("outcome=").skip(1).filter_map(|rest| rest.split('"').nth(1));
    for outcome in matchers.flat_map(|values| values.split('|')) {
        let is_known = OUTCOMES.iter().any(|page| page.contains(&format!("`{outcome}`")));
        ensure!(is_known, "there is no outcome {outcome}");
    }
    Ok(())
}

fn without_strings(text: &str) -> String {
    text.split('"').step_by(2).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}
