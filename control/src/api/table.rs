//! Objects as the rows of a `Table`, which is what `kubectl get` asks for.

use bytes::Bytes;
use http::HeaderMap;
use http::header::ACCEPT;
use serde_json::{Value, json};
use switchyard_resources::columns::{self, Column};

use super::target::Collection;
use crate::error::ApiError;

const META: &str = "meta.k8s.io/v1";

/// How much of its object a row carries.
#[derive(Clone, Copy)]
enum Include {
    None,
    Metadata,
    Object,
}

pub(super) struct Table {
    columns: Vec<Column>,
    include: Include,
}

impl Table {
    pub(super) fn is_asked_for(headers: &HeaderMap) -> bool {
        let accepted = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
        accepted.flat_map(|value| value.split(',')).any(|media_type| {
            let has = |wanted: &str| media_type.split(';').any(|part| part.trim() == wanted);
            ["application/json", "as=Table", "v=v1", "g=meta.k8s.io"].into_iter().all(has)
        })
    }

    pub(super) fn new(of: &Collection, kind: &str, include_object: &str) -> Result<Self, ApiError> {
        let include = match include_object {
            "None" => Include::None,
            "" | "Metadata" => Include::Metadata,
            "Object" => Include::Object,
            other => {
                let message = format!("includeObject is None, Metadata or Object, not {other:?}");
                return Err(ApiError::bad_request(message));
            }
        };
        // A watch cannot change its columns, so they depend on the kind alone.
        let columns = columns::of(&of.api_version(), kind, |_| !of.group.is_empty());
        Ok(Self { columns, include })
    }

    /// The document up to its first row. `]}` closes it.
    pub(super) fn head(&self, version: &Value) -> String {
        let define = |(title, _): &Column| {
            let format = if *title == "NAME" { "name" } else { "" };
            json!({"name": title, "type": "string", "format": format, "description": "", "priority": 0})
        };
        format!(
            r#"{{"apiVersion":"{META}","kind":"Table","metadata":{},"columnDefinitions":{},"rows":["#,
            json!({"resourceVersion": version}),
            self.columns.iter().map(define).collect::<Value>(),
        )
    }

    pub(super) fn row(&self, json: &[u8]) -> Bytes {
        self.row_of(&serde_json::from_slice(json).unwrap_or_default()).to_string().into()
    }

    /// A whole table of one object.
    pub(super) fn of_one(&self, json: &[u8]) -> Bytes {
        let object: Value = serde_json::from_slice(json).unwrap_or_default();
        let head = self.head(&object["metadata"]["resourceVersion"]);
        format!("{head}{}]}}", self.row_of(&object)).into()
    }

    fn row_of(&self, object: &Value) -> Value {
        let cells: Vec<_> = self.columns.iter().map(|(_, cell)| cell(object)).collect();
        let object = match self.include {
            Include::None => Value::Null,
            Include::Metadata => json!({
                "apiVersion": META, "kind": "PartialObjectMetadata", "metadata": object["metadata"],
            }),
            Include::Object => object.clone(),
        };
        json!({"cells": cells, "object": object})
    }
}
