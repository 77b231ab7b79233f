//! `spec.filters` and the `filters` annotation: what each dialect selects, and what is refused.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::admission::{expect_refused, objection};
use crate::{Board, ClosedPort, Context, Message, Need, Resource};

register! {
    Conventions: [
        dialects_exact_prefix_and_suffix_need_every_key,
        dialects_all_any_and_not_nest,
        dialects_replace_the_attribute_filter_and_are_anded,
        dialect_cesql_passes_only_on_true_without_error,
        dialect_cesql_groups_and_casts_as_its_grammar_says,
        dialects_are_checked_when_applied,
    ],
    Extensions: [
        dialect_entries_that_are_empty_pass,
        dialects_regex_and_glob_match_patterns,
        dialect_cel_sees_attributes_and_data,
        dialect_cel_passes_over_data_that_is_not_json,
        dialects_in_the_annotation_are_anded_with_the_spec,
        dialect_errors_are_counted_misses_of_one_trigger,
        dialect_and_is_refused_and_never_matches_everything,
        dialect_faults_are_refused_with_their_position,
    ],
}

const ANNOTATION: &str = "switchyard.dev/filters";
const ALL: &str = "created paid refund bare";

fn events() -> [Message; 4] {
    let event = |id, kind| Message::event(id).with("type", kind);
    let sale = |id, kind, region, subject, total: u32| {
        let data = json!({ "total": total, "items": [{ "sku": id }] });
        let event = event(id, kind).with("region", region).with("subject", subject);
        event.with("total", &total.to_string()).with_body("application/json", data.to_string())
    };
    [
        sale("created", "order.created", "eu", "cart-1.json", 5),
        sale("paid", "order.paid", "us", "cart-22.xml", 50),
        sale("refund", "refund.created", "eu", "cart-x.json", 500),
        event("bare", "Order.created"),
    ]
}

/// Sets `spec.filters`, or the annotation where the CRDs lack one of the dialects.
fn filtered(cx: &Context, trigger: Resource, filters: Value) -> Resource {
    let is_ours = |filter: &Value| ["cel", "regex", "glob"].iter().any(|d| filter.get(d).is_some());
    let needs_our_schema = filters.as_array().is_some_and(|filters| filters.iter().any(is_ours));
    if needs_our_schema && cx.target.offers(Need::OwnSchema).is_err() {
        return trigger.annotate(ANNOTATION, &filters.to_string());
    }
    trigger.filters(filters)
}

/// Makes a Trigger of each filter, and expects it to get those of [`events`] that are named.
async fn expect_selected(cx: &Context, cases: &[(Value, &str)]) -> Result<()> {
    let board = Board::open(cx).await?;
    let triggers: Vec<_> = (cases.iter().enumerate())
        .map(|(n, (filter, _))| filtered(cx, board.trigger(&format!("case-{n}")), json!([filter])))
        .collect();
    board.add(&triggers).await?;
    board.inlet.send_all(events()).await?;
    let expected = triggers.iter().zip(cases).map(|(trigger, (_, ids))| (trigger.name(), *ids));
    board.expect(&expected.collect::<Vec<_>>()).await
}

async fn expect_expressions(cx: &Context, dialect: &str, cases: &[(&str, &str)]) -> Result<()> {
    let cases = cases.iter().map(|(expression, ids)| (json!({ dialect: expression }), *ids));
    expect_selected(cx, &cases.collect::<Vec<_>>()).await
}

async fn dialects_exact_prefix_and_suffix_need_every_key(cx: &Context) -> Result<()> {
    let cases = [
        (json!({ "exact": { "type": "order.created" } }), "created"),
        (json!({ "exact": { "type": "order" } }), ""),
        (json!({ "exact": { "type": "order.paid", "region": "eu" } }), ""),
        (json!({ "prefix": { "type": "order." } }), "created paid"),
        (json!({ "prefix": { "type": "order.paid" } }), "paid"),
        (json!({ "prefix": { "subject": "cart" } }), "created paid refund"),
        (json!({ "prefix": { "type": "order.", "region": "e" } }), "created"),
        (json!({ "suffix": { "type": ".created" } }), "created refund bare"),
        (json!({ "suffix": { "type": ".created", "subject": ".json" } }), "created refund"),
    ];
    expect_selected(cx, &cases).await
}

async fn dialects_all_any_and_not_nest(cx: &Context) -> Result<()> {
    let eu = json!({ "exact": { "region": "eu" } });
    let order = json!({ "prefix": { "type": "order." } });
    let cases = [
        (json!({ "all": [eu, order] }), "created"),
        (json!({ "any": [eu, order] }), "created paid refund"),
        (json!({ "not": eu }), "paid bare"),
        (json!({ "not": { "prefix": { "subject": "cart" } } }), "bare"),
        (json!({ "not": { "not": eu } }), "created refund"),
        (json!({ "any": [{ "all": [eu, { "not": order }] }, { "not": eu }] }), "paid refund bare"),
    ];
    expect_selected(cx, &cases).await
}

async fn dialects_replace_the_attribute_filter_and_are_anded(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    let trigger = |name| board.trigger(name).filter(json!({ "region": "us" }));
    let both = json!([{ "exact": { "region": "eu" } }, { "prefix": { "type": "order." } }]);
    board.add(&[trigger("both").filters(both), trigger("none").filters(json!([]))]).await?;
    board.inlet.send_all(events()).await?;
    board.expect(&[("both", "created"), ("none", "paid")]).await
}

async fn dialect_entries_that_are_empty_pass(cx: &Context) -> Result<()> {
    let cases = [
        (json!({}), ALL),
        (json!({ "all": [] }), ALL),
        (json!({ "any": [] }), ALL),
        (json!({ "any": [{}, { "exact": { "region": "us" } }] }), ALL),
        (json!({ "not": {} }), ""),
        (json!({ "exact": { "region": "us", "absent": "" } }), "paid"),
    ];
    expect_selected(cx, &cases).await
}

async fn dialect_cesql_passes_only_on_true_without_error(cx: &Context) -> Result<()> {
    let cesql = |expression: &str| json!({ "cesql": expression });
    let cases = [
        (cesql("type LIKE 'order.%' AND region IN ('eu', 'asia')"), "created"),
        (cesql("total > 10 AND UPPER(region) = 'EU'"), "refund"),
        (cesql("NOT EXISTS region"), "bare"),
        (cesql("region != 'us'"), "created refund"),
        (cesql("absent = 'x' OR true"), ""),
        (cesql("'true'"), ""),
        (cesql("1"), ""),
        (json!({ "not": cesql("region = 'eu'") }), "paid bare"),
    ];
    expect_selected(cx, &cases).await
}

async fn dialect_cesql_groups_and_casts_as_its_grammar_says(cx: &Context) -> Result<()> {
    let cases = [
        ("true OR absent = 'x'", ALL),
        ("NOT (false AND absent = 'x')", ALL),
        ("type = 'order.paid' AND false OR true", "paid"),
        ("(type = 'order.paid' AND false) OR true", ALL),
        ("true XOR true AND false", ALL),
        ("NOT true = 'FALSE'", ""),
        ("'05' = 5", ALL),
        ("5 = '05'", ""),
        ("5 IN ('05')", ALL),
        ("'05' IN (5)", ""),
    ];
    expect_expressions(cx, "cesql", &cases).await
}

async fn dialects_regex_and_glob_match_patterns(cx: &Context) -> Result<()> {
    let cases = [
        (json!({ "regex": { "subject": "[0-9]+" } }), "created paid"),
        (json!({ "regex": { "type": "^order\\.(paid|lost)$" } }), "paid"),
        (json!({ "regex": { "type": "(?i)^order\\.c" } }), "created bare"),
        (json!({ "regex": { "type": "created", "region": "^e" } }), "created refund"),
        (json!({ "glob": { "type": "order" } }), ""),
        (json!({ "glob": { "type": "*.created" } }), "created refund bare"),
        (json!({ "glob": { "subject": "*" } }), "created paid refund"),
        (json!({ "glob": { "subject": "cart-?.json" } }), "created refund"),
        (json!({ "glob": { "subject": "cart-[0-9]*" } }), "created paid"),
        (json!({ "glob": { "type": "{order,refund}.created" } }), "created refund"),
    ];
    expect_selected(cx, &cases).await
}

async fn dialect_cel_sees_attributes_and_data(cx: &Context) -> Result<()> {
    let cases = [
        ("ce.type == 'order.paid'", "paid"),
        ("ce.type.startsWith('order.') && data.total < 10", "created"),
        ("ce.region in ['us', 'asia'] || data.total == 500", "paid refund"),
        ("ce.subject.matches('^cart-[0-9]+')", "created paid"),
        ("data.items.exists(item, item.sku == 'refund')", "refund"),
        ("!has(data.total)", "bare"),
    ];
    expect_expressions(cx, "cel", &cases).await
}

async fn dialect_cel_passes_over_data_that_is_not_json(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    board
        .add(&[filtered(cx, board.trigger("user"), json!([{ "cel": "data.user.id == 42" }]))])
        .await?;
    for (id, content_type, body) in [
        ("miss", "application/json", r#"{"user": {"id": 43}}"#),
        ("broken", "application/json", r#"{"user": {"id": 42"#),
        ("text", "text/plain", "user 42"),
        ("match", "application/json", r#"{"user": {"id": 42}}"#),
    ] {
        board.inlet.send(Message::event(id).with_body(content_type, body)).await?;
    }
    board.expect(&[("user", "match")]).await
}

async fn dialects_in_the_annotation_are_anded_with_the_spec(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    let orders = |name| board.trigger(name).annotate(ANNOTATION, r#"[{"glob": {"type": "o*"}}]"#);
    let yaml = "- cel: data.total > 10\n- regex:\n    subject: json$\n";
    let triggers = [
        orders("alone"),
        orders("with-filter").filter(json!({ "region": "us" })),
        orders("with-filters").filters(json!([{ "exact": { "region": "eu" } }])),
        board.trigger("yaml").annotate(ANNOTATION, yaml),
    ];
    board.add(&triggers).await?;
    board.inlet.send_all(events()).await?;
    let expected = [
        ("alone", "created paid"),
        ("with-filter", "paid"),
        ("with-filters", "created"),
        ("yaml", "refund"),
    ];
    board.expect(&expected).await
}

async fn dialect_errors_are_counted_misses_of_one_trigger(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    let triggers = [
        board.trigger("cesql").filters(json!([{ "cesql": "100 / (INT(total) - 5) >= 0" }])),
        filtered(
            cx,
            board.trigger("cel"),
            json!([{ "cel": "data.total < 100 || data.absent > 1" }]),
        ),
        board.trigger("sound").filters(json!([{ "prefix": { "subject": "cart" } }])),
    ];
    board.add(&triggers).await?;
    board.inlet.send_all(events().into_iter().take(3)).await?;
    for (trigger, errors) in [("cesql", 1), ("cel", 1), ("sound", 0)] {
        cx.wait_counter("switchyard_filter_errors_total", &[("trigger", trigger)], errors).await?;
    }
    let expected =
        [("cesql", "paid refund"), ("cel", "created paid"), ("sound", "created paid refund")];
    board.expect(&expected).await
}

async fn dialect_and_is_refused_and_never_matches_everything(cx: &Context) -> Result<()> {
    let board = Board::open(cx).await?;
    let paid = json!([{ "exact": { "type": "order.paid" } }]);
    let and = json!([{ "and": paid }]);
    expect_refused(cx, &board.trigger("new").filters(and.clone()), "spec.filters[0].and").await?;
    let annotated = board.trigger("new").annotate(ANNOTATION, &and.to_string());
    expect_refused(cx, &annotated, ANNOTATION).await?;

    let edited = [board.trigger("edited").filters(json!([{ "all": paid }]))];
    board.add(&edited).await?;
    let edit = cx.target.try_patch(&edited[0], &json!({ "spec": { "filters": and } })).await?;
    if cx.target.is_kubernetes() && edit.status == 200 {
        cx.target.wait_condition(&edited[0], "Ready", "False").await?;
        board.inlet.send_all(events()).await?;
        return board.expect(&[]).await;
    }
    ensure!(matches!(edit.status, 400 | 422), "the edit got {}", edit.status);
    board.inlet.send_all(events()).await?;
    board.expect(&[("edited", "paid")]).await
}

async fn dialects_are_checked_when_applied(cx: &Context) -> Result<()> {
    let port = ClosedPort::reserve()?;
    let two = json!({ "exact": { "type": "a" }, "prefix": { "type": "a" } });
    for (filter, path) in [
        (json!({ "not": { "any": [{}, two] } }), "spec.filters[0].not.any[1]"),
        (two, "spec.filters[0]"),
        (json!({ "exact": { "Type": "a" } }), "spec.filters[0].exact"),
        (json!({ "all": [{ "suffix": { "1st": "a" } }] }), "spec.filters[0].all[0].suffix"),
        (json!({ "cesql": "type = " }), "spec.filters[0].cesql"),
    ] {
        expect_refused(cx, &cx.trigger("main", &port.url).filters(json!([filter])), path).await?;
    }
    Ok(())
}

async fn dialect_faults_are_refused_with_their_position(cx: &Context) -> Result<()> {
    let port = ClosedPort::reserve()?;
    let deep = format!("{}true{}", "(".repeat(1000), ")".repeat(1000));
    for (filter, path, position) in [
        (json!({ "cesql": "type = 'a'\nAND )" }), "cesql", "line 2, column 5"),
        (json!({ "cesql": "true AND NOPE(type)" }), "cesql", "line 1, column 10"),
        (json!({ "cesql": deep }), "cesql", "line 1, column"),
        (json!({ "any": [{}, { "cel": "true &&\n)" }] }), "any[1].cel", "line 2, column 1"),
        (json!({ "cel": "true &&\nnope(ce.type)" }), "cel", "line 2, column"),
        (json!({ "cel": "ce.type.matches('(')" }), "cel", "line 1, column"),
        (json!({ "cel": deep }), "cel", "line 1, column"),
        (json!({ "regex": { "type": "ab(c" } }), "regex", "column 3"),
        (json!({ "glob": { "type": "ab{c" } }), "glob", "column 3"),
    ] {
        let trigger = cx.trigger("main", &port.url);
        let filters = json!([{}, filter]);
        let annotated = trigger.clone().annotate(ANNOTATION, &filters.to_string());
        let in_spec = filtered(cx, trigger, filters);
        let in_spec = in_spec.0["spec"]["filters"].is_array().then_some((in_spec, "spec.filters"));
        for (trigger, field) in in_spec.into_iter().chain([(annotated, ANNOTATION)]) {
            let text = objection(cx, &trigger).await?;
            for part in [field, &format!("[1].{path}"), position] {
                ensure!(text.contains(part), "no {part:?} in {text}");
            }
        }
    }
    Ok(())
}
