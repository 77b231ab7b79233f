//! `--kafka-secret`: a folder with a file for each key, as a mounted Secret is.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use switchyard_model::Credentials;
use tokio::sync::watch;

const CHECK_PERIOD: Duration = Duration::from_millis(500);
/// As for a Secret in Kubernetes.
const MAX_BYTES: u64 = 1 << 20;
const MAX_FILES: usize = 256;

type Files = BTreeMap<String, Vec<u8>>;

/// Plain text if there is no folder.
pub(crate) fn read(folder: Option<&Path>) -> Result<Credentials> {
    let Some(folder) = folder else { return Ok(Credentials::default()) };
    read_files(folder)
        .and_then(|files| parse(&files))
        .with_context(|| format!("cannot use --kafka-secret {}", folder.display()))
}

/// The credentials now, and again at each valid change, for as long as anyone listens.
pub(crate) fn follow(folder: Option<&Path>) -> Result<watch::Receiver<Credentials>> {
    let (sender, receiver) = watch::channel(read(folder)?);
    if let Some(folder) = folder.map(PathBuf::from) {
        let thread = std::thread::Builder::new().name("kafka-secret".into());
        thread.spawn(move || watch_folder(&folder, &sender))?;
    }
    Ok(receiver)
}

fn watch_folder(folder: &Path, sender: &watch::Sender<Credentials>) {
    let (mut previous, mut handled) = (None, None);
    while !sender.is_closed() {
        std::thread::sleep(CHECK_PERIOD);
        let now = Some(read_files(folder).map_err(|error| format!("{error:#}")));
        // Files change one by one, so only what two looks agree on is taken.
        if now == previous && now != handled {
            handled.clone_from(&now);
            if let Some(files) = previous {
                publish(files.map_err(|it| anyhow!(it)).and_then(|it| parse(&it)), sender);
            }
        }
        previous = now;
    }
}

fn publish(credentials: Result<Credentials>, sender: &watch::Sender<Credentials>) {
    match credentials {
        Ok(credentials) if credentials == *sender.borrow() => {}
        Ok(credentials) => {
            tracing::info!("--kafka-secret has changed");
            sender.send_replace(credentials);
        }
        Err(error) => tracing::warn!("ignoring a change of --kafka-secret: {error:#}"),
    }
}

/// A folder that is being emptied or filled must not turn a secured connection into a plain one.
fn parse(files: &Files) -> Result<Credentials> {
    let credentials = Credentials::of_secret(files).map_err(|reason| anyhow!(reason))?;
    let has_protocol = files.get("protocol").is_some_and(|it| !it.trim_ascii().is_empty());
    ensure!(has_protocol || !credentials.is_plain_text(), "it has no file named protocol");
    Ok(credentials)
}

fn read_files(folder: &Path) -> Result<Files> {
    let (mut files, mut room) = (Files::new(), MAX_BYTES);
    for (index, entry) in fs::read_dir(folder)?.enumerate() {
        ensure!(index < MAX_FILES, "it holds more than {MAX_FILES} files");
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') || !entry.path().is_file() {
            continue;
        }
        let mut value = Vec::new();
        let read =
            File::open(entry.path()).and_then(|it| it.take(room + 1).read_to_end(&mut value));
        let size = read.with_context(|| format!("reading {name}"))?;
        room = room.checked_sub(size as u64).context("it holds more than 1 MiB")?;
        files.insert(name, value);
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_says_nothing_is_not_taken_for_plain_text() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let refusal = |path: &Path| format!("{:#}", read(Some(path)).unwrap_err());
        assert!(refusal(&folder.path().join("absent")).contains("No such file"));
        assert!(refusal(folder.path()).contains("no file named protocol"));
        fs::write(folder.path().join("protocol"), "PLAINTEXT\n")?;
        fs::create_dir(folder.path().join("..data"))?;
        assert!(read(Some(folder.path()))?.is_plain_text());
        fs::write(folder.path().join("ca.crt"), vec![b'x'; 1 << 20])?;
        assert!(refusal(folder.path()).contains("more than 1 MiB"));
        Ok(())
    }
}
