//! Cuts an expression into tokens.

use super::tree::{Arithmetic, Binary, Logic};
use crate::SyntaxError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token {
    Name,
    Digits,
    Text(String),
    Boolean(bool),
    Binary(Binary),
    Logic(Logic),
    Not,
    Like,
    In,
    Exists,
    Open,
    Close,
    Comma,
    End,
}

pub(super) const PLUS: Token = Token::Binary(Binary::Arithmetic(Arithmetic::Add));
pub(super) const MINUS: Token = Token::Binary(Binary::Arithmetic(Arithmetic::Subtract));

/// A symbol comes before those that it starts with.
static SYMBOLS: [(&str, Token); 15] = [
    ("!=", Token::Binary(Binary::NotEqual)),
    ("<>", Token::Binary(Binary::NotEqual)),
    ("<=", Token::Binary(Binary::LessOrEqual)),
    (">=", Token::Binary(Binary::GreaterOrEqual)),
    ("<", Token::Binary(Binary::Less)),
    (">", Token::Binary(Binary::Greater)),
    ("=", Token::Binary(Binary::Equal)),
    ("+", PLUS),
    ("-", MINUS),
    ("*", Token::Binary(Binary::Arithmetic(Arithmetic::Multiply))),
    ("/", Token::Binary(Binary::Arithmetic(Arithmetic::Divide))),
    ("%", Token::Binary(Binary::Arithmetic(Arithmetic::Remainder))),
    ("(", Token::Open),
    (")", Token::Close),
    (",", Token::Comma),
];

static KEYWORDS: [(&str, Token); 9] = [
    ("AND", Token::Logic(Logic::And)),
    ("OR", Token::Logic(Logic::Or)),
    ("XOR", Token::Logic(Logic::Xor)),
    ("NOT", Token::Not),
    ("LIKE", Token::Like),
    ("IN", Token::In),
    ("EXISTS", Token::Exists),
    ("TRUE", Token::Boolean(true)),
    ("FALSE", Token::Boolean(false)),
];

pub(super) struct Lexeme<'s> {
    pub(super) token: Token,
    pub(super) spelling: &'s str,
    pub(super) offset: usize,
}

impl<'s> Lexeme<'s> {
    /// The first lexeme at or after the byte `from`.
    pub(super) fn read(source: &'s str, from: usize) -> Result<Self, SyntaxError> {
        let rest = source[from..].trim_start_matches([' ', '\t', '\r', '\n']);
        let offset = source.len() - rest.len();
        let fault = |message: &str| SyntaxError::at(source, offset, message);
        let (token, length) = match rest.chars().next() {
            None => (Token::End, 0),
            Some(quote @ ('\'' | '"')) => {
                quoted(rest, quote).ok_or_else(|| fault("this string is never closed"))?
            }
            Some(first) if first.is_ascii_alphanumeric() => word(rest),
            Some(other) => {
                symbol(rest).ok_or_else(|| fault(&format!("unexpected character {other:?}")))?
            }
        };
        Ok(Self { token, spelling: &rest[..length], offset })
    }
}

fn symbol(rest: &str) -> Option<(Token, usize)> {
    let (spelling, token) = SYMBOLS.iter().find(|(spelling, _)| rest.starts_with(spelling))?;
    Some((token.clone(), spelling.len()))
}

fn word(rest: &str) -> (Token, usize) {
    let length = rest.bytes().take_while(|b| b.is_ascii_alphanumeric() || *b == b'_').count();
    let word = &rest[..length];
    let token = match KEYWORDS.iter().find(|(keyword, _)| word.eq_ignore_ascii_case(keyword)) {
        Some((_, token)) => token.clone(),
        None if word.bytes().all(|b| b.is_ascii_digit()) => Token::Digits,
        None => Token::Name,
    };
    (token, length)
}

/// A backslash is dropped only before the string's own quote: LIKE needs the others.
fn quoted(rest: &str, quote: char) -> Option<(Token, usize)> {
    let mut text = String::new();
    let mut chars = rest.char_indices().skip(1).peekable();
    loop {
        let (at, next) = chars.next()?;
        if next == '\\' {
            let (_, escaped) = chars.next()?;
            text.extend((escaped != quote).then_some('\\'));
            text.push(escaped);
        } else if next != quote || chars.next_if(|(_, after)| *after == quote).is_some() {
            text.push(next);
        } else {
            return Some((Token::Text(text), at + 1));
        }
    }
}
