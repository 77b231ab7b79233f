//! Sealing stored bytes, so that only those with a key can read them.
//!
//! A sealed value is a marker byte, the key's id, a random nonce, and then the value under
//! ChaCha20-Poly1305.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};

/// Far from the version bytes that values in clear begin with.
const MARKER: u8 = 128;
const KEY_BYTES: usize = 32;
const ID_BYTES: usize = 8;
/// How much longer a value is when it is sealed.
pub const SEAL_BYTES: usize = 1 + ID_BYTES + NONCE_LEN + MAX_TAG_LEN;

/// The start of the SHA-256 of a key. It may be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyId([u8; ID_BYTES]);

impl fmt::Display for KeyId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", u64::from_be_bytes(self.0))
    }
}

#[derive(Clone)]
pub struct SealingKey {
    id: KeyId,
    cipher: LessSafeKey,
}

#[derive(Debug, thiserror::Error)]
#[error("the system gives no random numbers")]
pub struct NoRandomness;

#[derive(Debug, PartialEq, Eq)]
pub enum OpenError {
    UnknownKey(KeyId),
    /// It is cut short, or is not what its key sealed.
    Altered,
}

impl SealingKey {
    /// A new key, as [`Self::parse_all`] reads it.
    pub fn generate() -> Result<String, NoRandomness> {
        Ok(BASE64_STANDARD.encode(random::<KEY_BYTES>()?) + "\n")
    }

    /// Reads at least one key, each on a line of its own. No error quotes `text`.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, String> {
        let keys: Option<Vec<_>> = text.split_whitespace().map(Self::parse).collect();
        keys.filter(|keys| !keys.is_empty()).ok_or_else(|| {
            format!(
                "expected {KEY_BYTES} bytes in base64 on each line, as `openssl rand -base64 \
                 {KEY_BYTES}` prints them"
            )
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let key = BASE64_STANDARD.decode(text).ok()?;
        let cipher = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &key).ok()?);
        Some(Self { id: KeyId(*digest(&SHA256, &key).as_ref().first_chunk()?), cipher })
    }

    pub fn id(&self) -> KeyId {
        self.id
    }

    /// The result opens only with the same `place`, so it cannot be moved to another.
    pub fn seal(&self, place: &str, value: &[u8]) -> Result<Vec<u8>, NoRandomness> {
        let nonce = random::<NONCE_LEN>()?;
        let mut body = value.to_vec();
        let tag = (self.cipher)
            .seal_in_place_separate_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(place),
                &mut body,
            )
            .expect("the cipher takes values of up to 256 GiB");
        Ok([&[MARKER][..], &self.id.0, &nonce, &body, tag.as_ref()].concat())
    }
}

pub fn is_sealed(stored: &[u8]) -> bool {
    stored.first() == Some(&MARKER)
}

/// A sealed value's content, and which of `keys` sealed it.
pub fn open(
    keys: &[SealingKey],
    place: &str,
    sealed: &[u8],
) -> Result<(Vec<u8>, KeyId), OpenError> {
    let parts = sealed.strip_prefix(&[MARKER]).and_then(|rest| {
        let (id, rest) = rest.split_first_chunk()?;
        Some((KeyId(*id), rest.split_first_chunk()?))
    });
    let (id, (nonce, body)) = parts.ok_or(OpenError::Altered)?;
    let key = keys.iter().find(|key| key.id == id).ok_or(OpenError::UnknownKey(id))?;
    let (nonce, mut value) = (Nonce::assume_unique_for_key(*nonce), body.to_vec());
    let opened = key.cipher.open_in_place(nonce, Aad::from(place), &mut value);
    let length = opened.map_err(|_| OpenError::Altered)?.len();
    value.truncate(length);
    Ok((value, id))
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], NoRandomness> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| NoRandomness)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_keys(count: usize) -> Vec<SealingKey> {
        let text: String = (0..count).map(|_| SealingKey::generate().unwrap()).collect();
        SealingKey::parse_all(&text).unwrap()
    }

    #[test]
    fn a_value_opens_with_its_key_in_its_place() {
        let keys = new_keys(2);
        let sealed = keys[1].seal("here", b"password").unwrap();
        assert!(is_sealed(&sealed) && sealed.len() == 8 + SEAL_BYTES);
        assert_ne!(sealed, keys[1].seal("here", b"password").unwrap());
        assert_eq!(open(&keys, "here", &sealed), Ok((b"password".to_vec(), keys[1].id())));
        assert_eq!(open(&keys, "there", &sealed), Err(OpenError::Altered));
        assert_eq!(open(&keys[..1], "here", &sealed), Err(OpenError::UnknownKey(keys[1].id())));
    }

    #[test]
    fn no_cut_or_changed_value_opens() {
        let keys = new_keys(1);
        let sealed = keys[0].seal("here", b"password").unwrap();
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert!(open(&keys, "here", &changed).is_err(), "byte {at}");
            assert_eq!(open(&keys, "here", &sealed[..at]), Err(OpenError::Altered));
        }
    }

    #[test]
    fn text_that_is_no_key_is_refused_and_not_quoted() {
        let good = SealingKey::generate().unwrap();
        for text in ["", "\n", "hunter2", "aHVudGVyMg==", &format!("{good}hunter2")] {
            let error = SealingKey::parse_all(text).err().unwrap();
            assert!(error.contains("32 bytes") && !error.contains("hunter2"), "{error}");
        }
    }
}
