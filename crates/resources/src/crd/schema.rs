//! A type's schema in the subset of OpenAPI that Kubernetes calls structural.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

/// Its methods take a field's path, joined by dots; the empty path is the whole.
pub(crate) struct Schema(pub Value);

impl Schema {
    pub(crate) fn of<T: JsonSchema>() -> Self {
        let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
        let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
        make_structural(&mut schema);
        Self(schema)
    }

    /// A path that names no field leaves a schema without a type, which the API server refuses.
    pub(crate) fn at(&mut self, path: &str) -> &mut Value {
        let names = path.split('.').filter(|name| !name.is_empty());
        names.fold(&mut self.0, |parent, name| &mut parent["properties"][name])
    }

    pub(crate) fn require(&mut self, path: &str, fields: &[&str]) {
        self.at(path)["required"] = json!(fields);
        for field in fields {
            let field = &mut self.at(path)["properties"][field];
            if field["type"] == "string" {
                field["minLength"] = json!(1);
            }
        }
    }

    pub(crate) fn range(&mut self, path: &str, least: u32, most: u32) {
        self.at(path)["minimum"] = json!(least);
        self.at(path)["maximum"] = json!(most);
    }

    /// A list with from one item to `most`.
    pub(crate) fn list_of(&mut self, path: &str, most: usize) {
        self.at(path)["minItems"] = json!(1);
        self.at(path)["maxItems"] = json!(most);
    }

    /// Adds a CEL rule.
    pub(crate) fn rule(&mut self, path: &str, rule: &str, message: &str) {
        let rules = &mut self.at(path)["x-kubernetes-validations"];
        let mut all = rules.as_array().cloned().unwrap_or_default();
        all.push(json!({"rule": rule, "message": message}));
        *rules = all.into();
    }

    /// A top-level field can be neither changed, added nor removed.
    pub(crate) fn immutable(&mut self, field: &str, kind: &str) {
        let (now, before) = (format!("self.{field}"), format!("oldSelf.{field}"));
        self.rule(
            "",
            &format!("has({now}) ? has({before}) && {now} == {before} : !has({before})"),
            &format!("spec.{field} is immutable; delete the {kind} to change it"),
        );
    }

    /// Keeps a misspelt field for the controller to report, where dropping it would do harm.
    pub(crate) fn keep_unknown(&mut self, path: &str) {
        self.at(path)["x-kubernetes-preserve-unknown-fields"] = json!(true);
    }
}

fn make_structural(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    for keyword in ["$schema", "title", "default"] {
        keywords.remove(keyword);
    }
    if let Some(types) = keywords.get("type").and_then(Value::as_array) {
        let only = types.iter().find(|name| *name != "null").cloned().unwrap_or_default();
        keywords.insert("type".into(), only);
    }
    if let Some(Value::Array(choices)) = keywords.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(format)) = keywords.get_mut("format")
        && format.starts_with("uint")
    {
        format.remove(0);
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(make_structural),
            ("items" | "additionalProperties", inner) => make_structural(inner),
            _ => {}
        }
    }
}
