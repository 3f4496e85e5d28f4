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
        Self::decode_for(data, &terms.hosts)
    }

    /// The same, whatever names its certificates are for.
    pub fn decode_anyones(data: &Data) -> Self {
        Self::decode_for(data, &[])
    }

    fn decode_for(data: &Data, hosts: &[String]) -> Self {
        let value = |key: &str| data.get(key).map_or(&[][..], |value| &value.0);
        let trusted = pem::authorities(value(BUNDLE));
        let pair = |[chain, key]: [&str; 2]| pem::pair(value(chain), value(key), &trusted, hosts);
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

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use proptest::prelude::*;

    use super::*;
    use crate::certs::Certificate;

    fn terms(service: &str) -> Terms {
        Certificate::new("api").service(service).host("127.0.0.1").terms("shop", "shop")
    }

    fn issued() -> (Stored, Data) {
        let (now, empty) = (Timestamp::now(), Stored::default());
        let stored = empty.issued(&empty, now, || pem::mint(&terms("api"), now)).unwrap();
        let data = stored.changes_to(&Data::new()).into_iter().map(|(key, value)| (key.into(), value.unwrap()));
        (stored, data.collect())
    }

    #[test]
    fn what_is_written_is_read_back_and_not_written_again() {
        let (stored, mut data) = issued();
        assert!(data.keys().eq(["ca.crt", "tls.crt", "tls.key"]));
        data.insert("someone-elses".into(), ByteString::default());
        assert!(Stored::decode(&data, &terms("api")) == stored);
        assert!(stored.changes_to(&data).is_empty());
    }

    #[test]
    fn a_pair_is_unusable_with_another_key_another_ca_or_for_another_service() {
        let ((_, data), (_, other)) = (issued(), issued());
        assert!(Stored::decode(&data, &terms("renamed")).current.is_none());
        for (key, value) in other {
            let mixed = data.clone().into_iter().chain([(key, value)]).collect();
            assert!(Stored::decode(&mixed, &terms("api")).current.is_none());
        }
    }

    #[test]
    fn an_editors_marks_make_no_difference() {
        let (stored, mut data) = issued();
        for value in data.values_mut() {
            value.0 = format!("\u{feff}{}", String::from_utf8_lossy(&value.0).replace('\n', " \r\n  ")).into();
        }
        let read = Stored::decode(&data, &terms("api"));
        assert!(read.current.is_some() && read.trusted == stored.trusted);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_damage_is_mended_by_one_write(which in 0..3usize, at: prop::sample::Index, byte: Option<u8>) {
            let (terms, now, (_, mut data)) = (terms("api"), Timestamp::now(), issued());
            let value = &mut data.values_mut().nth(which).unwrap().0;
            let at = at.index(value.len());
            match byte {
                Some(byte) => value[at] = byte,
                None => value.truncate(at),
            }
            let mend = |data: &Data| {
                let mended = Stored::decode(data, &terms).issued(&Stored::default(), now, || pem::mint(&terms, now));
                mended.unwrap().changes_to(data)
            };
            data.extend(mend(&data).into_iter().map(|(key, value)| (key.into(), value.unwrap())));
            prop_assert!(Stored::decode(&data, &terms).servable(now).is_some());
            prop_assert!(mend(&data).is_empty());
        }
    }
}
