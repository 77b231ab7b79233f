//! Glob syntax: `*`, `?`, `[a-z]`, `[!a-z]`, `{a,b}` and `\`. No character is a separator.

use std::iter::Peekable;
use std::str::CharIndices;

use crate::SyntaxError;

const MAX_BRACE_DEPTH: usize = 8;
const ANYTHING: &str = "(?s:.*)";

pub(super) fn to_regex(source: &str) -> Result<String, SyntaxError> {
    let mut glob = Glob { source, rest: source.char_indices().peekable(), regex: String::new() };
    glob.translate()?;
    // Leaving an end open, rather than matching up to it, lets `a*` be a plain prefix.
    let regex = glob.regex;
    let regex = regex.strip_prefix(ANYTHING).map_or_else(|| format!("^{regex}"), String::from);
    Ok(match regex.strip_suffix(ANYTHING) {
        Some(open) => open.into(),
        None => regex + "$",
    })
}

struct Glob<'a> {
    source: &'a str,
    rest: Peekable<CharIndices<'a>>,
    regex: String,
}

impl Glob<'_> {
    fn translate(&mut self) -> Result<(), SyntaxError> {
        let mut braces = Vec::new();
        while let Some((at, character)) = self.rest.next() {
            match character {
                '*' if self.regex.ends_with(ANYTHING) => {}
                '*' => self.regex.push_str(ANYTHING),
                '?' => self.regex.push_str("(?s:.)"),
                '[' => self.class(at)?,
                '{' if braces.len() == MAX_BRACE_DEPTH => {
                    return Err(self.fault(at, &format!("braces nest over {MAX_BRACE_DEPTH} deep")));
                }
                '{' => {
                    braces.push(at);
                    self.regex.push_str("(?:");
                }
                ',' if !braces.is_empty() => self.regex.push('|'),
                '}' => {
                    braces.pop().ok_or_else(|| self.fault(at, "this `}` closes nothing"))?;
                    self.regex.push(')');
                }
                _ => {
                    self.literal(at, character)?;
                }
            }
        }
        braces.pop().map_or(Ok(()), |at| Err(self.fault(at, "this `{` is never closed")))
    }

    fn class(&mut self, opened: usize) -> Result<(), SyntaxError> {
        let negated = self.rest.next_if(|(_, c)| matches!(c, '!' | '^')).is_some();
        self.regex.push_str(if negated { "[^" } else { "[" });
        // The first member may be a `]`.
        while let Some((at, character)) = self.rest.next() {
            let low = self.literal(at, character)?;
            let mut ahead = self.rest.clone();
            if let (Some((_, '-')), Some((high_at, high))) = (ahead.next(), ahead.next())
                && high != ']'
            {
                self.rest = ahead;
                self.regex.push('-');
                if self.literal(high_at, high)? < low {
                    return Err(self.fault(at, "this range ends before it starts"));
                }
            }
            if self.rest.next_if(|(_, c)| *c == ']').is_some() {
                self.regex.push(']');
                return Ok(());
            }
        }
        Err(self.fault(opened, "this `[` is never closed"))
    }

    /// Writes the character, or the one that it escapes, and returns it.
    fn literal(&mut self, at: usize, character: char) -> Result<char, SyntaxError> {
        let meant = match character {
            '\\' => self.rest.next().ok_or_else(|| self.fault(at, "this `\\` escapes nothing"))?.1,
            plain => plain,
        };
        if regex_syntax::is_meta_character(meant) || meant == ':' {
            self.regex.push('\\');
        }
        self.regex.push(meant);
        Ok(meant)
    }

    fn fault(&self, at: usize, message: &str) -> SyntaxError {
        SyntaxError::at(self.source, at, message)
    }
}
