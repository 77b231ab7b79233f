//! YAML events to a tree that keeps lines and the spelling of scalars. Aliases share their node,
//! and are charged for what they will expand to.

use std::collections::HashMap;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, Tag};

use super::{Fault, MAX_ALIAS_BYTES, MAX_DEPTH, MAX_NODES};

/// About what a node costs in memory, beside its text.
const NODE_BYTES: usize = 64;

pub(crate) struct Node {
    pub(crate) line: usize,
    pub(crate) content: Content,
    /// Both with aliases expanded.
    pub(crate) bytes: usize,
    depth: usize,
}

pub(crate) enum Content {
    /// Unquoted, so that its type depends on where it stands.
    Plain(String),
    Text(String),
    Sequence(Vec<Rc<Node>>),
    /// Keys and values, alternating.
    Mapping(Vec<Rc<Node>>),
}

impl Node {
    fn new(line: usize, content: Content) -> Self {
        let (bytes, depth) = match &content {
            Content::Plain(text) | Content::Text(text) => (text.len(), 0),
            Content::Sequence(nodes) | Content::Mapping(nodes) => (
                nodes.iter().map(|node| node.bytes).sum(),
                nodes.iter().map(|node| node.depth).max().unwrap_or(0) + 1,
            ),
        };
        Self { line, content, bytes: bytes + NODE_BYTES, depth }
    }

    pub(crate) fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Plain(text) | Content::Text(text) => Some(text),
            _ => None,
        }
    }
}

struct OpenCollection {
    line: usize,
    anchor: usize,
    nodes: Vec<Rc<Node>>,
}

/// Counts against the limits of one file.
#[derive(Default)]
pub(crate) struct Builder {
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, Rc<Node>>,
    nodes: usize,
    alias_bytes: usize,
}

impl Builder {
    /// Hands over each document of `text`, which starts at `first_line` of its file.
    pub(crate) fn read(
        &mut self,
        text: &str,
        first_line: usize,
        document: &mut impl FnMut(&Node) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let skipped = first_line - 1;
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| syntax(&error, text, skipped))?;
            let line = span.start.line() + skipped;
            let Some(node) = self.complete(event, line)? else { continue };
            self.nodes += 1;
            if self.nodes > MAX_NODES {
                return Err(Fault::at(line, format!("the file has over {MAX_NODES} values")));
            }
            self.check_depth(node.depth, line)?;
            match self.open.last_mut() {
                Some(parent) => parent.nodes.push(node),
                None => document(&node)?,
            }
        }
        Ok(())
    }

    /// The node that `event` completes, if any.
    fn complete(&mut self, event: Event<'_>, line: usize) -> Result<Option<Rc<Node>>, Fault> {
        let (anchor, node) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                check_tag(tag.as_deref(), line)?;
                let is_text = style != ScalarStyle::Plain || tag.is_some_and(|t| t.suffix == "str");
                let content = if is_text { Content::Text } else { Content::Plain };
                (anchor, Node::new(line, content(text.into_owned())))
            }
            Event::SequenceStart(anchor, tag) | Event::MappingStart(anchor, tag) => {
                check_tag(tag.as_deref(), line)?;
                self.check_depth(1, line)?;
                self.open.push(OpenCollection { line, anchor, nodes: Vec::new() });
                return Ok(None);
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(open) = self.open.pop() else { return Ok(None) };
                let is_mapping = event == Event::MappingEnd;
                let content = if is_mapping { Content::Mapping } else { Content::Sequence };
                (open.anchor, Node::new(open.line, content(open.nodes)))
            }
            Event::Alias(anchor) => return self.expand(anchor, line).map(Some),
            _ => return Ok(None),
        };
        let node = Rc::new(node);
        if anchor != 0 {
            self.anchors.insert(anchor, Rc::clone(&node));
        }
        Ok(Some(node))
    }

    fn expand(&mut self, anchor: usize, line: usize) -> Result<Rc<Node>, Fault> {
        let node = self.anchors.get(&anchor);
        let node = node.ok_or_else(|| Fault::at(line, "an alias stands inside its own anchor"))?;
        self.alias_bytes += node.bytes;
        if self.alias_bytes > MAX_ALIAS_BYTES {
            let limit = MAX_ALIAS_BYTES >> 20;
            return Err(Fault::at(line, format!("aliases expand past the limit of {limit} MiB")));
        }
        Ok(Rc::clone(node))
    }

    fn check_depth(&self, below: usize, line: usize) -> Result<(), Fault> {
        if self.open.len() + below > MAX_DEPTH {
            return Err(Fault::at(line, format!("nests deeper than the limit of {MAX_DEPTH}")));
        }
        Ok(())
    }
}

fn check_tag(tag: Option<&Tag>, line: usize) -> Result<(), Fault> {
    const KNOWN: [&str; 9] =
        ["str", "int", "float", "bool", "null", "map", "seq", "merge", "timestamp"];
    match tag {
        Some(tag) if !tag.is_yaml_core_schema() || !KNOWN.contains(&tag.suffix.as_str()) => {
            let message = format!("the tag `{tag}` is not known; quote a value that starts with !");
            Err(Fault::at(line, message))
        }
        _ => Ok(()),
    }
}

fn syntax(error: &ScanError, text: &str, skipped: usize) -> Fault {
    let (line, column) = (error.marker().line(), error.marker().col() + 1);
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let hint = if source.trim_start_matches(' ').starts_with('\t') {
        "; indent with spaces, not tabs"
    } else if source.contains('\u{a0}') {
        "; this line has a no-break space"
    } else {
        ""
    };
    Fault::at(line + skipped, format!("invalid syntax at column {column}: {}{hint}", error.info()))
}
