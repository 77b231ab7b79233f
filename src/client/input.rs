//! A file or standard input, read whole.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use bytes::Bytes;

/// What messages call the input.
pub(crate) fn name(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

/// Reads standard input if the path is `-`.
pub(crate) fn read(path: &Path, max_bytes: usize) -> anyhow::Result<Bytes> {
    let unreadable = || format!("cannot read {}", name(path));
    let input: Box<dyn Read> = match path == "-" {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path).with_context(unreadable)?),
    };
    let mut bytes = Vec::new();
    input.take(max_bytes as u64 + 1).read_to_end(&mut bytes).with_context(unreadable)?;
    ensure!(bytes.len() <= max_bytes, "{} is over {max_bytes} bytes", name(path));
    Ok(bytes.into())
}
