//! OpenAPI documents, as far as kubectl reads them: to leave validation to the server, to choose
//! a patch type, and for `kubectl explain`.

use std::sync::LazyLock;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_TYPE};
use serde_json::{Map, Value, json};
use switchyard_resources::{collection_path, is_namespaced};

use super::body::{JSON_PATCH, MERGE_PATCH};
use super::discovery::Discovery;
use super::target::{Target, api_version, nothing_at};
use super::{Answer, Shared};

const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";
/// A document whose only field is the first, `swagger`.
const EMPTY_V2: &[u8] = b"\x0a\x032.0";

static DEFINITIONS: LazyLock<Vec<Value>> =
    LazyLock::new(|| switchyard_resources::Kind::ALL.map(|kind| kind.definition()).into());

/// kubectl needs this to validate a `List`. It describes nothing, so the server's checks decide.
pub(super) async fn v2(headers: HeaderMap) -> Response {
    let accepted = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if accepted.contains("protobuf") {
        return ([(CONTENT_TYPE, V2_PROTOBUF)], EMPTY_V2).into_response();
    }
    Json(json!({"swagger": "2.0", "info": info(), "paths": {}})).into_response()
}

pub(super) async fn v3_index(State((store, _)): Shared) -> Json<Value> {
    let entry = |api_version: String| {
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let path = format!("{root}/{api_version}");
        let url = format!("/openapi/v3/{path}");
        (path, json!({"serverRelativeURL": url}))
    };
    Json(json!({"paths": Discovery::of(&store).api_versions().map(entry).collect::<Map<_, _>>()}))
}

pub(super) async fn v3(State((store, _)): Shared, Path(path): Path<String>) -> Answer {
    let missing = || nothing_at(&format!("/openapi/v3/{path}"));
    let Ok(Target::Resources { group, version }) = Target::parse(&path) else {
        return Err(missing());
    };
    let api_version = api_version(group, version);
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    for (plural, kind) in Discovery::of(&store).kinds(group, version) {
        let identity = json!({"group": group, "version": version, "kind": kind});
        let namespace = is_namespaced(&api_version, kind).then_some("{namespace}");
        let path = format!("{}/{{name}}", collection_path(&api_version, plural, namespace));
        paths.insert(path, operations(&identity, namespace.is_some()));
        let mut schema = schema(group, version, kind);
        schema["x-kubernetes-group-version-kind"] = json!([identity]);
        schemas.insert(format!("{}.{kind}", api_version.replace('/', ".")), schema);
    }
    if paths.is_empty() {
        return Err(missing());
    }
    let components = json!({"schemas": schemas});
    let document =
        json!({"openapi": "3.0.0", "info": info(), "paths": paths, "components": components});
    Ok(Json(document).into_response())
}

fn info() -> Value {
    json!({"title": "Switchyard", "version": env!("CARGO_PKG_VERSION")})
}

/// Strategic merge is left out on purpose: kubectl would look for its merge keys in our schemas,
/// and now uses those that it was built with.
fn operations(identity: &Value, namespaced: bool) -> Value {
    let parameter = |name: &str, place: &str| {
        let required = place == "path";
        json!({"name": name, "in": place, "required": required, "schema": {"type": "string"}})
    };
    let mut in_path = vec![parameter("name", "path")];
    in_path.extend(namespaced.then(|| parameter("namespace", "path")));
    let responses = json!({"200": {"description": "The object."}});
    json!({
        "parameters": in_path,
        "get": {"x-kubernetes-group-version-kind": identity, "responses": responses},
        "patch": {
            "x-kubernetes-group-version-kind": identity,
            "parameters": [parameter("dryRun", "query"), parameter("fieldValidation", "query")],
            "requestBody": {"content": {MERGE_PATCH: {}, JSON_PATCH: {}}},
            "responses": responses,
        },
    })
}

/// The schema in our own CustomResourceDefinition, or one that takes anything.
fn schema(group: &str, version: &str, kind: &str) -> Value {
    let ours = DEFINITIONS.iter().map(|definition| &definition["spec"]);
    ours.filter(|spec| spec["group"] == group && spec["names"]["kind"] == kind)
        .filter_map(|spec| spec["versions"].as_array())
        .flatten()
        .find(|served| served["name"] == version)
        .map(|served| served["schema"]["openAPIV3Schema"].clone())
        .unwrap_or_else(|| {
            json!({
                "type": "object", "x-kubernetes-preserve-unknown-fields": true,
                "description": "Stored as given, so that references to it resolve.",
            })
        })
}
