use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use switchyard_model::RetryPolicy;

use crate::rig::*;

fn of_type(kind: impl ToString) -> Value {
    json!({"spec": {"filter": {"attributes": {"type": kind.to_string()}}}})
}

#[tokio::test]
async fn only_a_filter_edit_adds_a_version_and_it_starts_at_the_end() {
    let (disk, node) = start().await;
    let log = node.broker_route(&node.ready(broker("b")).await).unwrap().log.clone();
    disk.append(&log, 3).await;
    let made = node.ready(trigger("t", "b")).await;
    let first = node.route(&made).unwrap().rules[0].clone();
    assert_eq!((&first.from, first.revision), (&vec![3], node.routes.current().revision));

    disk.append(&log, 4).await;
    node.patch(&made, json!({"spec": {"subscriber": {"uri": "http://moved.test/x"}}})).await;
    let moved = node.reaches(&made, "True").await;
    let route = node.route(&made).unwrap();
    assert_eq!(moved["status"]["subscriberUri"], "http://moved.test/x");
    assert_eq!(route.delivery.as_ref().unwrap().subscriber.url.expose(), "http://moved.test/x");
    assert_eq!(route.rules, std::slice::from_ref(&first));

    node.reaches(&node.patch(&made, of_type("a")).await, "True").await;
    let rules = node.route(&made).unwrap().rules.clone();
    assert_eq!((&rules[0], &rules[1].from), (&first, &vec![7]));
    assert_eq!(rules[1].revision, node.routes.current().revision);
    assert_eq!(rules[1].rule.attributes["type"], "a");

    node.delete(&made).await;
    let namesake = node.ready(trigger("t", "b")).await;
    assert!(node.route(&made).is_none());
    assert_eq!(node.route(&namesake).unwrap().rules.len(), 1);
}

#[tokio::test]
async fn a_trigger_that_waited_starts_in_the_revision_of_its_broker() {
    let (_disk, node) = start().await;
    let made = node.reaches(&node.create(trigger("t", "b")).await, "BrokerDoesNotExist").await;
    let next = node.routes.current().revision + 1;
    node.ready(broker("b")).await;
    assert_eq!(node.route(&made).unwrap().rules[0].revision, next);
    node.reaches(&made, "True").await;
}

#[tokio::test]
async fn triggers_beyond_one_batch_miss_nothing_of_a_broker_that_is_made_anew() {
    let (disk, node) = start().await;
    let old = node.ready(broker("b")).await;
    let made = join_all((0..1000).map(|n| node.create(trigger(&format!("t{n}"), "b")))).await;
    node.control.settled().await;
    let ((), new) = tokio::join!(biased; node.delete(&old), node.ready(broker("b")));
    let new = node.broker_route(&new).unwrap();
    disk.append(&new.log, 1).await;
    node.control.settled().await;
    for trigger in &made {
        let route = node.route(trigger).unwrap();
        assert_eq!((&route.broker, route.rules[0].start(0)), (&new.uid, 0));
    }
}

#[tokio::test]
async fn a_triggers_delivery_replaces_the_brokers_whole() {
    let (_disk, node) = start().await;
    let delivery = json!({"retry": 4, "deadLetterSink": {"uri": "http://dead.test/"}});
    let parent = node.ready(with(broker("b"), "spec delivery", delivery)).await;
    let heir = node.ready(trigger("heir", "b")).await;
    let own = json!({"backoffPolicy": "linear", "backoffDelay": "PT2S", "format": "json"});
    let own = node.ready(with(trigger("own", "b"), "spec delivery", own)).await;
    assert_eq!(heir["status"]["deadLetterSinkUri"], "http://dead.test/");

    node.reaches(&node.patch(&parent, json!({"spec": {"delivery": {"retry": 6}}})).await, "True")
        .await;
    let delivery = |trigger| node.route(trigger).unwrap().delivery.clone().unwrap();
    assert_eq!(delivery(&heir).retry.retries, 6);
    let delay = Duration::from_secs(2);
    assert_eq!(delivery(&own).retry, RetryPolicy { linear: true, delay, ..Default::default() });
    assert!(delivery(&own).structured && delivery(&own).dead_letter_sink.is_none());
}

#[tokio::test]
async fn versions_with_a_backlog_are_capped_and_those_without_are_pruned() {
    let (disk, node) = start().await;
    let log = node.broker_route(&node.ready(broker("busy")).await).unwrap().log.clone();
    node.ready(broker("empty")).await;
    let (busy, empty) =
        (node.ready(trigger("t", "busy")).await, node.ready(trigger("u", "empty")).await);
    disk.append(&log, 1).await;
    for n in 1..=64 {
        let (edited, _) =
            tokio::join!(node.patch(&empty, of_type(n)), node.patch(&busy, of_type(n)));
        node.reaches(&busy, if n < 64 { "True" } else { "TooManyFilterVersions" }).await;
        node.reaches(&edited, "True").await;
    }
    let held = node.route(&busy).unwrap();
    assert_eq!((held.rules.len(), held.delivery.is_some()), (64, true));
    let pruned = node.route(&empty).unwrap();
    assert!(pruned.rules.len() < 64);
    assert_eq!(pruned.rules.last().unwrap().rule.attributes["type"], "64");
}

#[tokio::test]
async fn many_triggers_share_revisions_and_one_more_touches_no_other() {
    let (disk, node) = start().await;
    node.ready(broker("b")).await;
    let made = join_all((0..2000).map(|n| node.create(trigger(&format!("t{n}"), "b")))).await;
    for trigger in &made {
        node.reaches(trigger, "True").await;
    }
    let table = node.routes.current();
    assert_eq!(table.triggers().len(), 2000);
    assert!(table.revision < 200, "{} revisions", table.revision);
    assert!(disk.storage.logs_given_to("bounds").len() < 200);

    let before = node.get(TRIGGERS).await;
    node.ready(trigger("z", "b")).await;
    assert_eq!(node.routes.current().revision, table.revision + 1);
    assert!(
        node.get(TRIGGERS).await["items"].as_array().unwrap()[..2000]
            == before["items"].as_array().unwrap()[..]
    );
}

#[tokio::test]
async fn routes_end_up_matching_the_objects_after_random_changes_and_restarts() {
    let (disk, mut node) = start().await;
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..300 {
        let n = random.u8(..6);
        let (b, t) =
            (broker(&format!("b{}", n % 2)), trigger(&format!("t{n}"), &format!("b{}", n % 2)));
        let (code, _) = match random.u8(..20) {
            0 => {
                node.control.shutdown().await;
                node = disk.try_start(config()).await.unwrap();
                node.control.settled().await;
                continue;
            }
            1..=3 => node.call("POST", BROKERS, &b).await,
            4 => node.call("DELETE", &path_of(&b), &Value::Null).await,
            5..=10 => node.call("POST", TRIGGERS, &t).await,
            11..=13 => node.call("DELETE", &path_of(&t), &Value::Null).await,
            _ => node.call("PATCH", &path_of(&t), &of_type(random.u8(..3))).await,
        };
        assert!(matches!(code, 200 | 201 | 404 | 409), "{code}");
    }
    node.call("POST", BROKERS, &broker("b0")).await;
    node.control.settled().await;

    let (table, mut routed) = (node.routes.current(), 0);
    assert_eq!(table.brokers().len(), node.names(BROKERS).await.len());
    for trigger in node.get(TRIGGERS).await["items"].as_array().unwrap() {
        let broker = table.broker_named("ns", trigger["spec"]["broker"].as_str().unwrap());
        let route = node.route(trigger);
        assert_eq!(route.as_ref().map(|it| &it.broker), broker.map(|it| &it.uid));
        assert_eq!(condition(trigger, "Ready")["status"] == "True", route.is_some());
        let Some(route) = route else { continue };
        let in_force = json!(route.rules.last().unwrap().rule.attributes);
        assert_eq!(in_force["type"], trigger["spec"]["filter"]["attributes"]["type"]);
        routed += 1;
    }
    assert!(routed > 0 && routed == table.triggers().len());
}
