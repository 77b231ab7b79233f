//! Which sources the SDKs can read. Go's `url.Parse` takes nearly any text.

/// False only for what both Go's parser and Java's refuse.
pub(crate) fn is_readable(uri: &str) -> bool {
    if !uri.contains([':', '%']) {
        return true;
    }
    let (rest, fragment) = uri.split_once('#').unwrap_or((uri, ""));
    let rest = rest.split_once('?').map_or(rest, |(before, _query)| before);
    let path = match rest.split_once(':').filter(|(scheme, _)| !scheme.contains('/')) {
        Some((scheme, _)) if !is_scheme(scheme) => return false,
        Some((_, path)) if path.starts_with('/') => path,
        // Go does not look into an opaque part, such as a URN's.
        Some(_) => "",
        None => rest,
    };
    let authority = path.strip_prefix("//").and_then(|rest| rest.split('/').next());
    authority.is_none_or(|it| !it.contains(' ') && (!it.starts_with('[') || it.contains(']')))
        && has_whole_escapes(&path[authority.map_or(0, |it| it.len() + 2)..])
        && has_whole_escapes(fragment)
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
}

fn has_whole_escapes(text: &str) -> bool {
    let starts_with_hex = |after: &str| {
        after.as_bytes().first_chunk::<2>().is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit))
    };
    text.split('%').skip(1).all(starts_with_hex)
}
