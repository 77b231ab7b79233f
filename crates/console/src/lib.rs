//! The web console: the files of `web/`, compiled in. They hold no data, so they need no token;
//! the page gets everything from the admin API with the user's.

use axum::Router;
use axum::http::HeaderName;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::get;

/// Own files and own API only, in no frame, and no string can be parsed as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

struct File {
    path: &'static str,
    text: &'static str,
}

macro_rules! files {
    ($($name:literal,)*) => {
        &[
            File { path: "/", text: include_str!("../web/index.html") },
            $(File {
                path: concat!("/console/", $name),
                text: include_str!(concat!("../web/", $name)),
            },)*
        ]
    };
}

static FILES: &[File] = files![
    "api.js",
    "dom.js",
    "event.js",
    "format.js",
    "http.js",
    "icon.svg",
    "keys.js",
    "main.js",
    "pages/confirm.js",
    "pages/cursor.js",
    "pages/filter.js",
    "pages/flow.js",
    "pages/letters.js",
    "pages/query.js",
    "pages/tail.js",
    "pages/trigger.js",
    "pages/yard.js",
    "poll.js",
    "problems.js",
    "session.js",
    "state.js",
    "styles/base.css",
    "styles/events.css",
    "styles/flow.css",
    "theme.js",
    "tile.js",
];

impl File {
    fn headers(&self) -> [(HeaderName, &'static str); 5] {
        let content_type = match self.path.rsplit_once('.') {
            Some((_, "js")) => "text/javascript; charset=utf-8",
            Some((_, "css")) => "text/css; charset=utf-8",
            Some((_, "svg")) => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        [
            (CONTENT_TYPE, content_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "same-origin"),
            // After an upgrade, old modules must not mix with new ones.
            (CACHE_CONTROL, "no-cache"),
        ]
    }
}

pub fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, file| {
        router.route(file.path, get(async move || (file.headers(), file.text)))
    })
}

/// Whether `path` is exactly one of the console's files.
pub fn serves(path: &str) -> bool {
    FILES.iter().any(|file| file.path == path)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn assert_served(folder: &Path, prefix: &str) {
        for entry in folder.read_dir().unwrap().map(Result::unwrap) {
            let path = format!("{prefix}/{}", entry.file_name().display());
            if entry.path().is_dir() {
                assert_served(&entry.path(), &path);
            } else if path != "/console/index.html" && !path.contains("/.") {
                assert!(serves(&path), "{path} is missing from FILES");
            }
        }
    }

    #[test]
    fn every_source_file_is_served() {
        assert_served(&Path::new(env!("CARGO_MANIFEST_DIR")).join("web"), "/console");
    }

    #[test]
    fn nothing_else_is_exempt_from_tokens() {
        for path in ["/console", "/console/", "/console/../metrics", "//", "/apis", "/metrics"] {
            assert!(!serves(path), "{path}");
        }
    }

    #[test]
    fn no_file_parses_markup_or_names_another_host() {
        for file in FILES {
            let text = file.text.replace("http://www.w3.org/2000/svg", "");
            for banned in ["innerHTML", "outerHTML", "insertAdjacentHTML", "http://", "https://"] {
                assert!(!text.contains(banned), "{} has {banned}", file.path);
            }
        }
    }
}
