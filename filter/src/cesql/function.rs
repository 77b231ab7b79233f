//! The built-in functions.

use std::borrow::Cow;
use std::ops::Range;

use super::MAX_STRING_BYTES;
use super::value::{ErrorKind, Failure, Outcome, Value};

#[derive(Clone, Copy, Debug)]
pub(super) enum Function {
    Abs,
    Bool,
    Concat,
    ConcatWs,
    Int,
    IsBool,
    IsInt,
    Left,
    Length,
    Lower,
    Right,
    String,
    Substring,
    Trim,
    Upper,
}

const ANY: usize = usize::MAX;

/// Each function's name, and the fewest and most arguments that it takes.
const SIGNATURES: [(&str, Function, usize, usize); 15] = [
    ("ABS", Function::Abs, 1, 1),
    ("BOOL", Function::Bool, 1, 1),
    ("CONCAT", Function::Concat, 0, ANY),
    ("CONCAT_WS", Function::ConcatWs, 1, ANY),
    ("INT", Function::Int, 1, 1),
    ("IS_BOOL", Function::IsBool, 1, 1),
    ("IS_INT", Function::IsInt, 1, 1),
    ("LEFT", Function::Left, 2, 2),
    ("LENGTH", Function::Length, 1, 1),
    ("LOWER", Function::Lower, 1, 1),
    ("RIGHT", Function::Right, 2, 2),
    ("STRING", Function::String, 1, 1),
    ("SUBSTRING", Function::Substring, 2, 3),
    ("TRIM", Function::Trim, 1, 1),
    ("UPPER", Function::Upper, 1, 1),
];

impl Function {
    pub(super) fn find(name: &str, arguments: usize) -> Result<Self, String> {
        let Some(&(name, function, fewest, most)) =
            SIGNATURES.iter().find(|(known, ..)| name.eq_ignore_ascii_case(known))
        else {
            let known = SIGNATURES.map(|(known, ..)| known).join(", ");
            return Err(format!("unknown function `{name:.64}`; the functions are {known}"));
        };
        if (fewest..=most).contains(&arguments) {
            return Ok(function);
        }
        let wanted = match most {
            1 => "1 argument".to_owned(),
            ANY => format!("{fewest} or more arguments"),
            _ if most == fewest => format!("{most} arguments"),
            _ => format!("{fewest} or {most} arguments"),
        };
        Err(format!("{name} takes {wanted}, not {arguments}"))
    }

    pub(super) fn zero(self) -> Value<'static> {
        match self {
            Self::Bool | Self::IsBool | Self::IsInt => false.into(),
            Self::Abs | Self::Int | Self::Length => 0.into(),
            _ => "".into(),
        }
    }
}

/// An argument is taken from `values`, and so evaluated, only once it is needed.
pub(super) fn call<'a>(
    function: Function,
    values: impl ExactSizeIterator<Item = Outcome<'a>>,
) -> Outcome<'a> {
    let mut arguments = Arguments { function, values };
    let text = match function {
        Function::Bool => return Ok(arguments.next()?.to_boolean()?.into()),
        Function::Int => return Ok(arguments.integer()?.into()),
        Function::IsBool => {
            let value = arguments.next()?;
            return Ok((!matches!(value, Value::Integer(_)) && value.to_boolean().is_ok()).into());
        }
        Function::IsInt => {
            let value = arguments.next()?;
            return Ok((!matches!(value, Value::Boolean(_)) && value.to_integer().is_ok()).into());
        }
        Function::Abs => {
            let overflow = || Failure::overflow().yielding(i32::MAX);
            return arguments.integer()?.checked_abs().map(Value::Integer).ok_or_else(overflow);
        }
        Function::Length => {
            let length = i32::try_from(arguments.text()?.chars().count());
            return length.map(Value::Integer).map_err(|_| Failure::overflow().yielding(0));
        }
        Function::String => arguments.text()?,
        Function::Concat => arguments.join("")?,
        Function::ConcatWs => {
            let delimiter = arguments.text()?;
            arguments.join(&delimiter)?
        }
        Function::Lower => recase(arguments.text()?, u8::is_ascii_uppercase, str::to_lowercase)?,
        Function::Upper => recase(arguments.text()?, u8::is_ascii_lowercase, str::to_uppercase)?,
        Function::Trim => trim(arguments.text()?),
        Function::Left => left(arguments.text()?, arguments.integer()?)?,
        Function::Right => right(arguments.text()?, arguments.integer()?)?,
        Function::Substring => {
            let (text, position) = (arguments.text()?, arguments.integer()?);
            let length = if arguments.is_empty() { i32::MAX } else { arguments.integer()? };
            substring(text, position, length)?
        }
    };
    Ok(Value::String(text))
}

type Text<'a> = Cow<'a, str>;

/// The arguments not yet evaluated. If one fails, the call yields the function's zero value.
struct Arguments<I> {
    function: Function,
    values: I,
}

impl<'a, I: ExactSizeIterator<Item = Outcome<'a>>> Arguments<I> {
    fn is_empty(&self) -> bool {
        self.values.len() == 0
    }

    fn next(&mut self) -> Outcome<'a> {
        let too_few = || Err(Failure::new(ErrorKind::MissingFunction, "too few arguments"));
        let value = self.values.next().unwrap_or_else(too_few);
        value.map_err(|failure| failure.yielding(self.function.zero()))
    }

    fn text(&mut self) -> Outcome<'a, Text<'a>> {
        self.next().map(Value::into_text)
    }

    fn integer(&mut self) -> Outcome<'a, i32> {
        self.next()?.to_integer().map_err(|failure| failure.yielding(self.function.zero()))
    }

    fn join(&mut self, delimiter: &str) -> Outcome<'a, Text<'a>> {
        let mut joined = String::new();
        while !self.is_empty() {
            let part = self.text()?;
            let after = if self.is_empty() { "" } else { delimiter };
            check_size(joined.len() + part.len() + after.len())?;
            joined.extend([&*part, after]);
        }
        Ok(joined.into())
    }
}

fn refusal<'a>(message: String) -> Failure<'a> {
    Failure::new(ErrorKind::FunctionEvaluation, message).yielding("")
}

fn check_size(bytes: usize) -> Outcome<'static, ()> {
    if bytes > MAX_STRING_BYTES {
        return Err(refusal(format!("a string is over the limit of {MAX_STRING_BYTES} bytes")));
    }
    Ok(())
}

fn recase(
    text: Text<'_>,
    changes: fn(&u8) -> bool,
    convert: fn(&str) -> String,
) -> Outcome<'_, Text<'_>> {
    if text.is_ascii() && !text.as_bytes().iter().any(changes) {
        return Ok(text);
    }
    let converted = convert(&text);
    check_size(converted.len())?;
    Ok(converted.into())
}

fn trim(text: Text<'_>) -> Text<'_> {
    let start = text.len() - text.trim_start().len();
    let end = start + text.trim().len();
    slice(text, start..end)
}

fn left(text: Text<'_>, count: i32) -> Outcome<'_, Text<'_>> {
    let Ok(count) = usize::try_from(count) else {
        return Err(negative_length("LEFT", count).yielding(Value::String(text)));
    };
    Ok(characters(text, 0, count))
}

fn right(text: Text<'_>, count: i32) -> Outcome<'_, Text<'_>> {
    let Ok(count) = usize::try_from(count) else {
        return Err(negative_length("RIGHT", count).yielding(Value::String(text)));
    };
    let skipped = text.chars().count().saturating_sub(count);
    Ok(characters(text, skipped, count))
}

/// `position` counts from 1, or back from the end if it is negative.
fn substring(text: Text<'_>, position: i32, length: i32) -> Outcome<'_, Text<'_>> {
    let length = usize::try_from(length).map_err(|_| negative_length("SUBSTRING", length))?;
    let (total, distance) = (text.chars().count(), position.unsigned_abs() as usize);
    if distance > total {
        return Err(refusal(format!("SUBSTRING starts at {position} of {total} characters")));
    }
    let skipped = if position > 0 { distance - 1 } else { total - distance };
    Ok(characters(text, skipped, length))
}

fn negative_length<'a>(function: &str, length: i32) -> Failure<'a> {
    refusal(format!("{function} was given the negative length {length}"))
}

fn characters(text: Text<'_>, skipped: usize, taken: usize) -> Text<'_> {
    let bytes = |text: &str, count| text.char_indices().nth(count).map_or(text.len(), |(at, _)| at);
    let start = bytes(&text, skipped);
    let end = start + bytes(&text[start..], taken);
    slice(text, start..end)
}

fn slice(text: Text<'_>, bytes: Range<usize>) -> Text<'_> {
    match text {
        Cow::Borrowed(text) => Cow::Borrowed(&text[bytes]),
        Cow::Owned(text) => Cow::Owned(text[bytes].to_owned()),
    }
}
