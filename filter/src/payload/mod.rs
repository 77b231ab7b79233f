//! An event's data as CEL values, parsed once and borrowed by the index and every expression.

mod influx;

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use cel::common::traits::Indexer;
use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::{CowVal, Val};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use switchyard_event::Event;
use switchyard_event::json::is_json_media_type;

/// The data, or why there is none to read.
pub(crate) struct Payload(Result<Box<dyn Val>, Cow<'static, str>>);

#[cfg(test)]
thread_local! {
    pub(crate) static PARSES: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

impl Payload {
    pub(crate) fn parse(event: &Event) -> Self {
        #[cfg(test)]
        PARSES.set(PARSES.get() + 1);
        let is_json = event.attribute("datacontenttype").is_none_or(is_json_media_type);
        Self(match event.data().filter(|data| !data.is_empty()) {
            None => Err("the event has no data".into()),
            Some(_) if !is_json => Err("the event's content type is not JSON".into()),
            Some(data) => {
                serde_json::from_slice(data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data))
                    .map(|Json(value)| value)
                    .map_err(|error| format!("the event's data is not valid JSON: {error}").into())
            }
        })
    }

    /// The data read as one line of the Influx line protocol.
    pub(crate) fn parse_influx(event: &Event) -> Self {
        Self(influx::parse(event.data().map_or(&[], |data| data)).map_err(Cow::from))
    }

    pub(crate) fn value(&self) -> Result<&(dyn Val + 'static), String> {
        self.0.as_deref().map_err(ToString::to_string)
    }

    /// The text that the index compares for the value at `path`, if there is a value.
    pub(crate) fn key_text(&self, path: &[String]) -> Option<Cow<'_, str>> {
        self.at(path).map(key_text)
    }

    /// The names in the JSON object at `path`.
    pub(crate) fn field_names(&self, path: &[String]) -> impl Iterator<Item = &str> {
        let map = self.at(path).and_then(|value| value.downcast_ref::<CelMap>());
        let keys = map.into_iter().flat_map(|map| map.keys());
        keys.filter_map(|key| Some(key.inner().downcast_ref::<CelString>()?.inner()))
    }

    fn at(&self, path: &[String]) -> Option<&dyn Val> {
        let mut value: &dyn Val = self.0.as_deref().ok()?;
        for name in path {
            let map = value.downcast_ref::<CelMap>()?;
            match Indexer::get(map, &CelString::from(name.as_str())).ok()? {
                CowVal::Borrowed(child) => value = child,
                CowVal::Owned(_) => return None,
            }
        }
        Some(value)
    }
}

/// Equal values have equal text. Unequal ones may too, as all lists and maps do.
pub(crate) fn key_text<'a>(value: &'a (dyn Val + 'a)) -> Cow<'a, str> {
    if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().into()
    } else if let Some(number) = as_double(value) {
        // Adding zero turns -0 into 0.
        format!("{:e}", number + 0.0).into()
    } else if let Some(answer) = value.downcast_ref::<CelBool>() {
        if *answer.inner() { "true" } else { "false" }.into()
    } else {
        value.get_type().name().into()
    }
}

/// A number of any type as the double that the library compares with other doubles.
pub(crate) fn as_double(value: &dyn Val) -> Option<f64> {
    let double = value.downcast_ref::<CelDouble>().map(|number| *number.inner());
    double
        .or_else(|| value.downcast_ref::<CelInt>().map(|number| *number.inner() as f64))
        .or_else(|| value.downcast_ref::<CelUInt>().map(|number| *number.inner() as f64))
}

struct Json(Box<dyn Val>);

impl Json {
    fn of<E>(value: impl Val + 'static) -> Result<Self, E> {
        Ok(Self(Box::new(value)))
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonVisitor)
    }
}

struct JsonVisitor;

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = Json;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Json::of(CelNull)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json, E> {
        Json::of(CelBool::from(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json, E> {
        Json::of(CelInt::from(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json, E> {
        match i64::try_from(value) {
            Ok(signed) => Json::of(CelInt::from(signed)),
            Err(_) => Json::of(CelUInt::from(value)),
        }
    }

    fn visit_f64<E>(self, value: f64) -> Result<Json, E> {
        Json::of(CelDouble::from(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Json, E> {
        Json::of(CelString::from(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Json, A::Error> {
        let mut items = Vec::new();
        while let Some(Json(item)) = access.next_element()? {
            items.push(item);
        }
        Json::of(CelList::from(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Json, A::Error> {
        let mut entries = HashMap::new();
        while let Some((key, Json(value))) = access.next_entry::<String, Json>()? {
            entries.insert(CelMapKey::from(key), value);
        }
        Json::of(CelMap::from(entries))
    }
}
