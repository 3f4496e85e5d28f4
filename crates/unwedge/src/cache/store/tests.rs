use std::collections::VecDeque;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::cache::ingest::tests::{pack, packer};

fn names(entries: impl IntoIterator<Item = Arc<Entry>>) -> Vec<String> {
    entries.into_iter().map(|entry| format!("{}@{}", entry.key, entry.version())).collect()
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Others and we write, the watch lags and is sometimes replaced by a list. A plain map is the model.
    #[test]
    fn reads_show_our_writes_and_indexes_agree_with_a_scan(seed: u64) {
        let (mut rng, packer, mut store) = (fastrand::Rng::with_seed(seed), packer(), Store::default());
        let indexer = Indexer::new(Box::new(|entry| Ok(entry.label("tier").into_iter().map(Into::into).collect())));
        let (mut server, mut lag) = (BTreeMap::<Key, Arc<Entry>>::new(), VecDeque::new());
        let mut ours = HashMap::<Key, u32>::default();
        store.replace(Vec::new(), "1", Instant::now());
        for version in 2u32..80 {
            let key = Key::namespaced(["a", "ab"][rng.usize(..2)], ["x", "y", "z"][rng.usize(..3)]);
            let labels = json!({"tier": rng.u8(..3).to_string()});
            let metadata = json!({"namespace": key.namespace(), "name": key.name(), "resourceVersion": version.to_string(), "labels": labels});
            let entry = Arc::new(pack(&packer, &json!({"metadata": metadata})));
            match rng.u8(..10) {
                0 if server.remove(&key).is_some() => lag.push_back((entry, true, false)),
                1 => {
                    lag.clear();
                    store.replace(server.values().cloned().collect(), &version.to_string(), Instant::now());
                }
                choice => {
                    if choice < 5 {
                        store.note_write(entry.clone(), true, Some((0, key.clone())), Instant::now());
                        ours.insert(key.clone(), version);
                    }
                    server.insert(key, entry.clone());
                    lag.push_back((entry, false, choice < 5));
                }
            }
            for (entry, is_deletion, is_ours) in lag.drain(..rng.usize(..3).min(lag.len())) {
                let change = if is_deletion { store.remove(&entry.key, entry.version()) } else { store.put(entry) };
                prop_assert_eq!(change.unwrap().echo_of.is_some(), is_ours);
            }
            if version == 20 {
                store.index_label("tier");
                store.add_indexer(&indexer);
            }

            for (key, written) in ours.iter().filter(|(key, _)| server.contains_key(key)) {
                let seen = store.get(key).map(|entry| entry.version().parse::<u32>().unwrap());
                let was_deleted_since = seen.is_none() && !lag.is_empty() && lag[0].0.version().parse::<u32>().unwrap() > *written;
                prop_assert!(seen >= Some(*written) || was_deleted_since);
            }
            if lag.is_empty() {
                prop_assert_eq!(names(store.select(Term::ANY, None)), names(server.values().cloned()));
                prop_assert!(store.overlay.is_empty());
            }
            for namespace in [None, Some("a"), Some("ab")].into_iter().filter(|_| version >= 20) {
                let mut scanned = store.select(Term::ANY, None);
                scanned.retain(|entry| entry.label("tier") == Some("1") && (namespace.is_none() || entry.key.namespace() == namespace));
                prop_assert_eq!(names(store.select(Term::label("tier", "1"), namespace)), names(scanned.clone()));
                prop_assert_eq!(names(store.select(indexer.term("1"), namespace)), names(scanned));
            }
        }
    }
}

#[test]
fn a_list_after_a_restore_undoes_later_history_and_our_pending_writes() {
    let (packer, mut store) = (packer(), Store::default());
    let object = |name, version, data| {
        Arc::new(pack(&packer, &json!({"metadata": {"name": name, "resourceVersion": version}, "data": {"k": data}})))
    };
    store.replace(
        vec![object("edited", "5", "before"), object("same", "3", ""), object("undone", "6", "")],
        "9",
        Instant::now(),
    );
    store.note_write(object("pending", "12", ""), true, None, Instant::now());

    let changes = store.replace(vec![object("edited", "5", "after"), object("same", "3", "")], "5", Instant::now());
    let changed: Vec<_> = changes.iter().map(|change| (change.key().name(), change.new.is_some())).collect();
    assert_eq!(changed, [("undone", false), ("edited", true), ("pending", false)]);
    assert_eq!(names(store.select(Term::ANY, None)), ["edited@5", "same@3"]);
}

#[test]
fn our_deletion_hides_an_object_until_the_watch_agrees_and_never_hides_its_successor() {
    let (packer, mut store, key) = (packer(), Store::default(), Key::from("x"));
    let object = |uid, version| {
        Arc::new(pack(&packer, &json!({"metadata": {"name": "x", "uid": uid, "resourceVersion": version}})))
    };
    store.replace(Vec::new(), "1", Instant::now());
    store.note_write(object("first", "2"), true, None, Instant::now());
    store.note_deletion(&object("first", "2"), Some((7, key.clone())), Instant::now());
    assert!(store.get(&key).is_none() && store.select(Term::ANY, None).is_empty());
    store.put(object("first", "2"));
    store.advance("2");
    assert!(store.get(&key).is_none() && store.select(Term::ANY, None).is_empty());

    store.note_write(object("second", "4"), true, None, Instant::now());
    assert_eq!(names(store.select(Term::ANY, None)), ["x@4"]);
    assert_eq!(store.remove(&key, "3").unwrap().echo_of, Some((7, key.clone())));
    assert_eq!(names(store.get(&key).cloned()), ["x@4"]);
    store.put(object("second", "4"));
    assert!(store.overlay.is_empty());
}
