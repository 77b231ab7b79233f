//! What a content type says of a message or of its data.

const STRUCTURED: &[u8] = b"application/cloudevents";
const BATCH: &[u8] = b"application/cloudevents-batch";

/// How a message carries its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Binary,
    Structured,
    Batch,
}

impl Mode {
    pub(crate) fn of(content_type: &[u8]) -> Self {
        // A receiver would trim it, and then take the data for the event.
        let content_type = content_type.trim_ascii_start();
        if starts_with(content_type, BATCH) {
            Self::Batch
        } else if starts_with(content_type, STRUCTURED) {
            Self::Structured
        } else {
            Self::Binary
        }
    }
}

/// Whether data of this type is JSON: `*/json` or `*/*+json`, in any case, with any parameters.
pub fn is_json_media_type(media_type: &str) -> bool {
    has_syntax(media_type, "json")
}

pub(crate) fn is_text(media_type: &str) -> bool {
    starts_with(media_type.as_bytes(), b"text/") || has_syntax(media_type, "xml")
}

/// The event format that a structured content type names, unless it is JSON or unstated.
pub(crate) fn foreign_format(content_type: &str) -> Option<&str> {
    let (_, format) = essence(content_type).rsplit_once('+')?;
    (!format.eq_ignore_ascii_case("json")).then_some(format)
}

/// Parameters only have to fit in a header: they are the subscriber's to interpret.
pub(crate) fn is_media_type(text: &str) -> bool {
    essence(text).split_once('/').is_some_and(|(kind, subtype)| is_token(kind) && is_token(subtype))
        && text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t'))
        && text.trim_ascii_end().len() == text.len()
}

/// Whether two content types differ at most in case and parameters.
pub(crate) fn is_same_type(one: &str, other: &str) -> bool {
    essence(one).eq_ignore_ascii_case(essence(other))
}

fn has_syntax(media_type: &str, syntax: &str) -> bool {
    essence(media_type)
        .split_once('/')
        .and_then(|(_, subtype)| subtype.rsplit('+').next())
        .is_some_and(|suffix| suffix.eq_ignore_ascii_case(syntax))
}

fn essence(media_type: &str) -> &str {
    media_type.split_once(';').map_or(media_type, |(essence, _)| essence).trim_ascii_end()
}

fn is_token(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-+.!#$%&'*^_`|~".contains(&byte);
    !text.is_empty() && text.bytes().all(allowed)
}

fn starts_with(text: &[u8], prefix: &[u8]) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}
