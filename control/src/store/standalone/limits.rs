//! How large and how deep a stored object may be.

use serde_json::Value;

use crate::error::ApiError;

pub(crate) const MAX_OBJECT_BYTES: usize = 1 << 20;
/// Well inside what the JSON parser takes, so that a stored object can always be read back.
const MAX_DEPTH: usize = 100;

pub(super) fn check_depth(value: &Value) -> Result<(), ApiError> {
    if is_within_depth(value, MAX_DEPTH) {
        return Ok(());
    }
    Err(ApiError::bad_request(format!("an object may nest at most {MAX_DEPTH} levels deep")))
}

fn is_within_depth(value: &Value, levels: usize) -> bool {
    let within = |child| is_within_depth(child, levels - 1);
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(within),
        Value::Object(fields) => levels > 0 && fields.values().all(within),
        _ => true,
    }
}
