//! Brings a workload into line with its bindings. No I/O.
//!
//! The workload carries a ledger of what each binding has added. Taking all of that out gives the workload as its
//! owner wrote it, into which each binding injects afresh. Only the difference is then applied.

mod addition;
mod difference;
mod likeness;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use addition::Addition;
use difference::Difference;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde::Deserialize;
use serde_json::{Value, json};

use super::subject::Kind;
use crate::{
    error::{Error, Result},
    health,
};

/// Where most workloads, a CronJob and a PodTemplate have their template.
const TEMPLATES: [&str; 3] = ["/spec/template", "/spec/jobTemplate/spec/template", "/template"];
/// Each addition is searched for in its list, and whoever writes a workload must not be able to hold the thread.
const MAX_ITEMS: usize = 2000;

pub(super) type Inject = Box<dyn Fn(&mut PodTemplateSpec) -> Result<()> + Send + Sync>;
/// The bindings of one workload, by name. None is one that cannot be read, whose additions stay as they are.
pub(super) type Wishes = BTreeMap<String, Option<Inject>>;
/// By binding.
type Entries = BTreeMap<String, Vec<Addition>>;

/// The annotation that one type of binding keeps on one kind of workload.
#[derive(Clone)]
pub(super) struct Ledger {
    pub annotation: String,
    pub kind: Kind,
}

#[derive(Default)]
pub(super) struct Settled {
    /// The bindings for whose sake the workload has changed.
    pub outdated: BTreeSet<String>,
    /// The bindings that could not inject. Their earlier additions stay.
    pub failed: BTreeMap<String, Error>,
    /// A binding, and a path at which the workload's own value wins.
    pub overruled: Vec<(String, String)>,
}

pub(super) fn template_of(workload: &Value) -> Option<&Value> {
    workload.pointer(place_of_template(workload)?)
}

fn place_of_template(workload: &Value) -> Option<&'static str> {
    TEMPLATES.into_iter().find(|place| workload.pointer(place).is_some_and(|it| it["spec"]["containers"].is_array()))
}

fn items_in(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.len() + items.iter().map(items_in).sum::<usize>(),
        Value::Object(fields) => fields.values().map(items_in).sum(),
        _ => 0,
    }
}

impl Ledger {
    /// The names of the bindings that have added to a workload.
    pub fn bindings(&self, workload: &Value) -> Vec<String> {
        let entries = template_of(workload).and_then(|_| self.read(workload).remove(&self.kind.0));
        entries.unwrap_or_default().into_keys().collect()
    }

    pub fn settle(&self, workload: &mut Value, wishes: &Wishes) -> Result<Settled> {
        if template_of(workload).is_some_and(|template| items_in(template) > MAX_ITEMS) {
            let error = Error::internal(format!("the lists of its pod template have more than {MAX_ITEMS} items"));
            return Err(error.reason("TemplateTooLarge").fix("shorten them, as with envFrom").permanent());
        }
        let untemplated = || Error::internal("it has no pod template").reason("NoPodTemplate").permanent();
        self.settle_template(workload, wishes).ok_or_else(untemplated)
    }

    fn settle_template(&self, workload: &mut Value, wishes: &Wishes) -> Option<Settled> {
        let (place, mut all, mut settled) = (place_of_template(workload)?, self.read(workload), Settled::default());
        let old = all.remove(&self.kind.0).unwrap_or_default();
        let mut bare = workload.clone();
        self.write(&mut bare, &BTreeMap::new());
        let (bare, template) = (bare.pointer(place)?, workload.pointer_mut(place)?);

        // A binding that fails is left out, and the others start again from a template that keeps its additions.
        let (ours, mut new) = loop {
            let is_kept = |name: &String| matches!(wishes.get(name), Some(None)) || settled.failed.contains_key(name);
            let mut base = bare.clone();
            let mut ours: Vec<_> = old.iter().filter(|(name, _)| !is_kept(name)).flat_map(|(_, it)| it).collect();
            ours.sort_by_key(|addition| Reverse(addition.at.len()));
            ours.retain(|addition| addition.remove(&mut base));
            let mut new: Entries = old.clone().into_iter().filter(|(name, _)| is_kept(name)).collect();
            if inject_all(wishes, base, &old, &mut new, &mut settled) {
                break (ours, new);
            }
        };

        // An item whose value changes keeps its place, since one variable can refer to those before it.
        for addition in new.values_mut().flatten() {
            addition.place = addition.index_in(template).or(addition.place);
        }
        for stale in ours.into_iter().filter(|old| !new.values().flatten().any(|new| new == *old)) {
            stale.remove(template);
        }
        for (name, additions) in &new {
            let added = additions.iter().filter(|addition| addition.add(template)).count();
            settled.outdated.extend((added > 0).then(|| name.clone()));
        }
        let rewritten: Vec<_> =
            old.keys().chain(new.keys()).filter(|it| old.get(*it) != new.get(*it)).cloned().collect();
        if !rewritten.is_empty() {
            all.extend((!new.is_empty()).then(|| (self.kind.0.clone(), new)));
            self.write(workload, &all);
        }
        settled.outdated.extend(rewritten);
        Some(settled)
    }

    /// In the template, it goes back with `kubectl rollout undo`. A custom type's schema may drop a template's metadata.
    fn holder(&self, workload: &Value) -> &'static str {
        place_of_template(workload).filter(|_| self.kind.is_built_in()).unwrap_or_default()
    }

    /// By kind, since a ReplicaSet gets a copy of its Deployment's. If it cannot be read, nothing is known to be ours.
    fn read(&self, workload: &Value) -> BTreeMap<String, Entries> {
        let text = workload
            .pointer(self.holder(workload))
            .and_then(|it| it["metadata"]["annotations"][&self.annotation].as_str());
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    fn write(&self, workload: &mut Value, all: &BTreeMap<String, Entries>) -> Option<()> {
        let holder = workload.pointer_mut(self.holder(workload))?.as_object_mut()?;
        if all.is_empty() {
            let metadata = holder.get_mut("metadata")?.as_object_mut()?;
            let annotations = metadata.get_mut("annotations")?.as_object_mut()?;
            annotations.remove(&self.annotation)?;
            return annotations.is_empty().then(|| drop(metadata.remove("annotations")));
        }
        let annotations = ["metadata", "annotations"].into_iter().try_fold(holder, |parent, name| {
            let child = parent.entry(name).or_insert(Value::Null);
            *child = if child.is_null() { json!({}) } else { child.take() };
            child.as_object_mut()
        });
        annotations?.insert(self.annotation.clone(), serde_json::to_string(all).ok()?.into()).map(drop)
    }
}

/// Returns false if a binding has failed whose earlier additions must be put back into `base`.
fn inject_all(wishes: &Wishes, mut base: Value, old: &Entries, new: &mut Entries, settled: &mut Settled) -> bool {
    let mut is_sound = true;
    settled.overruled.clear();
    for (name, inject) in wishes {
        let Some(inject) = inject.as_ref().filter(|_| !settled.failed.contains_key(name)) else { continue };
        match health::catch(|| try_out(inject, &base)) {
            Ok(Difference { additions, overruled, .. }) => {
                for addition in &additions {
                    addition.add(&mut base);
                }
                settled.overruled.extend(overruled.into_iter().map(|path| (name.clone(), path)));
                new.extend((!additions.is_empty()).then(|| (name.clone(), additions)));
            }
            Err(error) => {
                is_sound &= !old.contains_key(name);
                settled.failed.insert(name.clone(), error);
            }
        }
    }
    is_sound
}

/// Both sides pass through the same type, so that a field which it lacks is no difference.
fn try_out(inject: &Inject, template: &Value) -> Result<Difference> {
    let unfit = |error| Error::internal(error).within("its pod template cannot be read");
    let mut pod = PodTemplateSpec::deserialize(template).map_err(unfit)?;
    let before = serde_json::to_value(&pod)?;
    inject(&mut pod)?;
    // The server copies the one into the other, and would bring it back from there.
    if let Some(spec) = pod.spec.as_mut().filter(|_| before["spec"]["serviceAccountName"].is_null()) {
        spec.service_account = spec.service_account.take().or(spec.service_account_name.clone());
    }
    Ok(Difference::between(&before, &serde_json::to_value(&pod)?))
}
