//! Static tokens, in the form that the Kubernetes API server reads: `token,subject,uid,"groups"`.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use switchyard_runtime::off_thread;
use tokio_util::task::AbortOnDropHandle;

use super::jwt::is_subject;
use super::{Fingerprint, Identity};

const MAX_FILE_BYTES: u64 = 1024 * 1024;
const RELOAD: Duration = Duration::from_secs(1);

type Tokens = HashMap<Fingerprint, Arc<Identity>>;

pub(super) struct TokenFile {
    tokens: Arc<RwLock<Tokens>>,
    _reloading: AbortOnDropHandle<()>,
}

impl TokenFile {
    pub(super) fn follow(path: PathBuf) -> Result<Self, String> {
        let named = |error| format!("cannot use the token file {}: {error}", path.display());
        let text = read(&path).map_err(named)?;
        let tokens = Arc::new(RwLock::new(parse(&text).map_err(named)?));
        let reloading = tokio::spawn(reload(path, Fingerprint::of(&text), tokens.clone()));
        Ok(Self { tokens, _reloading: AbortOnDropHandle::new(reloading) })
    }

    pub(super) fn identity(&self, token: &Fingerprint) -> Option<Arc<Identity>> {
        self.tokens.read().get(token).cloned()
    }
}

/// A file that cannot be used leaves the last good tokens in force.
async fn reload(path: PathBuf, first: Fingerprint, tokens: Arc<RwLock<Tokens>>) {
    let mut last = Ok(first);
    loop {
        tokio::time::sleep(RELOAD).await;
        let file = path.clone();
        let text = off_thread(move || read(&file)).await;
        let seen = text.as_deref().map(Fingerprint::of).map_err(String::clone);
        if seen == last {
            continue;
        }
        last = seen;
        match text.and_then(|text| parse(&text)) {
            Ok(new) => {
                tracing::info!(tokens = new.len(), "reloaded the token file");
                *tokens.write() = new;
            }
            Err(error) => tracing::warn!(error, "the token file is unusable; its old tokens stay"),
        }
    }
}

fn read(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| error.to_string())?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("it is longer than {MAX_FILE_BYTES} bytes"));
    }
    Ok(text)
}

/// Errors give a line's number and never its text.
fn parse(text: &str) -> Result<Tokens, String> {
    let mut tokens = Tokens::new();
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        let mut fields = line.split(',').map(|field| field.trim().trim_matches('"').trim());
        let token = fields.next().unwrap_or_default();
        let subject = fields.next().unwrap_or_default();
        let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        if !is_token || !is_subject(subject) {
            return Err(format!("line {number}: expected TOKEN,SUBJECT[,UID[,\"GROUP,GROUP\"]]"));
        }
        let groups = fields.skip(1).filter(|group| !group.is_empty()).map(str::to_owned).collect();
        let identity = Identity { subject: subject.into(), groups };
        if tokens.insert(Fingerprint::of(token), identity.into()).is_some() {
            return Err(format!("line {number}: an earlier line has the same token"));
        }
    }
    Ok(tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_may_have_a_bom_crlf_comments_and_quotes() {
        let tokens = parse("\u{feff}# shop\r\none, ann\r\n\r\n\"two\",bob,7,\"a, b\"\r\n").unwrap();
        let named = |token| Identity::clone(&tokens[&Fingerprint::of(token)]);
        assert_eq!(named("one"), Identity { subject: "ann".into(), groups: Vec::new() });
        assert_eq!(named("two").groups, ["a", "b"]);
    }

    #[test]
    fn an_error_names_the_line_and_not_the_token() {
        for text in ["a,b\nsecret", "a,b\nsecret,", "a,b\n,secret", "secret,b\nsecret,c"] {
            let error = parse(text).err().unwrap();
            assert!(error.starts_with("line 2: ") && !error.contains("secret"), "{error}");
        }
    }
}
