use super::{Expression, input, pick};
use crate::cel::parse::MAX_LENGTH;

#[test]
fn refusals_give_the_position_and_the_cause() {
    for (source, line, column, cause) in [
        ("", 1, 1, "<EOF>"),
        ("ce.type == 'é' &&\n  == 1", 2, 3, "'=='"),
        ("'éé' == == 1", 1, 9, "'=='"),
        ("ce.type == 'a", 1, 12, "not closed"),
        ("'éé' == event.type", 1, 9, "unknown variable `event`"),
        ("[1].all(x, true) && x", 1, 21, "unknown variable `x`"),
        ("true ||\nlower(ce.type) == 'a'", 2, 6, "unknown function `lower`"),
        ("ce.type.startsWith()", 1, 19, "write text.startsWith(text)"),
        ("size(1, 2) == 1", 1, 5, "write size(value)"),
        ("has(data)", 1, 5, "takes a field"),
        ("ce.type", 1, 3, "Boolean"),
        ("data.n + 1", 1, 8, "Boolean"),
        ("data.ok ? 1 : 'a'", 1, 9, "Boolean"),
        ("true && 'yes'", 1, 9, "Boolean"),
        ("data.all(x, 1)", 1, 13, "Boolean"),
        ("data.filter(x, true)", 1, 12, "Boolean"),
        ("ce.rank != 5", 1, 9, "attributes are strings"),
        ("ce.rank in [5]", 1, 9, "attributes are strings"),
        ("ce.type.matches(ce.id)", 1, 19, "must be a literal"),
        ("ce.type.matches('(')", 1, 17, "in the pattern"),
        ("ce.type.matches('(a{999}){999}')", 1, 17, "in the pattern"),
        ("data.all(a, a.all(b, b.all(c, c.all(d, d))))", 1, 37, "loops are nested"),
        ("data == Order{id: 1}", 1, 14, "not supported"),
    ] {
        let error = Expression::parse(source).expect_err(source);
        assert!(error.message.contains(cause), "{source}: {error}");
        assert_eq!((error.line, error.column), (line, column), "{source}: {error}");
    }
}

#[test]
fn sizes_are_limited() {
    let refusal = |source: &str| Expression::parse(source).unwrap_err();
    assert!(refusal(&format!("true{}", " ".repeat(MAX_LENGTH))).message.contains("longer"));
    assert_eq!(refusal(&format!("{}true{}", "(".repeat(33), ")".repeat(33))).column, 33);
    assert!(refusal(&["ce.id.matches('a')"; 17].join("||")).message.contains("16 patterns"));
    assert!(Expression::parse(&["ce.id == 'a'"; 200].join("||")).is_ok());
}

#[test]
fn brackets_in_strings_and_comments_are_not_nesting() {
    let many = "(".repeat(40);
    let source = format!("r'\\' != '\\'{many}' && '''it's {many}''' != \"\" // it's {many}\n");
    assert_eq!(Expression::parse(&source).unwrap().passes(&input(&[], None)), Ok(true));
}

#[test]
fn deep_expressions_fit_half_of_a_default_stack() {
    let shapes = [
        ("(", "true", ")"),
        ("!(", "true", ")"),
        ("[", "data", "][0]"),
        ("{1:", "data", "}[1]"),
        ("dyn(", "data", ")"),
        ("false?true:", "true", ""),
        ("", "data", "+1"),
        ("", "data", "==data"),
        ("", "data", ".a"),
        ("", "data", ".map(x,[[[[x]]]])"),
    ];
    let check = move || {
        let deep = input(&[], Some(&format!("{}{}", "[".repeat(127), "]".repeat(127))));
        for (before, middle, after) in shapes {
            let nest = |n| format!("{}{middle}{} == data", before.repeat(n), after.repeat(n));
            for depth in [1, 4, 12, 24, 29, 30, 31, 32, 120] {
                match Expression::parse(&nest(depth)) {
                    Ok(expression) => {
                        let outcome = expression.passes(&deep);
                        assert!(!outcome.is_err_and(|error| error.0.contains("library failed")));
                    }
                    Err(error) => assert!(depth > 12, "{}: {error}", nest(depth)),
                }
            }
            let most = (MAX_LENGTH - 20) / (before.len() + after.len());
            let error = Expression::parse(&nest(most)).unwrap_err();
            assert!(error.message.contains("nested"), "{before}{after}: {error}");
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn garbage_never_makes_the_library_panic() {
    let tokens: Vec<_> = r#"ce data .a .type ( ) [ ] { } , : ? ! - + * / % == < && || in 1 0 1.5 2u
        9223372036854775808 'a' "é" b'\xff' '\u12' ' \ ` null true has( size( .all(x, x //"#
        .split_whitespace()
        .collect();
    let input = input(&[("type", "a")], Some(r#"{"a": [1]}"#));
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..1500 {
        let source: String = (0..rng.usize(1..9)).map(|_| pick(&mut rng, &tokens)).collect();
        let message = match Expression::parse(&source) {
            Ok(expression) => expression.passes(&input).err().map(|error| error.0),
            Err(error) => Some(error.message),
        };
        assert!(!message.is_some_and(|message| message.contains("the CEL ")), "{source}");
    }
}
