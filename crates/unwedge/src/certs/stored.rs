//! The Secret's keys. They are stored data: every version of the library must read them.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;

use super::{
    certificate::Terms,
    pem,
    plan::{Pair, Stored},
};

/// Every CA that callers are to trust, oldest first.
pub(super) const BUNDLE: &str = "ca.crt";
/// The certificate to serve, and its key.
pub(super) const CURRENT: [&str; 2] = ["tls.crt", "tls.key"];
/// Their successors, only while a renewal is under way.
const NEXT: [&str; 2] = ["next.crt", "next.key"];

pub(super) type Data = BTreeMap<String, ByteString>;

impl Stored {
    /// Leaves out whatever is damaged.
    pub fn decode(data: &Data, terms: &Terms) -> Self {
        let value = |key: &str| data.get(key).map_or(&[][..], |value| &value.0);
        let trusted = pem::authorities(value(BUNDLE));
        let pair = |[chain, key]: [&str; 2]| pem::pair(value(chain), value(key), &trusted, terms);
        Self { current: pair(CURRENT), next: pair(NEXT), trusted }
    }

    /// The keys of `data` that must change for it to hold this. None removes a key. Other people's keys stay.
    pub fn changes_to(&self, data: &Data) -> BTreeMap<&'static str, Option<ByteString>> {
        let pair = |[chain, key]: [&'static str; 2], pair: &Option<Pair>| {
            [(chain, pair.as_ref().map(|it| it.chain.clone())), (key, pair.as_ref().map(|it| it.key.clone()))]
        };
        let bundle = (BUNDLE, Some(pem::bundle(&self.trusted).into_bytes()));
        let wanted = [bundle].into_iter().chain(pair(CURRENT, &self.current)).chain(pair(NEXT, &self.next));
        let wanted = wanted.map(|(key, value)| (key, value.map(ByteString)));
        wanted.filter(|(key, value)| data.get(*key) != value.as_ref()).collect()
    }
}
