use super::{input, run};
use crate::FilterInput;

fn order() -> FilterInput {
    let attributes = [("type", "order.created"), ("rank", "7"), ("time", "2026-03-01T10:30:00Z")];
    let data = r#"{"n": 42, "total": 10.75, "whole": 3.0, "huge": 18446744073709551615,
        "paid": true, "note": null, "user": {"id": 7, "name": "Zoë"}, "tags": ["a", "b"],
        "items": [{"sku": "x1", "count": 2}, {"sku": "y2", "count": 5}, {}]}"#;
    input(&attributes, Some(data))
}

#[test]
fn true_expressions_pass_and_their_negations_do_not() {
    let order = order();
    for source in [
        "ce.type == 'order.created' && ce['type'] != 'order'",
        "has(ce.type) && !has(ce.subject) && 'rank' in ce && !('x' in ce)",
        "ce['ty' + 'pe'] == ce.type && ce.exists(name, name == 'rank')",
        "int(ce.rank) > 5 && ce.rank in ['6', '7']",
        "ce.type.startsWith('order.') && ce.type.endsWith('ed') && ce.type.contains('r.c')",
        r"ce.type.matches('^order\\.') && matches(ce.type, r'\.c') && !ce.type.matches('^c')",
        "data.n == 42 && data.n == 42.0 && data.n == 42u && 42 == data.n && data.whole == 3",
        "data.total > 10.5 && data.total >= 10 && data.n < 42.5 && data.n <= 42 && data.huge > 1",
        "data.n + 1 == 43 && data.total * 2 == 21.5 && data.n - 0.5 == 41.5 && -data.n == -42",
        "data.n / 5 == 8 && data.n % 5 == 2 && data.whole / 2 == 1.5",
        "data.paid && data.note == null && has(data.note) && !has(data.user.age)",
        "data.n != '42' && data.n != data.tags && data.paid != 1",
        "data.tags == ['a', 'b'] && data.tags != ['a'] && data.tags + ['c'] == ['a', 'b', 'c']",
        "data.user == {'name': 'Zoë', 'id': 7.0} && data.user != {'name': 'Zoë', 'ID': 7}",
        "'a' in data.tags && 'id' in data.user && data.tags[1] == 'b' && [data.n][0] == 42",
        "size(data.user.name) == 3 && data.tags.size() == 2 && size(data.user) == 2",
        "type(data.n) == int && type(data.total) == double && type(data.tags) != map",
        "string(data.n) == '42' && double(ce.rank) == 7.0 && uint(1) == 1u && bool('true')",
        "bytes('a') == b'a' && dyn(data.paid)",
        "timestamp(ce.time) + duration('1h') > timestamp('2026-03-01T11:00:00Z')",
        "timestamp(ce.time).getHours() == 10 && timestamp(ce.time).getHours('+02:00') == 12",
        "(data.paid ? data.n : data.missing) == 42",
        "data.items.exists(item, item.count > 4) && data.tags.all(tag, size(tag) == 1)",
        "data.tags.exists_one(tag, tag == 'a') && !data.tags.exists_one(tag, true)",
        "data.items.filter(i, has(i.sku)).map(i, i.sku) == ['x1', 'y2']",
        "data.items.map(i, has(i.count), i.count * 2) == [4, 10]",
        "data.user.map(key, key) == ['id', 'name']",
        "[1, 2].all(a, [3].all(b, a < b)) && [1].all(data, data == 1)",
        "data.missing == 1 || true",
        "!(data.missing == 1 && false) && !data.items.all(i, i.count == 2)",
    ] {
        assert_eq!(run(source, &order), Ok(true), "{source}");
        assert_eq!(run(&format!("!({source})"), &order), Ok(false), "{source}");
    }
}

#[test]
fn errors_name_their_cause() {
    let order = order();
    for (source, cause) in [
        ("ce.subject != 'x'", "no attribute `subject`"),
        ("!(data.missing == 1)", "No such key: missing"),
        ("data.missing == 1 || false", "No such key: missing"),
        ("data.items.all(i, i.count > 0)", "No such key: count"),
        ("data.n", "expected a Boolean, found int"),
        ("data.n.startsWith('4')", "expected a string, found int"),
        ("data.n.x == 1", "expected a map or a list, found int"),
        ("data.n.all(x, true)", "expected a list or a map, found int"),
        ("data.tags[2] == 'c'", "out of bounds"),
        ("data.n / 0 == 1", "Division by zero"),
        ("data.n * 9223372036854775807 > 0", "Overflow"),
        ("data.n < 'a'", "can not be compared"),
        ("size(data.n) == 1", "no matching overload"),
    ] {
        let error = run(source, &order).expect_err(source);
        assert!(error.0.contains(cause), "{source}: {error}");
    }
}

#[test]
fn data_must_be_json() {
    let typed = |content_type, data| input(&[("datacontenttype", content_type)], data);
    let json = typed("application/vnd.shop+json; charset=utf-8", Some("1"));
    assert_eq!(run("data == 1", &json), Ok(true));
    for (input, cause) in [
        (typed("text/plain", Some("1")), "content type is not JSON"),
        (typed("application/json", None), "has no data"),
        (typed("application/json", Some("{")), "not valid JSON"),
        (typed("application/json", Some(&"[".repeat(100_000))), "recursion limit"),
    ] {
        assert!(run("data != 1", &input).unwrap_err().0.contains(cause), "{cause}");
        assert_eq!(run("has(ce.datacontenttype) || data == 1", &input), Ok(true));
    }
}

fn large() -> FilterInput {
    let items = vec![r#"{"sku":"abcdefgh","count":1}"#; 18_000].join(",");
    input(&[], Some(&format!(r#"{{"items":[{items}],"text":"{}"}}"#, "a".repeat(500_000))))
}

#[test]
fn linear_work_on_a_large_payload_fits_the_budget() {
    let large = large();
    for source in [
        "data.items.all(i, i.count == 1 && i.sku.startsWith('abc'))",
        "data.items.all(i, i.count != data && size(data.items) > 0)",
        "size(data.items.filter(i, i.count == 1)) == 18000",
        "!data.text.contains('b') && data.text.matches('^aa')",
    ] {
        assert_eq!(run(source, &large), Ok(true), "{source}");
    }
}

#[test]
fn runaway_work_is_stopped_and_nothing_outweighs_that() {
    let large = large();
    let doubling = format!("size([data.text]{}) > 0", ".map(x, x + x)".repeat(20));
    for source in [
        "data.items.all(a, data.items.all(b, true))",
        "size(data.items.map(i, data)) > 0",
        "data.items.all(i, !data.text.contains('b'))",
        "data.items.all(i, size(data.text) > 0)",
        "data.items.all(i, data.items == data.items)",
        "data.items.all(i, !(1 in data.items))",
        "data.items.exists(i, 1 + data == 2)",
        "data.items.exists(i, 1 < data)",
        "data.items.exists(i, data.items[0.5] == 1)",
        "data.text.matches('(a?){200}b')",
        &doubling,
    ] {
        let error = run(&format!("{source} || true"), &large).expect_err(source);
        assert_eq!(error.0, "the filter took more than 1000000 steps", "{source}");
    }
}

#[test]
fn a_message_does_not_carry_the_payload() {
    assert!(run("data.text + 1 == 2", &large()).unwrap_err().0.len() < 400);
}
