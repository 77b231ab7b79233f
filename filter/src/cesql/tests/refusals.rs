use super::{input, parsed};
use crate::cesql::{Expression, MAX_DEPTH, MAX_LIKE_UNDERSCORES, MAX_NODES, MAX_SOURCE_BYTES};
use crate::prefilter::Prefilter;

#[test]
fn a_refusal_gives_the_position_and_the_cause() {
    for (source, line, column, cause) in [
        ("", 1, 1, "expected a value, found the end"),
        ("type == 'a'", 1, 7, "expected a value, found `=`"),
        ("'é' = 'a' AND\n  x = 'b", 2, 7, "this string is never closed"),
        ("'é' = data.x", 1, 11, "unexpected character '.'"),
        ("a b", 1, 3, "expected an operator or the end, found `b`"),
        ("(a", 1, 3, "expected an operator or `)`"),
        ("a IN ()", 1, 7, "expected a value"),
        ("a NOT b", 1, 7, "expected LIKE or IN"),
        ("a LIKE b", 1, 8, "expected a pattern in quotes"),
        ("EXISTS my_ext", 1, 8, "expected an attribute name"),
        ("a = 2147483648", 1, 5, "this number is over 32 bits"),
        ("TRUE OR shout(a)", 1, 9, "unknown function `shout`"),
        ("left(a)", 1, 1, "LEFT takes 2 arguments, not 1"),
        ("SUBSTRING(a, 1, 2, 3)", 1, 1, "SUBSTRING takes 2 or 3 arguments, not 4"),
    ] {
        let error = Expression::parse(source).unwrap_err();
        assert_eq!((error.line, error.column), (line, column), "{source}");
        assert!(error.message.starts_with(cause), "{source}: {error}");
    }
}

fn assert_over(source: &str, limit: &str) {
    let error = Expression::parse(source).unwrap_err();
    assert!(error.message.ends_with(limit), "{source:.40}: {error}");
}

#[test]
fn every_kind_of_depth_works_up_to_the_limit_and_is_refused_beyond() {
    let shapes = [
        ("(", ")"),
        ("NOT ", ""),
        ("BOOL(", ")"),
        ("a IN (", ")"),
        ("a OR (", ")"),
        ("", " = a"),
        ("", " LIKE '%'"),
    ];
    for (before, after) in shapes {
        let nested = |depth| format!("{}a{}", before.repeat(depth), after.repeat(depth));
        let deepest = parsed(&format!("{before}{}{after}", nested(MAX_DEPTH - 1)));
        assert!(deepest.evaluate(&input(&[("a", "true")])).is_ok(), "{before}a{after}");
        assert_over(&nested(MAX_DEPTH + 1), "64 levels");
        assert_over(&nested(1500), "64 levels");
    }
    assert_over(&format!("{}a", "-".repeat(10_000)), "64 levels");
    assert_over(&format!("{}a", "a AND a OR ".repeat(MAX_DEPTH)), "64 levels");
}

#[test]
fn a_long_run_of_one_logical_operator_is_not_deep() {
    let terms: Vec<_> = (0..600).map(|n| format!("a = 'v{n}'")).collect();
    let expression = parsed(&terms.join(" OR "));
    assert_eq!(expression.passes(&input(&[("a", "v599")])), Ok(true));
    assert!(matches!(expression.prefilter(), Prefilter::Any(terms) if terms.len() == 600));
}

#[test]
fn size_is_limited() {
    assert_over(&"é".repeat(MAX_SOURCE_BYTES), "16384 bytes");
    assert_over(&format!("a IN ({}1)", "1,".repeat(MAX_NODES)), "2048 values and operators");
    assert_over(&format!("a LIKE '{}'", "_".repeat(MAX_LIKE_UNDERSCORES + 1)), "128 `_`");
}
