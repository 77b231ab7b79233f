//! Keeps a log entry on one line of bounded length, whatever text its fields hold.

use std::fmt;

use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};

pub(crate) const MAX_CHARS: usize = 8192;

/// Line separators, and the marks that reorder what is shown.
pub(crate) fn disturbs_layout(character: char) -> bool {
    matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(crate) struct EscapedFields;

impl<'w> FormatFields<'w> for EscapedFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'w>, fields: R) -> fmt::Result {
        let mut text = String::new();
        DefaultFields::new().format_fields(Writer::new(&mut text), fields)?;
        let mut characters = text.chars();
        for character in characters.by_ref().take(MAX_CHARS) {
            match character {
                _ if disturbs_layout(character) => {
                    write!(writer, "{}", character.escape_unicode())?
                }
                _ if character.is_control() => write!(writer, "{}", character.escape_default())?,
                _ => writer.write_char(character)?,
            }
        }
        characters.next().map_or(Ok(()), |_| writer.write_str("..."))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Read};
    use std::sync::Mutex;

    use super::*;

    #[test]
    fn text_cannot_forge_a_line_or_move_the_cursor() {
        let (mut reader, writer) = io::pipe().unwrap();
        let logs = tracing_subscriber::fmt().fmt_fields(EscapedFields).with_ansi(false);
        tracing::subscriber::with_default(logs.with_writer(Mutex::new(writer)).finish(), || {
            let text = "Zürich\r\nERROR \u{1b}[2J\u{202e}";
            tracing::warn!(cause = %text, "refused {text}");
            tracing::warn!("{}", "x".repeat(2 * MAX_CHARS));
        });
        let mut log = String::new();
        reader.read_to_string(&mut log).unwrap();
        let lines: Vec<_> = log.lines().collect();
        assert_eq!(lines.len(), 2, "{log}");
        assert!(lines[0].ends_with(r"cause=Zürich\r\nERROR \u{1b}[2J\u{202e}"), "{log}");
        assert!(!lines[0].contains(char::is_control), "{log:?}");
        assert!(lines[1].len() < MAX_CHARS + 200 && lines[1].ends_with("x..."));
    }
}
