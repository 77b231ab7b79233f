//! Rules for the fields that several kinds have.

use std::borrow::Cow;

use schemars::{JsonSchema, SchemaGenerator, json_schema};
use serde_json::json;

use super::Schema;
use crate::{IsoDuration, MAX_BOOTSTRAP_SERVERS, MAX_URI_BYTES};

/// Only the outline; the controller reports what else is wrong with a duration.
const DURATION: &str = "^[+]?[Pp][Tt]?[0-9][0-9.,YMWDTHSymwdths]*[YMWDHSymwdhs]$";

impl JsonSchema for IsoDuration {
    fn schema_name() -> Cow<'static, str> {
        "IsoDuration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> schemars::Schema {
        json_schema!({"type": "string", "pattern": DURATION})
    }
}

impl Schema {
    pub(crate) fn reference(&mut self, path: &str) {
        self.require(path, &["apiVersion", "kind", "name"]);
    }

    pub(crate) fn destination(&mut self, path: &str) {
        self.reference(&format!("{path}.ref"));
        self.at(&format!("{path}.uri"))["maxLength"] = json!(MAX_URI_BYTES);
        self.rule(path, "has(self.ref) || has(self.uri)", "needs `uri`, `ref` or both");
        self.rule(
            path,
            "has(self.ref) || !has(self.uri) || self.uri.matches('^(?i)https?://[^/]')",
            "`uri` must be an absolute http:// or https:// URL with a host",
        );
        self.rule(
            path,
            "!has(self.ref) || !has(self.uri) || !self.uri.matches('^([a-zA-Z][a-zA-Z0-9+.-]*:|//)')",
            "`uri` must be relative, such as `/path`, because `ref` is set",
        );
    }

    pub(crate) fn delivery(&mut self) {
        self.keep_unknown("delivery");
        self.destination("delivery.deadLetterSink");
        self.at("delivery.retry")["maximum"] = json!(i32::MAX);
        self.rule("delivery.timeout", "self.matches('[1-9]')", "must be longer than zero");
    }

    pub(crate) fn bootstrap_servers(&mut self) {
        self.list_of("bootstrapServers", MAX_BOOTSTRAP_SERVERS);
    }

    /// The status of a kind with conditions.
    pub(crate) fn status_of<T: JsonSchema>() -> Self {
        let mut status = Self::of::<T>();
        status.at("conditions")["items"]["required"] = json!(["type", "status"]);
        status
    }

    /// The same, where other controllers, such as Knative's, write fields of their own.
    pub(crate) fn open_status_of<T: JsonSchema>() -> Self {
        let mut status = Self::status_of::<T>();
        status.keep_unknown("");
        status
    }
}
