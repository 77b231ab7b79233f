//! Runs the library's parser within limits of size and stack.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use cel::ParseErrors;

use super::Expression;
use super::library::ENV;
use super::lower::{self, MAX_DEPTH, Yields, too_deep};
use super::shorten;
use crate::SyntaxError;

pub(super) const MAX_LENGTH: usize = 8192;

/// In a debug build the parser takes some 70 KiB of stack for each level of nesting. Expressions
/// within these two limits are parsed in place, and the others on a thread with a large stack.
const SMALL_LENGTH: usize = 256;
const SMALL_OPENERS: usize = 4;
const LARGE_STACK: usize = 32 << 20;

pub(super) fn compile(source: &str, yields: Yields) -> Result<Expression, SyntaxError> {
    if source.len() > MAX_LENGTH {
        let message = format!("the expression is longer than {MAX_LENGTH} bytes");
        return Err(SyntaxError::at(source, MAX_LENGTH, message));
    }
    check_brackets(source)?;
    let outcome = if is_small(source) {
        catch_unwind(AssertUnwindSafe(|| parse(source, yields)))
    } else {
        thread::scope(|scope| {
            let builder = thread::Builder::new().name("cel-parser".into()).stack_size(LARGE_STACK);
            builder.spawn_scoped(scope, || parse(source, yields)).map(|parser| parser.join())
        })
        .map_err(|error| SyntaxError::at(source, 0, format!("cannot start the parser: {error}")))?
    };
    outcome.unwrap_or_else(|_| Err(SyntaxError::at(source, 0, "the CEL parser failed")))
}

/// Counts inside strings too, so that the answer is safe however the parser reads a broken one.
fn is_small(source: &str) -> bool {
    source.len() <= SMALL_LENGTH && source.matches(['(', '[', '{', '?']).count() <= SMALL_OPENERS
}

fn parse(source: &str, yields: Yields) -> Result<Expression, SyntaxError> {
    let parser = ENV.parser().max_recursion_depth(MAX_DEPTH);
    let (tree, positions) =
        parser.parse_with_source_info(source).map_err(|errors| first_error(source, errors))?;
    lower::root(&tree, &positions, yields)
}

fn first_error(source: &str, errors: ParseErrors) -> SyntaxError {
    let Some(error) = errors.errors.into_iter().next() else {
        return SyntaxError::at(source, 0, "the expression does not parse");
    };
    let from_one = |position: isize| position.max(1).unsigned_abs();
    let message = if error.msg.contains("Recursion limit") {
        too_deep()
    } else {
        shorten(error.msg.trim_start_matches("Syntax error: ").to_owned())
    };
    SyntaxError { line: from_one(error.pos.0), column: from_one(error.pos.1), message }
}

fn check_brackets(source: &str) -> Result<(), SyntaxError> {
    let bytes = source.as_bytes();
    let (mut offset, mut depth) = (0, 0u16);
    while let Some(rest @ [first, ..]) = bytes.get(offset..) {
        match first {
            b'(' | b'[' | b'{' if depth == MAX_DEPTH => {
                return Err(SyntaxError::at(source, offset, too_deep()));
            }
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        offset += match rest {
            [b'/', b'/', ..] => rest.iter().take_while(|&&byte| byte != b'\n').count(),
            [b'"' | b'\'', ..] => {
                let raw = matches!(bytes[..offset], [.., b'r' | b'R']);
                string_length(rest, raw)
                    .ok_or_else(|| SyntaxError::at(source, offset, "the string is not closed"))?
            }
            _ => 1,
        };
    }
    Ok(())
}

/// The length, with its quotes, of the string literal that `text` starts with.
fn string_length(text: &[u8], raw: bool) -> Option<usize> {
    let triple = text.starts_with(b"'''") || text.starts_with(b"\"\"\"");
    let quote = text.get(..if triple { 3 } else { 1 })?;
    let mut length = quote.len();
    while !text.get(length..)?.starts_with(quote) {
        length += if !raw && *text.get(length)? == b'\\' { 2 } else { 1 };
    }
    Some(length + quote.len())
}
