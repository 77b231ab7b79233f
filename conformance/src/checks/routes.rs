//! Named routes and fallbacks: who gets an event that several Triggers match, or none.

use anyhow::Result;
use serde_json::json;

use super::admission::expect_refused;
use crate::{Board, ClosedPort, Context, Message, Resource, Subscriber, TEST_KINDS};

register! {
    Extensions: [
        route_gives_an_event_to_its_lowest_matching_order,
        route_fallback_ignores_triggers_outside_its_route,
        route_fallback_of_a_broker_gets_what_nothing_matched,
        route_claims_hold_while_a_subscriber_fails,
        route_claims_hold_while_a_trigger_is_not_ready,
        route_claims_outlast_edits_and_deletion_for_a_fallback_that_is_behind,
        route_annotations_that_are_invalid_are_refused,
    ],
}

const ROUTE: &str = "switchyard.dev/route";
const ORDER: &str = "switchyard.dev/route-order";
const FALLBACK: &str = "switchyard.dev/fallback";

/// Matches the events whose ids start like this.
fn taking(trigger: Resource, prefix: &str) -> Resource {
    trigger.filters(json!([{ "prefix": { "id": prefix } }]))
}

fn routed(trigger: Resource, route: &str, order: u32) -> Resource {
    trigger.annotate(ROUTE, route).annotate(ORDER, &order.to_string())
}

fn fallback(trigger: Resource) -> Resource {
    trigger.annotate(FALLBACK, "true")
}

async fn send(board: &Board<'_>, ids: &str) -> Result<()> {
    board.inlet.send_all(ids.split(' ').map(Message::event)).await
}

/// Makes the Trigger deliver by way of an object, so that it is Ready only while that exists.
fn by_reference(cx: &Context, board: &Board<'_>, trigger: Resource) -> (Resource, Resource) {
    let status = json!({ "address": { "url": board.url(trigger.name()) } });
    let sink = cx.object(TEST_KINDS, "Receiver", trigger.name()).field("status", status);
    (trigger.spec("subscriber", json!({ "ref": sink.reference() })), sink)
}

async fn route_gives_an_event_to_its_lowest_matching_order(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    let triggers = [
        routed(taking(board.trigger("wide"), "a"), "main", 100),
        routed(taking(board.trigger("middle"), "ab"), "main", 20),
        routed(taking(board.trigger("twin"), "ab"), "main", 20),
        routed(taking(board.trigger("narrow"), "abc"), "main", 3),
        routed(taking(board.trigger("other-route"), "ab"), "other", 50),
        taking(board.trigger("no-route"), "a"),
    ];
    board.add(&triggers).await?;
    send(&board, "a ab abc x").await?;
    let expected = [
        ("narrow", "abc"),
        ("middle", "ab"),
        ("twin", "ab"),
        ("wide", "a"),
        ("other-route", "ab abc"),
        ("no-route", "a ab abc"),
    ];
    board.expect(&expected).await
}

async fn route_fallback_ignores_triggers_outside_its_route(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    let triggers = [
        routed(taking(board.trigger("a"), "a"), "main", 1000),
        taking(board.trigger("b"), "b"),
        fallback(board.trigger("rest").annotate(ROUTE, "main")),
    ];
    board.add(&triggers).await?;
    send(&board, "a b c").await?;
    board.expect(&[("a", "a"), ("b", "b"), ("rest", "b c")]).await
}

async fn route_fallback_of_a_broker_gets_what_nothing_matched(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    let triggers = [
        routed(taking(board.trigger("a"), "a"), "main", 1),
        taking(board.trigger("b"), "b"),
        fallback(board.trigger("rest")),
        fallback(taking(board.trigger("some-of-the-rest"), "d")),
    ];
    board.add(&triggers).await?;
    send(&board, "a b c d").await?;
    board.expect(&[("a", "a"), ("b", "b"), ("rest", "c d"), ("some-of-the-rest", "d")]).await
}

async fn route_claims_hold_while_a_subscriber_fails(cx: &Context) -> Result<()> {
    let (board, failing) = (Board::open(cx).await?, Subscriber::answering(&[500])?);
    let delivery = json!({ "retry": 2, "backoffDelay": "PT0.02S" });
    let triggers = [
        taking(cx.trigger("a", &failing.url), "a").delivery(delivery),
        taking(board.trigger("b"), "b"),
        fallback(board.trigger("rest")),
    ];
    board.add(&triggers).await?;
    send(&board, "a b c").await?;
    cx.dead_letters("a", 1).await?;
    failing.expect_exactly(&["a", "a", "a"]).await?;
    board.expect(&[("b", "b"), ("rest", "c")]).await
}

async fn route_claims_hold_while_a_trigger_is_not_ready(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    let first = routed(taking(board.trigger("first"), "ab"), "main", 1);
    let (first, sink) = by_reference(cx, &board, first);
    let second = routed(taking(board.trigger("second"), "a"), "main", 2);
    cx.apply(&sink).await?;
    board.add(&[first.clone(), second, fallback(board.trigger("rest"))]).await?;
    cx.target.delete(&sink).await?;
    cx.target.wait_condition(&first, "Ready", "False").await?;

    send(&board, "ab a x").await?;
    board.subscriber.wait_ids(&["a", "x"]).await?;
    cx.apply(&sink).await?;
    board.expect(&[("first", "ab"), ("second", "a"), ("rest", "x")]).await
}

async fn route_claims_outlast_edits_and_deletion_for_a_fallback_that_is_behind(
    cx: &Context,
) -> Result<()> {
    let board = Board::open(cx).await?;
    let (rest, sink) = by_reference(cx, &board, fallback(board.trigger("rest")));
    let deleted = taking(board.trigger("deleted"), "d");
    cx.apply(&sink).await?;
    board.add(&[rest.clone(), deleted.clone(), taking(board.trigger("edited"), "a")]).await?;
    cx.target.delete(&sink).await?;
    cx.target.wait_condition(&rest, "Ready", "False").await?;

    send(&board, "a1 b1 d1").await?;
    board.subscriber.wait_ids(&["a1", "d1"]).await?;
    cx.target.delete(&deleted).await?;
    // Once this later change is Ready, the deletion has taken effect too.
    board.add(&[taking(board.trigger("edited"), "b")]).await?;
    send(&board, "a2 b2 d2").await?;
    cx.apply(&sink).await?;
    board.expect(&[("edited", "a1 b2"), ("deleted", "d1"), ("rest", "b1 a2 d2")]).await
}

async fn route_annotations_that_are_invalid_are_refused(cx: &Context) -> Result<()> {
    let port = ClosedPort::reserve()?;
    let trigger = || cx.trigger("main", &port.url).annotate(ROUTE, "main");
    for (key, value) in [(ROUTE, ""), (ORDER, "first"), (FALLBACK, "maybe")] {
        expect_refused(cx, &trigger().annotate(key, value), key).await?;
    }
    Ok(())
}
