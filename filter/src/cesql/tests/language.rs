use std::borrow::Cow;

use super::{input, parsed};
use crate::cesql::{ErrorKind, MAX_STRING_BYTES, Value};
use crate::{FilterInput, RuntimeError};

fn order() -> FilterInput {
    input(&[("type", "order.paid"), ("total", "042"), ("rush", "True"), ("city", " Łódź ")])
}

fn assert_all_pass(sources: &[&str]) {
    for source in sources {
        assert_eq!(parsed(source).passes(&order()), Ok(true), "{source}");
    }
}

#[test]
fn operators_bind_as_the_grammar_says() {
    assert_all_pass(&[
        "20 - 6 - 4 = 10 AND 24 / 4 / 2 = 3 AND 2 + 3 * 4 = 14 AND 7 -2 = +5",
        "-7 / 2 = -3 AND -7 % 2 = -1 AND -2147483648 % -1 = 0",
        "NOT (FALSE AND TRUE OR TRUE)",
        "TRUE OR TRUE AND FALSE",
        "TRUE XOR TRUE XOR TRUE",
        "TRUE XOR FALSE AND absent",
        "NOT rush LIKE 'fa%'",
        "1 + 2 IN (2) = 2",
        "not exists absent and Exists TYPE",
    ]);
}

#[test]
fn equality_casts_to_the_right_operand_and_in_to_the_left() {
    assert_all_pass(&[
        "total = 42 AND 42 != total AND 42 = '42' AND 42 <> '+42'",
        "total NOT IN (42) AND INT(total) IN (7, '+42')",
        "rush = TRUE AND TRUE != rush",
        "total > '9' AND total >= 42 AND total <= 42 AND total < 43",
        "7 AND BOOL(-1) AND STRING(1 < 2) = 'true'",
        "IS_INT(total) AND IS_INT(3) AND NOT IS_INT('a') AND NOT IS_INT(TRUE)",
        "IS_BOOL('TRUE') AND IS_BOOL(FALSE) AND NOT IS_BOOL('a') AND NOT IS_BOOL(1)",
    ]);
}

#[test]
fn strings_are_counted_in_characters() {
    assert_all_pass(&[
        "LENGTH(city) = 6 AND TRIM(city) = 'Łódź' AND TRIM('  ') = ''",
        "UPPER(city) = ' ŁÓDŹ ' AND LOWER(city) = ' łódź ' AND LOWER(rush) = 'true'",
        "LEFT(city, 2) = ' Ł' AND RIGHT(UPPER(city), 2) = 'Ź '",
        "SUBSTRING(city, 2, 2) = 'Łó' AND SUBSTRING(city, -3) = 'dź '",
        "SUBSTRING(city, 6, 2147483647) = ' ' AND SUBSTRING(city, 0) = ''",
        "CONCAT_WS('/', '', 1, TRUE) = '/1/true' AND CONCAT(type, '!') = 'order.paid!'",
        "city LIKE ' __d_ '",
    ]);
}

#[test]
fn quotes_and_wildcards_can_be_escaped() {
    assert_all_pass(&[
        r#"'it\'s' = "it's" AND 'it''s' = "it's" AND "\"" = '"'"#,
        r"LENGTH('\n') = 2 AND LENGTH('\\') = 2",
        r"'5%' LIKE '5\%' AND '50' NOT LIKE '5\%' AND 'ab' NOT LIKE 'a\_' AND 'a\b' LIKE 'a\b'",
    ]);
}

#[test]
fn a_failure_has_a_kind_and_a_value() {
    let cases: [(&str, ErrorKind, Value<'_>); 13] = [
        ("absent = 'x' OR TRUE", ErrorKind::MissingAttribute, false.into()),
        ("absent NOT IN ('x')", ErrorKind::MissingAttribute, false.into()),
        ("LENGTH(absent)", ErrorKind::MissingAttribute, 0.into()),
        ("type != 3", ErrorKind::Cast, false.into()),
        ("LEFT(type, type)", ErrorKind::Cast, "".into()),
        ("INT('2147483648')", ErrorKind::Cast, 0.into()),
        ("2147483647 + 1", ErrorKind::Math, 0.into()),
        ("65536 * 65536", ErrorKind::Math, 0.into()),
        ("-2147483648 / -1", ErrorKind::Math, 0.into()),
        ("- -2147483648", ErrorKind::Math, 0.into()),
        ("RIGHT(type, -1)", ErrorKind::FunctionEvaluation, "order.paid".into()),
        ("SUBSTRING(type, -2147483648)", ErrorKind::FunctionEvaluation, "".into()),
        ("SUBSTRING(type, 1, -1)", ErrorKind::FunctionEvaluation, "".into()),
    ];
    for (source, kind, value) in cases {
        let (expression, event) = (parsed(source), order());
        let failure = expression.evaluate(&event).unwrap_err();
        assert_eq!((failure.kind, failure.value), (kind, value), "{source}");
    }
}

#[test]
fn only_a_boolean_true_with_no_error_passes() {
    let error = |message: &str| Err(RuntimeError(message.into()));
    let passes = |source| parsed(source).passes(&order());
    assert_eq!(passes("total = 41"), Ok(false));
    assert_eq!(passes("rush"), error("the result, \"True\", is not a Boolean"));
    assert_eq!(passes("NOT type"), error("\"order.paid\" is not a Boolean"));
    assert_eq!(passes("absent = 1"), error("the event has no `absent`"));
}

#[test]
fn a_part_of_an_attribute_is_borrowed() {
    let (expression, event) = (parsed("LEFT(TRIM(LOWER(type)), 5)"), order());
    assert!(matches!(expression.evaluate(&event), Ok(Value::String(Cow::Borrowed("order")))));
}

#[test]
fn a_built_string_is_bounded() {
    let event = input(&[("half", &"h".repeat(MAX_STRING_BYTES / 2))]);
    assert_eq!(parsed("CONCAT(half, half) != ''").passes(&event), Ok(true));
    let error = parsed("CONCAT_WS(half, '', '', '!') != ''").passes(&event).unwrap_err();
    assert_eq!(error.0, "a string is over the limit of 65536 bytes");
}

#[test]
fn like_gives_up_on_a_pattern_that_would_stall_a_backtracker() {
    let source = format!("text LIKE '{}%b%'", "%a_".repeat(100));
    assert_eq!(parsed(&source).passes(&input(&[("text", &"a".repeat(50_000))])), Ok(false));
}
