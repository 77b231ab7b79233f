//! Values that many routes hold alike: certificates, credentials, URLs and policies' rules.
//!
//! A process holds each such value once, however it came by it. Plain serialization writes the
//! value itself. [`to_json`] and [`from_json`] put a reference in its place, for the revisions.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use ring::digest::SHA256;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use switchyard_auth::signature::SigningKey;
use switchyard_resources::DestinationUrl;

/// A value of up to this size takes less room than a reference and an entry of its own would.
const MAX_INLINE_BYTES: usize = 160;

/// The SHA-256 of a type's [name](Shareable::NAME) and a value's JSON.
pub type Digest = [u8; 32];

/// Every value that this process holds.
static HELD: Mutex<BTreeMap<Digest, Weak<dyn AnyValue>>> = Mutex::new(BTreeMap::new());

// Serde passes no context to a field, so these hold it during `to_json` and `from_json`.
thread_local! {
    static WRITTEN: RefCell<Option<Vec<AnyShared>>> = const { RefCell::new(None) };
    static READ: RefCell<References> = RefCell::default();
}

/// What a [`Shared`] can hold. Its JSON must not be a number, and it must hold no other `Shared`.
pub trait Shareable: Serialize + Send + Sync + 'static {
    /// Tells it from a value of another type with the same JSON.
    const NAME: &str;

    /// `None` if it has no secret to leave out.
    fn without_secrets(&self) -> Option<Box<Self>> {
        None
    }
}

/// An immutable value that is known by its content. Making one costs the value's size. Cloning,
/// comparing and hashing do not.
pub struct Shared<T: ?Sized>(Arc<Value<T>>);

struct Value<T: ?Sized> {
    digest: Digest,
    json_bytes: usize,
    by_reference: bool,
    content: Box<T>,
}

/// A shared value of any type.
pub type AnyShared = Arc<dyn AnyValue>;

pub trait AnyValue: Any + Send + Sync {
    fn digest(&self) -> &Digest;
    fn json_bytes(&self) -> usize;
    fn write_json(&self, out: &mut Vec<u8>) -> serde_json::Result<()>;
}

impl<T: Shareable + ?Sized> Shared<T> {
    fn of(content: Box<T>) -> Self {
        let mut named = T::NAME.as_bytes().to_vec();
        // Nothing fails here: a Vec takes all, and every map has strings for keys.
        let _ = serde_json::to_writer(&mut named, &content);
        let (mut digest, json_bytes) = (Digest::default(), named.len() - T::NAME.len());
        digest.copy_from_slice(ring::digest::digest(&SHA256, &named).as_ref());
        let by_reference = json_bytes > MAX_INLINE_BYTES || content.without_secrets().is_some();
        let new = Arc::new(Value { digest, json_bytes, by_reference, content });

        // Dropping a value takes the lock, so none may be dropped under it.
        let mut held = HELD.lock();
        let known = held.get(&digest).and_then(Weak::upgrade);
        if known.is_none() {
            held.insert(digest, Arc::<Value<T>>::downgrade(&new));
        }
        drop(held);
        known.and_then(Self::downcast).unwrap_or(Self(new))
    }

    pub fn digest(&self) -> &Digest {
        &self.0.digest
    }

    fn downcast(value: AnyShared) -> Option<Self> {
        (value as Arc<dyn Any + Send + Sync>).downcast().ok().map(Self)
    }

    /// For a value that has just been parsed.
    fn of_stored(content: Box<T>, hides_secrets: bool) -> Self {
        Self::of(hides_secrets.then(|| content.without_secrets()).flatten().unwrap_or(content))
    }
}

impl<T: ?Sized> Drop for Value<T> {
    fn drop(&mut self) {
        let mut held = HELD.lock();
        if held.get(&self.digest).is_some_and(|value| value.strong_count() == 0) {
            held.remove(&self.digest);
        }
    }
}

impl<T: Shareable + ?Sized> AnyValue for Value<T> {
    fn digest(&self) -> &Digest {
        &self.digest
    }

    fn json_bytes(&self) -> usize {
        self.json_bytes
    }

    fn write_json(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        serde_json::to_writer(out, &self.content)
    }
}

/// Writes each large or secret value as a number: its place in the list that is returned too.
pub fn to_json(holder: &impl Serialize) -> serde_json::Result<(Vec<u8>, Vec<AnyShared>)> {
    WRITTEN.set(Some(Vec::new()));
    let json = serde_json::to_vec(holder);
    let values = WRITTEN.take().unwrap_or_default();
    Ok((json?, values))
}

impl<T: Shareable + ?Sized> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let place = WRITTEN.with_borrow_mut(|written| {
            let written = written.as_mut().filter(|_| self.0.by_reference)?;
            let known = written.iter().position(|value| *value.digest() == self.0.digest);
            Some(known.unwrap_or_else(|| {
                written.push(self.0.clone());
                written.len() - 1
            }))
        });
        match place {
            Some(place) => place.serialize(serializer),
            None => self.0.content.serialize(serializer),
        }
    }
}

/// What the numbers in some JSON stand for.
#[derive(Default)]
pub struct References {
    /// `None` for one that is not stored.
    pub values: Vec<Option<StoredValue>>,
    /// Whether values lose their secrets as they are parsed, inline ones too.
    pub hides_secrets: bool,
}

/// Only a field that refers to a value knows its type, so the first such field parses it.
pub enum StoredValue {
    Json(Bytes),
    Parsed(AnyShared),
}

/// Reads what [`to_json`] wrote, or JSON with every value inline.
pub fn from_json<T: DeserializeOwned>(
    json: &[u8],
    references: &mut References,
) -> serde_json::Result<T> {
    READ.set(std::mem::take(references));
    let holder = serde_json::from_slice(json);
    *references = READ.take();
    holder
}

impl References {
    fn resolve<T: Shareable + ?Sized>(&mut self, place: usize) -> Option<Shared<T>>
    where
        Box<T>: DeserializeOwned,
    {
        let stored = self.values.get_mut(place)?.as_mut()?;
        let value = match stored {
            StoredValue::Parsed(value) => return Shared::downcast(value.clone()),
            StoredValue::Json(json) => serde_json::from_slice(json).ok()?,
        };
        let value = Shared::of_stored(value, self.hides_secrets);
        *stored = StoredValue::Parsed(value.0.clone());
        Some(value)
    }
}

impl<'de, T: Shareable + ?Sized> Deserialize<'de> for Shared<T>
where
    Box<T>: DeserializeOwned,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Field<T> {
            Reference(usize),
            Inline(T),
        }
        let field = Field::deserialize(deserializer)?;
        let value = READ.with_borrow_mut(|references| match field {
            Field::Reference(place) => references.resolve(place),
            Field::Inline(value) => Some(Self::of_stored(value, references.hides_secrets)),
        });
        value.ok_or_else(|| D::Error::custom("a shared value is missing or malformed"))
    }
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.content
    }
}

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.digest == other.0.digest
    }
}

impl<T: ?Sized> Eq for Shared<T> {}

impl<T: ?Sized> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(&self.0.digest[..16]);
    }
}

impl<T: fmt::Debug + ?Sized> fmt::Debug for Shared<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.content.fmt(formatter)
    }
}

impl<T: Shareable + ?Sized> Default for Shared<T>
where
    Box<T>: Default,
{
    fn default() -> Self {
        Self::of(Box::default())
    }
}

impl<T: Shareable> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self::of(value.into())
    }
}

impl<T> From<Vec<T>> for Shared<[T]>
where
    [T]: Shareable,
{
    fn from(items: Vec<T>) -> Self {
        Self::of(items.into())
    }
}

impl<T> FromIterator<T> for Shared<[T]>
where
    [T]: Shareable,
{
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::of(items.into_iter().collect())
    }
}

impl From<&str> for Shared<str> {
    fn from(text: &str) -> Self {
        Self::of(text.into())
    }
}

impl From<&str> for Shared<DestinationUrl> {
    fn from(url: &str) -> Self {
        DestinationUrl::from(url).into()
    }
}

impl Shareable for str {
    const NAME: &str = "text";
}

impl Shareable for [String] {
    const NAME: &str = "texts";
}

impl Shareable for [Range<u64>] {
    const NAME: &str = "ranges";
}

impl Shareable for [i32] {
    const NAME: &str = "numbers";
}

impl Shareable for DestinationUrl {
    const NAME: &str = "url";

    fn without_secrets(&self) -> Option<Box<Self>> {
        let shown = self.to_string();
        (shown != self.expose()).then(|| Box::new(shown.into()))
    }
}

impl Shareable for [SigningKey] {
    const NAME: &str = "signing keys";

    fn without_secrets(&self) -> Option<Box<Self>> {
        (!self.is_empty()).then(Box::default)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Holder = (Shared<str>, Shared<str>, Shared<str>, Shared<DestinationUrl>);

    #[test]
    fn a_value_is_held_once_and_goes_with_its_last_holder() {
        let made = Shared::<str>::from("held once");
        let parsed: Shared<str> = serde_json::from_str("\"held once\"").unwrap();
        assert!(std::ptr::eq(&*made, &*parsed) && made != "another".into());
        let digest = made.0.digest;
        assert_ne!(Shared::<DestinationUrl>::from("held once").0.digest, digest);
        drop(made);
        assert!(HELD.lock().contains_key(&digest));
        drop(parsed);
        assert!(!HELD.lock().contains_key(&digest));
    }

    #[test]
    fn large_and_secret_values_are_written_as_references() {
        let large = Shared::<str>::from(&*"x".repeat(MAX_INLINE_BYTES));
        let holder: Holder = (large.clone(), "small".into(), large, "http://a:b@c".into());
        let (json, values) = to_json(&holder).unwrap();
        assert_eq!(json, br#"[0,"small",0,1]"#);
        assert!(serde_json::to_string(&holder).unwrap().contains("http://a:b@c"));

        let stored = values.iter().map(|value| {
            let mut json = Vec::new();
            value.write_json(&mut json).unwrap();
            Some(StoredValue::Json(json.into()))
        });
        let mut references = References { values: stored.collect(), hides_secrets: false };
        assert_eq!(from_json::<Holder>(&json, &mut references).unwrap(), holder);
        for wrong in ["[0,0,0,0]", "[0,0,0,2]", "[0,0,0,-1]"] {
            assert!(from_json::<Holder>(wrong.as_bytes(), &mut references).is_err(), "{wrong}");
        }
    }
}
