//! Manifests, and the small languages within them.

use switchyard_resources::{IsoDuration, MAX_DURATION, TopicTemplate, admit, manifest};

/// Topic templates too, which are too small for a target of their own.
pub(crate) fn duration(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    match text.parse::<IsoDuration>() {
        Ok(parsed) => assert!(parsed.duration() <= MAX_DURATION),
        Err(cause) => assert!(!cause.contains(char::is_control), "{cause:?}"),
    }
    if let Ok(template) = TopicTemplate::parse(text)
        && let Some(topic) = template.render(|name| Some(name.to_owned()))
    {
        assert!(topic.starts_with(template.prefix()) && topic.len() <= 249, "{topic}");
    }
}

pub(crate) fn manifest(input: &[u8]) {
    for mut found in manifest::parse("input.yaml", input).unwrap_or_default() {
        if admit(&mut found.object, None).is_ok() {
            let stored = found.object.clone();
            let again = admit(&mut found.object, Some(&stored));
            assert!(again.is_ok(), "a stored object is refused: {again:?}");
            assert_eq!(found.object, stored, "admitting it twice changes it");
        }
        manifest::to_yaml(&found.object);
    }
}
