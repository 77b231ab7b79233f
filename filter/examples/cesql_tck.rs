//! Runs the CloudEvents SQL test kit, the `cesql/cesql_tck` folder of the cloudevents/spec
//! repository. The one argument is that folder.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;

use serde::Deserialize;
use serde_json::Value as Json;
use switchyard_filter::cesql::{Attributes, ErrorKind, Expression, Value};
use switchyard_resources::manifest;

/// So that a kit which is only partly there does not pass.
const CASES: usize = 275;

#[derive(Deserialize)]
struct Suite {
    name: String,
    tests: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Case {
    name: Json,
    /// YAML reads some expressions, such as `TRUE` and `-10`, as other than strings.
    expression: Json,
    result: Option<Json>,
    error: Option<String>,
    event: Option<BTreeMap<String, Json>>,
    #[serde(default)]
    event_overrides: BTreeMap<String, Json>,
}

impl Attributes for Case {
    fn get(&self, name: &str) -> Option<Value<'_>> {
        match (self.event_overrides.get(name), &self.event) {
            (Some(value), _) => typed(value),
            (None, Some(event)) => typed(event.get(name)?),
            (None, None) => match name {
                "specversion" => Some("1.0".into()),
                "id" | "source" | "type" => Some("default".into()),
                _ => None,
            },
        }
    }
}

impl Case {
    fn check(&self) -> Result<(), String> {
        let source = self.expression.as_str().map_or(self.expression.to_string(), str::to_owned);
        let parsed = Expression::parse_lenient(&source);
        let (value, error) = match parsed.as_ref().map(|expression| expression.evaluate(self)) {
            Ok(Ok(value)) => (value, None),
            Ok(Err(failure)) => (failure.value, Some(name_in_kit(failure.kind))),
            Err(_) => (false.into(), Some("parse")),
        };
        let result_agrees = match &self.result {
            Some(wanted) => typed(wanted).as_ref() == Some(&value),
            None => error.is_some(),
        };
        if !result_agrees || error != self.error.as_deref() {
            let wanted = (&self.result, &self.error);
            return Err(format!("`{source}` gave ({value}, {error:?}), not {wanted:?}"));
        }
        let should_be_refused = matches!(error, Some("parse" | "missingFunction"));
        if Expression::parse(&source).is_err() != should_be_refused {
            return Err(format!("admission is wrong about `{source}`"));
        }
        Ok(())
    }
}

fn typed(json: &Json) -> Option<Value<'_>> {
    match json {
        Json::Bool(value) => Some((*value).into()),
        Json::String(text) => Some(text.as_str().into()),
        other => i32::try_from(other.as_i64()?).ok().map(Value::Integer),
    }
}

fn name_in_kit(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Math => "math",
        ErrorKind::Cast => "cast",
        ErrorKind::MissingAttribute => "missingAttribute",
        ErrorKind::MissingFunction => "missingFunction",
        ErrorKind::FunctionEvaluation => "functionEvaluation",
    }
}

fn run() -> Result<(), String> {
    let folder = std::env::args_os().nth(1).ok_or("usage: cesql_tck FOLDER")?;
    let files = manifest::load(Path::new(&folder))
        .map_err(|errors| errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))?;
    let (mut found, mut passed) = (0, 0);
    for file in files {
        let suite = Suite::deserialize(&file.object).map_err(|e| format!("{}: {e}", file.file))?;
        found += suite.tests.len();
        for case in &suite.tests {
            match case.check() {
                Ok(()) => passed += 1,
                Err(why) => eprintln!("{}, {}: {why}", suite.name, case.name),
            }
        }
    }
    println!("{passed} of {found} CESQL cases passed");
    if (found, passed) == (CASES, CASES) { Ok(()) } else { Err(format!("{CASES} must pass")) }
}

fn main() -> ExitCode {
    run().inspect_err(|why| eprintln!("{why}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
