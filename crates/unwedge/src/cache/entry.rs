//! One cached object: a small header, and its JSON compressed.

use std::{
    any::Any,
    borrow::Cow,
    cmp::Ordering,
    collections::VecDeque,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::terms::Term;
use crate::{
    client::ApiType,
    error::{Error, Result, Retry, reason},
    json::{
        decode, explain,
        scan::{Cursor, text},
    },
    key::Key,
};

/// How much JSON may be held in decoded form as well, in the whole process. A struct is up to 8 times its JSON.
const DECODED_BUDGET: usize = 1 << 20;

static DECODED: Mutex<Decoded> = Mutex::new(Decoded { oldest_first: VecDeque::new(), bytes: 0 });

struct Decoded {
    oldest_first: VecDeque<(Weak<Entry>, usize)>,
    bytes: usize,
}

/// What the entries of one watch share.
pub(crate) struct Codec {
    pub api_type: ApiType,
    /// The first object seen. Objects of a type are much alike, so each is stored as little more than its difference.
    pub dictionary: Box<[u8]>,
}

pub(crate) struct Entry {
    pub key: Key,
    /// The UID, the resourceVersion, and each label's key and value, separated by NUL.
    pub(super) header: Box<str>,
    pub is_deleting: bool,
    /// The index term of its owner, if this operator has applied it.
    pub(super) owner: Option<Term>,
    /// The object without `managedFields`, then the fields that this operator has applied. They are kept apart
    /// because an object written back with some of its `managedFields` would erase the others.
    pub(super) packed: Box<[u8]>,
    pub(super) object_len: u32,
    pub(super) unpacked_len: u32,
    pub(super) codec: Arc<Codec>,
    pub(super) decoded: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
}

pub(crate) struct Unpacked {
    bytes: Vec<u8>,
    object_len: usize,
}

impl Unpacked {
    pub fn object(&self) -> &[u8] {
        &self.bytes[..self.object_len]
    }

    /// The object with only these of its members, which spares parsing the others.
    pub fn only(&self, names: &[&str]) -> Result<Value> {
        let mut wanted = Vec::new();
        let scanned = Cursor(self.object()).members(|name, cursor| {
            let (name, value) = (text(name), cursor.value()?);
            wanted.extend(names.contains(&&*name).then_some((name, value)));
            Ok(())
        });
        scanned.map_err(Error::internal)?;
        let parse = |(name, value): (Cow<'_, str>, _)| {
            serde_json::from_slice::<Value>(value).map(|value| (name.into_owned(), value))
        };
        wanted.into_iter().map(parse).collect::<serde_json::Result<_>>().map_err(Error::internal)
    }

    /// A JSON array of our `managedFields` entries, or nothing.
    pub fn applied_fields(&self) -> &[u8] {
        &self.bytes[self.object_len..]
    }
}

impl Entry {
    pub fn uid(&self) -> &str {
        self.header.split('\0').next().unwrap_or_default()
    }

    pub fn version(&self) -> &str {
        self.header.split('\0').nth(1).unwrap_or_default()
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut parts = self.header.split('\0').skip(2);
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().find(|label| label.0 == key).map(|label| label.1)
    }

    pub fn api_type(&self) -> &ApiType {
        &self.codec.api_type
    }

    /// By content: after etcd is restored, one resourceVersion can stand for two different states.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.codec, &other.codec) && self.packed == other.packed
    }

    pub fn unpack(&self) -> Unpacked {
        let bytes =
            lz4_flex::block::decompress_with_dict(&self.packed, self.unpacked_len as usize, &self.codec.dictionary);
        Unpacked { bytes: bytes.expect("we compressed it, with this dictionary"), object_len: self.object_len as usize }
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        decode(self.unpack().object()).map_err(|(path, error)| self.undecodable(&path, &error))
    }

    /// Decodes, and keeps the result for the next reader while the budget allows.
    pub fn decode_shared<T: DeserializeOwned + Send + Sync + 'static>(self: &Arc<Self>) -> Result<Arc<T>> {
        if let Some(known) = self.decoded.lock().clone().and_then(|known| known.downcast().ok()) {
            return Ok(known);
        }
        let object = Arc::new(self.decode::<T>()?);
        if self.decoded.lock().replace(object.clone()).is_none() {
            let mut decoded = DECODED.lock();
            decoded.oldest_first.push_back((Arc::downgrade(self), self.object_len as usize));
            decoded.bytes += self.object_len as usize;
            while decoded.bytes > DECODED_BUDGET
                && let Some((oldest, bytes)) = decoded.oldest_first.pop_front()
            {
                decoded.bytes -= bytes;
                oldest.upgrade().map(|oldest| oldest.decoded.lock().take());
            }
        }
        Ok(object)
    }

    fn undecodable(&self, path: &str, error: &serde_json::Error) -> Error {
        let kind = &self.api_type().kind;
        let detail = explain(error, self.api_type().is_secret());
        Error::internal(format!("cannot decode {kind} {} at {path}: {detail}", self.key))
            .reason(reason::UNDECODABLE)
            .fix(format!("correct {path} of {kind} {}", self.key))
            .retry(Retry::OnChange)
    }
}

/// Orders two resourceVersions of one type, if they are decimals. An aggregated API's may be anything.
pub(crate) fn compare_versions(left: &str, right: &str) -> Option<Ordering> {
    let is_decimal =
        |text: &str| !text.is_empty() && !text.starts_with('0') && text.bytes().all(|b| b.is_ascii_digit());
    (is_decimal(left) && is_decimal(right)).then(|| (left.len(), left).cmp(&(right.len(), right)))
}
