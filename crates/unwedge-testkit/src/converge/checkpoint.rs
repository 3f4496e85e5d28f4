//! The cluster after one step, and how two runs differ there. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use similar::TextDiff;

use super::{
    fields,
    tap::{Deed, Effect, Write},
};

#[derive(Clone, Default)]
pub(super) struct Checkpoint {
    /// The types that were listed, each with its path.
    pub types: BTreeMap<String, String>,
    /// By title. Generated names may share one.
    pub objects: BTreeMap<String, Vec<Value>>,
    /// By UID.
    pub titles: HashMap<String, String>,
    /// The operator's, since the checkpoint before.
    pub writes: Vec<Write>,
    /// Whether a pass is planned soon, so that the state may yet move on.
    pub is_passing: bool,
}

impl Checkpoint {
    /// How this differs from the last of `clean`. Those are the clean run's checkpoints for the same steps, and
    /// `before` is the one before them. Empty if it does not.
    pub fn compare(&self, before: Option<&Self>, clean: &[Self]) -> String {
        let mut lines = self.surplus(before, clean);
        let Some(clean) = clean.last() else { return lines };
        for title in BTreeSet::from_iter(clean.objects.keys().chain(self.objects.keys())) {
            if clean.objects.get(title) != self.objects.get(title) {
                let (old, new) = (clean.yaml(title), self.yaml(title));
                let (old_name, new_name) = (format!("{title}, in the clean run"), format!("{title}, in this run"));
                lines += &TextDiff::from_lines(&old, &new).unified_diff().header(&old_name, &new_name).to_string();
            }
        }
        lines
    }

    /// The fields whose values differ, spelled for ignoring.
    pub fn differing_fields(&self, clean: &Self) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        for (title, objects) in &self.objects {
            for (one, other) in objects.iter().zip(clean.objects.get(title).into_iter().flatten()) {
                let Some(kind) = one["kind"].as_str() else { continue };
                fields::differing(format!("{kind}:"), one, other, &mut found);
            }
        }
        found
    }

    /// Fewer creates and deletes are no fault, if the objects come out the same.
    fn surplus<'a>(&self, mut before: Option<&'a Self>, clean: &'a [Self]) -> String {
        let mut allowed = Tally::default();
        for checkpoint in clean {
            checkpoint.writes.iter().for_each(|write| allowed.add(write.deed.effect, &write.deed.title, &write.uid));
            // The operator may win a race that the garbage collector won in the clean run.
            let gone = before.iter().flat_map(|it| &it.titles).filter(|(uid, _)| !checkpoint.titles.contains_key(*uid));
            gone.for_each(|(uid, title)| allowed.add(Effect::Delete, title, uid));
            before = Some(checkpoint);
        }
        let is_deleted = |uid| self.writes.iter().any(|it| it.deed.effect == Effect::Delete && it.uid == uid);
        let mut made = Tally::default();
        for Write { deed, uid } in &self.writes {
            // Any operator that learns late of an owner's deletion makes its child again, and the collector takes that.
            if self.titles.contains_key(uid) || is_deleted(uid.as_str()) {
                made.add(deed.effect, &deed.title, uid);
            }
        }
        let lines = made.0.iter().filter_map(|(deed, uids)| {
            let (count, usual) = (uids.len(), allowed.0.get(deed).map_or(0, BTreeSet::len));
            (count > usual).then(|| format!("surplus {deed}: {count} in this run, {usual} in the clean run\n"))
        });
        lines.collect()
    }

    fn yaml(&self, title: &str) -> String {
        let yaml = |object| serde_saphyr::to_string(object).unwrap_or_else(|_| format!("{object:#}\n"));
        self.objects.get(title).into_iter().flatten().map(yaml).collect::<Vec<_>>().join("---\n")
    }
}

/// The UIDs that were created and deleted under each title.
#[derive(Default)]
struct Tally(BTreeMap<Deed, BTreeSet<String>>);

impl Tally {
    fn add(&mut self, effect: Effect, title: &str, uid: &str) {
        if effect != Effect::Update {
            self.0.entry(Deed { effect, title: title.into(), subresource: None }).or_default().insert(uid.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Effect::*, *};

    /// All are of one title.
    fn checkpoint(living: &[&str], writes: &[(Effect, &str)]) -> Checkpoint {
        let write = |&(effect, uid): &(_, &str)| Write {
            deed: Deed { effect, title: "a".into(), subresource: None },
            uid: uid.into(),
        };
        let titles = living.iter().map(|uid| (uid.to_string(), "a".into())).collect();
        Checkpoint { titles, writes: writes.iter().map(write).collect(), ..Default::default() }
    }

    #[test]
    fn only_what_the_operator_does_too_often_is_a_surplus() {
        let before = checkpoint(&["1"], &[]);
        let (kept, collected) = ([before.clone()], [checkpoint(&[], &[])]);
        let cases = [
            (&kept, checkpoint(&["7"], &[(Update, "7"), (Update, "7")]), 0),
            (&kept, checkpoint(&["8"], &[(Delete, "7"), (Create, "8")]), 2),
            (&collected, checkpoint(&[], &[(Delete, "7"), (Delete, "7")]), 0),
            (&collected, checkpoint(&[], &[(Create, "8"), (Create, "9")]), 0),
            (&collected, checkpoint(&[], &[(Delete, "7"), (Create, "8"), (Delete, "8")]), 2),
        ];
        for (clean, run, lines) in cases {
            assert_eq!(run.compare(Some(&before), clean).lines().count(), lines, "{:?}", run.writes);
        }
    }
}
