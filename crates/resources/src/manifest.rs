//! Objects read from YAML and JSON files, each remembering the line of every field.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use crate::FieldError;
use crate::kinds::shape_of;
use crate::text::printable;
use crate::yaml::convert::{Lines, convert, entries, is_null};
pub use crate::yaml::emit::to_yaml;
use crate::yaml::tree::{Content, Node};
use crate::yaml::{Fault, documents, encoding};
pub use crate::yaml::{MAX_ALIAS_BYTES, MAX_DEPTH, MAX_NODES};

pub const MAX_FILE_BYTES: usize = 32 << 20;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// One object as it was written: not yet defaulted or validated.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub object: Value,
    pub file: Arc<str>,
    /// Where the object starts, from 1.
    pub line: usize,
    fields: Arc<Lines>,
}

impl Manifest {
    /// Places an error at its field or, if that is missing, at the nearest one around it.
    pub fn locate(&self, error: &FieldError) -> ManifestError {
        ManifestError {
            file: self.file.to_string(),
            line: Some(self.fields.line_of(&error.path)),
            field: error.path.clone(),
            message: error.message.clone(),
        }
    }
}

/// Shown as `file:line: field: message`, less the parts that do not apply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize)]
pub struct ManifestError {
    pub file: String,
    pub line: Option<usize>,
    pub field: String,
    pub message: String,
}

impl ManifestError {
    pub fn in_file(file: impl fmt::Display, message: impl fmt::Display) -> Self {
        let (file, message) = (file.to_string(), message.to_string());
        Self { file, line: None, field: String::new(), message }
    }
}

impl fmt::Display for ManifestError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let problem = FieldError::new(&self.field, &self.message);
        formatter.write_str(&printable(&format!("{}{line}: {problem}", self.file)))
    }
}

/// Reads a file, or the `.yaml`, `.yml` and `.json` files directly in a folder, in name order.
pub fn load(path: &Path) -> Result<Vec<Manifest>, Vec<ManifestError>> {
    collect(|found| for_each(path, found))
}

/// Like [`load`], but hands over each object as it is read, so that they need not all be in memory.
pub fn for_each(path: &Path, found: &mut dyn FnMut(Manifest)) -> Result<(), Vec<ManifestError>> {
    let files = files(path).map_err(|error| vec![ManifestError::in_file(path.display(), error)])?;
    let read = |file: &PathBuf| {
        let name = file.display().to_string();
        let bytes = File::open(file).and_then(bounded);
        objects(&name, &bytes.map_err(|error| ManifestError::in_file(&name, error))?, found)
    };
    let errors: Vec<_> = files.iter().map(read).filter_map(Result::err).collect();
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

fn collect<E>(
    read: impl FnOnce(&mut dyn FnMut(Manifest)) -> Result<(), E>,
) -> Result<Vec<Manifest>, E> {
    let mut manifests = Vec::new();
    read(&mut |manifest| manifests.push(manifest))?;
    Ok(manifests)
}

/// The files that [`load`] reads.
pub fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.metadata()?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in path.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let known = name.rsplit_once('.').is_some_and(|(_, end)| EXTENSIONS.contains(&end));
        // Editors keep their locks and drafts in hidden files.
        if known && !name.starts_with('.') && !entry.path().is_dir() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

/// Joins the manifests of several sources or, if any failed, their errors.
pub fn gather(
    sources: impl IntoIterator<Item = Result<Vec<Manifest>, Vec<ManifestError>>>,
) -> Result<Vec<Manifest>, Vec<ManifestError>> {
    let (mut manifests, mut errors) = (Vec::new(), Vec::new());
    for source in sources {
        match source {
            Ok(found) => manifests.extend(found),
            Err(found) => errors.extend(found),
        }
    }
    if errors.is_empty() { Ok(manifests) } else { Err(errors) }
}

/// Reads a stream, such as standard input, no further than the size limit.
pub fn read(file_name: &str, reader: impl Read) -> Result<Vec<Manifest>, Vec<ManifestError>> {
    let bytes = bounded(reader).map_err(|error| vec![ManifestError::in_file(file_name, error)])?;
    parse(file_name, &bytes)
}

fn bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads every object in `bytes`. Empty documents are skipped and lists are opened.
pub fn parse(file_name: &str, bytes: &[u8]) -> Result<Vec<Manifest>, Vec<ManifestError>> {
    collect(|found| objects(file_name, bytes, found)).map_err(|error| vec![error])
}

fn objects(name: &str, bytes: &[u8], found: &mut dyn FnMut(Manifest)) -> Result<(), ManifestError> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
        return Err(ManifestError::in_file(name, message));
    }
    let file = Arc::from(name);
    encoding::decode(bytes)
        .and_then(|text| documents(&text, |document| add_objects(document, &file, found)))
        .map_err(|Fault { line, field, message }| {
            let field = field.trim_start_matches('.').to_owned();
            ManifestError { file: name.to_owned(), line: Some(line), field, message }
        })
}

fn add_objects(node: &Node, file: &Arc<str>, found: &mut dyn FnMut(Manifest)) -> Result<(), Fault> {
    let entries = match &node.content {
        Content::Plain(text) if is_null(text) => return Ok(()),
        Content::Sequence(items) => {
            return items.iter().try_for_each(|item| add_objects(item, file, found));
        }
        Content::Mapping(nodes) => entries(nodes)?,
        Content::Plain(text) | Content::Text(text) => {
            // Quoting shows a stray `//` comment or a no-break space for what it is.
            let start = format!("{text:.40}");
            let message =
                format!("expected a resource with `apiVersion` and `kind`, not {start:?}");
            return Err(Fault::at(node.line, message));
        }
    };
    let text = |key| entries.get(key).and_then(|(_, value)| value.text()).unwrap_or_default();
    if let Some((_, items)) = entries.get("items").filter(|_| text("kind").ends_with("List")) {
        return add_objects(items, file, found);
    }
    if !entries.is_empty() {
        let shape = shape_of(text("apiVersion"), text("kind"));
        let (object, fields) = convert(node, node.line, shape)?;
        let (file, fields) = (Arc::clone(file), Arc::new(fields));
        found(Manifest { object, file, line: node.line, fields });
    }
    Ok(())
}
