//! What CEL values cost in steps.

use cel::common::types::{CelBytes, CelList, CelMap, CelString};
use cel::common::value::{CowVal, Val};

use super::value::{EvalError, Value};
use crate::steps::{BYTES_PER_STEP, Steps};

/// What a hash table takes for itself, and for each entry beyond its key and value.
const MAP_STEPS: usize = 4;
const ENTRY_STEPS: usize = 2;

impl Steps {
    pub(super) fn spend_bytes(&self, bytes: usize) -> Result<(), EvalError> {
        Ok(self.spend(bytes / BYTES_PER_STEP)?)
    }

    /// Pays for reading or copying all of a value.
    pub(super) fn spend_on(&self, value: &dyn Val) -> Result<(), EvalError> {
        if let Some(items) = value.downcast_ref::<CelList>() {
            self.spend(2)?;
            items.iter().try_for_each(|item| self.spend_on(item.as_ref()))
        } else if let Some(entries) = value.downcast_ref::<CelMap>() {
            self.spend(MAP_STEPS + ENTRY_STEPS * entries.len())?;
            entries.iter().try_for_each(|(key, item)| {
                self.spend_on(key.inner())?;
                self.spend_on(item.as_ref())
            })
        } else {
            Ok(self.spend(byte_length(value).map_or(1, |bytes| 2 + bytes / BYTES_PER_STEP))?)
        }
    }

    /// A value to put in a list or a map.
    pub(super) fn own(&self, value: Value) -> Result<Box<dyn Val>, EvalError> {
        if let CowVal::Borrowed(borrowed) = value {
            self.spend_on(borrowed)?;
        }
        Ok(value.into_owned())
    }
}

pub(super) fn byte_length(value: &dyn Val) -> Option<usize> {
    let text = value.downcast_ref::<CelString>().map(|text| text.len());
    text.or_else(|| value.downcast_ref::<CelBytes>().map(|bytes| bytes.inner().len()))
}
