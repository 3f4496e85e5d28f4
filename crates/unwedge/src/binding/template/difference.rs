//! Finds the additions in what an author's `inject` has done.

use serde_json::{Map, Value, json};

use super::addition::{Addition, Step, has_key};

/// The server fills these in, so that taking out only our fields would leave half of one behind.
const WHOLES: [&str; 5] = ["livenessProbe", "readinessProbe", "startupProbe", "postStart", "preStop"];

#[derive(Default)]
pub(super) struct Difference {
    pub additions: Vec<Addition>,
    /// The paths at which the template keeps a value of its own.
    pub overruled: Vec<String>,
    at: Vec<Step>,
}

impl Difference {
    pub fn between(before: &Value, after: &Value) -> Self {
        let mut difference = Self::default();
        difference.compare("", before, after);
        difference
    }

    /// `name` is that of the field that holds them.
    fn compare(&mut self, name: &str, before: &Value, after: &Value) {
        match (before, after) {
            _ if before == after => {}
            (Value::Object(before), Value::Object(after)) if !WHOLES.contains(&name) => self.fields(before, after),
            (Value::Array(before), Value::Array(items)) if has_parts(name, after) => self.items(name, before, items),
            _ => self.overrule(),
        }
    }

    fn fields(&mut self, before: &Map<String, Value>, after: &Map<String, Value>) {
        for (name, value) in after {
            self.below(Step::Field(name.clone()), |this| match before.get(name) {
                Some(old) => this.compare(name, old, value),
                None if has_parts(name, value) => {
                    // Part by part, so that what others put in beside ours outlives it.
                    let empty = if value.is_array() { json!([]) } else { json!({}) };
                    this.add(empty.clone(), None);
                    this.compare(name, &empty, value);
                }
                None => this.add(value.clone(), None),
            });
        }
    }

    fn items(&mut self, list: &str, before: &[Value], after: &[Value]) {
        // Only what lies between the ends that they share is searched for, which keeps long lists cheap.
        let head = before.iter().zip(after).take_while(|(old, new)| old == new).count();
        let ends = before[head..].iter().rev().zip(after[head..].iter().rev());
        let tail = ends.take_while(|(old, new)| old == new).count();
        let has_lost_some = before[head..before.len() - tail].iter().any(|old| !after.contains(old));

        for (index, item) in after.iter().enumerate().take(after.len() - tail).skip(head) {
            let key = key_of(list, item);
            let is_namesake = |other: &&Value| !key.is_empty() && has_key(other, &key);
            let is_repeat = after[head..index].iter().any(|other| other == item || is_namesake(&other));
            let is_last = tail == 0 && !after[index..].iter().any(|later| before.contains(later));
            self.below(Step::Item(key.clone()), |this| match before.iter().find(is_namesake) {
                _ if before.contains(item) => {}
                Some(old) if list.ends_with("ontainers") && !after.contains(old) => this.compare("", old, item),
                Some(_) => this.overrule(),
                // With no name to go by, this may be an item of the template's own that was edited.
                None if key.is_empty() && has_lost_some => this.overrule(),
                None if is_repeat => {}
                None => this.add(item.clone(), (!is_last).then_some(index)),
            });
        }
    }

    fn below(&mut self, step: Step, visit: impl FnOnce(&mut Self)) {
        self.at.push(step);
        visit(self);
        self.at.pop();
    }

    fn add(&mut self, value: Value, place: Option<usize>) {
        self.additions.push(Addition { at: self.at.clone(), value, place });
    }

    fn overrule(&mut self) {
        let step = |step: &Step| match step {
            Step::Field(name) => format!(".{name}"),
            Step::Item(key) => {
                format!("[{}]", key.values().map(Value::to_string).collect::<String>().trim_matches('"'))
            }
        };
        self.overruled.push(self.at.iter().map(step).collect::<String>().trim_start_matches('.').into());
    }
}

/// A list of plain values, such as `args`, is one value: nothing tells whose each word is.
fn has_parts(name: &str, value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(Value::is_object),
        value => value.is_object() && !WHOLES.contains(&name),
    }
}

/// What tells an item from the others in its list. Empty if nothing does.
fn key_of(list: &str, item: &Value) -> Map<String, Value> {
    let field = match list {
        "volumeMounts" => "mountPath",
        "volumeDevices" => "devicePath",
        "ports" => "containerPort",
        "hostAliases" => "ip",
        _ => "name",
    };
    item.get(field).map(|value| (field.to_owned(), value.clone())).into_iter().collect()
}
