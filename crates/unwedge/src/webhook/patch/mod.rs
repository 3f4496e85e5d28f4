//! Turns a handler's edit into a JSON Patch of the object that was sent. No I/O.
//!
//! There are three texts: what was `sent`, and the handler's type as it encodes `before` and `after` the edit. The last
//! two tell what changed. The first has fields that the type lacks and lacks those that it fills in, and stays so.

#[cfg(test)]
mod tests;

use std::{borrow::Cow, collections::VecDeque, io::Write};

use foldhash::HashMap;

use crate::json::scan::{Cursor, text};

type Json<'a> = &'a [u8];

/// An item's counterpart is looked for among this many, which keeps the time linear.
const FAR_AHEAD: usize = 32;

/// None if nothing changes.
pub(super) fn between(sent: Json<'_>, before: Json<'_>, after: Json<'_>) -> Option<Vec<u8>> {
    let mut patch = Patch::default();
    patch.value(Some(sent), before, after);
    (!patch.text.is_empty()).then(|| {
        patch.text.push(b']');
        patch.text
    })
}

#[derive(Default)]
struct Patch {
    text: Vec<u8>,
    path: String,
}

impl Patch {
    fn value(&mut self, sent: Option<Json<'_>>, before: Json<'_>, after: Json<'_>) {
        if before == after {
            return;
        }
        let start = |json: Json<'_>| json.first().copied();
        match (sent.and_then(start), start(before), start(after)) {
            (Some(b'{'), Some(b'{'), Some(b'{')) => self.object(sent.unwrap_or_default(), before, after),
            (None | Some(b'n'), Some(b'{'), Some(b'{')) => {
                // The type filled it in. It is made empty, and then gets only what changed.
                let untouched = self.text.len();
                self.set(sent, b"{}");
                let made = self.text.len();
                self.object(b"{}", before, after);
                self.text.truncate(if self.text.len() == made { untouched } else { usize::MAX });
            }
            (Some(b'['), Some(b'['), Some(b'[')) => self.list(sent.unwrap_or_default(), before, after),
            _ => self.set(sent, after),
        }
    }

    fn object(&mut self, sent: Json<'_>, before: Json<'_>, after: Json<'_>) {
        let [sent, mut before] = [sent, before].map(|json| HashMap::from_iter(members(json)));
        for (name, after) in members(after) {
            let sent = sent.get(&name).copied();
            match before.remove(&name) {
                Some(before) if before == after => {}
                // A `None` that is encoded as null.
                _ if after == b"null" => {
                    sent.into_iter().for_each(|_| self.at(&name, |patch| patch.step("remove", None)))
                }
                Some(before) => self.at(&name, |patch| patch.value(sent, before, after)),
                // What was sent may be there, and have been left out as empty for all that the type sees of it.
                None if after.starts_with(b"{") && sent.is_some_and(|sent| sent.starts_with(b"{")) => {
                    self.at(&name, |patch| patch.value(sent, b"{}", after));
                }
                None => self.at(&name, |patch| patch.set(sent, after)),
            }
        }
        let mut gone: Vec<_> = before.into_keys().filter(|name| sent.contains_key(name)).collect();
        gone.sort_unstable();
        gone.iter().for_each(|name| self.at(name, |patch| patch.step("remove", None)));
    }

    /// Items are moved, not rewritten, so that each keeps its own unknown fields.
    fn list(&mut self, whole_sent: Json<'_>, before: Json<'_>, whole_after: Json<'_>) {
        let [sent, before, after] = [whole_sent, before, whole_after].map(items);
        // Plain values have nothing to lose.
        let is_plain = !sent.iter().any(|item| matches!(item.first(), Some(b'{' | b'[')));
        let is_rewritten = is_plain && !(sent == before && after.starts_with(&before));
        let Some(before) = in_order_of(&sent, before).filter(|_| !is_rewritten) else {
            return self.set(Some(whole_sent), whole_after);
        };
        let origins = origins(&before, &after);
        let mut is_kept = vec![false; before.len()];
        origins.iter().flatten().for_each(|&origin| is_kept[origin] = true);
        for gone in (0..before.len()).rev().filter(|&at| !is_kept[at]) {
            self.at(&gone.to_string(), |patch| patch.step("remove", None));
        }
        let mut unplaced: VecDeque<_> = (0..before.len()).filter(|&at| is_kept[at]).collect();
        for (at, (origin, item)) in origins.into_iter().zip(after).enumerate() {
            let behind = origin.and_then(|origin| unplaced.binary_search(&origin).ok());
            let from = behind.filter(|&behind| behind > 0).map(|behind| format!("{}/{}", self.path, at + behind));
            self.at(&at.to_string(), |patch| match behind.and_then(|behind| unplaced.remove(behind)) {
                None => patch.step("add", Some(("value", item))),
                Some(origin) => {
                    from.iter().for_each(|from| patch.step("move", Some(("from", &quoted(from)))));
                    patch.value(Some(sent[origin]), before[origin], item);
                }
            });
        }
    }

    fn set(&mut self, sent: Option<Json<'_>>, value: Json<'_>) {
        self.step(if sent.is_some() { "replace" } else { "add" }, Some(("value", value)));
    }

    fn at(&mut self, name: &str, edit: impl FnOnce(&mut Self)) {
        let outer = self.path.len();
        self.path.push('/');
        self.path.push_str(&name.replace('~', "~0").replace('/', "~1"));
        edit(self);
        self.path.truncate(outer);
    }

    fn step(&mut self, op: &str, argument: Option<(&str, Json<'_>)>) {
        let opening = if self.text.is_empty() { '[' } else { ',' };
        write!(self.text, r#"{opening}{{"op":"{op}","path":"#).ok();
        self.text.append(&mut quoted(&self.path));
        if let Some((name, json)) = argument {
            write!(self.text, r#","{name}":"#).ok();
            self.text.extend_from_slice(json);
        }
        self.text.push(b'}');
    }
}

/// The type's view of each item that was sent. A type such as a set may have reordered them, or dropped some.
fn in_order_of<'a>(sent: &[Json<'_>], mut before: Vec<Json<'a>>) -> Option<Vec<Json<'a>>> {
    (sent.len() == before.len()).then_some(())?;
    for (at, item) in sent.iter().enumerate() {
        let fitting = before[at..].iter().take(FAR_AHEAD).position(|view| view == item || may_be_view_of(item, view));
        // If none fits, the type spells one of its values otherwise.
        let fitting = fitting.or((!is_named_apart(item, before[at])).then_some(0))?;
        before[at..=at + fitting].rotate_right(1);
    }
    Some(before)
}

/// Whether no plain value that both have differs.
fn may_be_view_of(sent: Json<'_>, view: Json<'_>) -> bool {
    let agree = |a: Json<'_>, b: Json<'_>| match (a.first(), b.first()) {
        (Some(b'{' | b'[' | b'n'), _) | (_, Some(b'{' | b'[' | b'n')) => true,
        // Each side has its own way to write a character or a number.
        (Some(b'"'), Some(b'"')) => text(a) == text(b),
        _ => a == b || serde_json::from_slice::<f64>(a).is_ok_and(|a| serde_json::from_slice(b).ok() == Some(a)),
    };
    let known = HashMap::from_iter(members(sent));
    agree(sent, view) && members(view).iter().all(|(name, value)| known.get(name).is_none_or(|sent| agree(sent, value)))
}

/// For each item of `after`, the item of `before` that it was, if any: an equal one, else one of its name, else one
/// that looks edited.
fn origins(before: &[Json<'_>], after: &[Json<'_>]) -> Vec<Option<usize>> {
    let (mut origins, mut is_taken) = (vec![None; after.len()], vec![false; before.len()]);
    // Equal items may differ in what the type lacks, so one that has kept its place is itself.
    if before.len() == after.len() {
        for at in (0..after.len()).filter(|&at| before[at] == after[at]) {
            (origins[at], is_taken[at]) = (Some(at), true);
        }
    }
    let whole: fn(Json<'_>) -> Option<Json<'_>> = |item| Some(item);
    for identity in [whole, name_of] {
        let mut free = HashMap::<_, VecDeque<_>>::default();
        for (at, item) in before.iter().enumerate().filter(|(at, _)| !is_taken[*at]) {
            identity(item).into_iter().for_each(|identity| free.entry(identity).or_default().push_back(at));
        }
        for (origin, item) in origins.iter_mut().zip(after).filter(|(origin, _)| origin.is_none()) {
            *origin = identity(item).and_then(|identity| free.get_mut(identity)?.pop_front());
            origin.iter().for_each(|&at| is_taken[at] = true);
        }
    }
    let mut free: VecDeque<_> = (0..before.len()).filter(|&at| !is_taken[at]).collect();
    for (at, origin) in origins.iter_mut().enumerate().filter(|(_, origin)| origin.is_none()) {
        let has_kept_its_place = |&old: &usize| before.len() == after.len() && old == at;
        let is_edited = |old: &usize| match is_named_apart(before[*old], after[at]) {
            true => has_kept_its_place(old) && is_only_renamed(before[*old], after[at]),
            false => has_kept_its_place(old) || shares_a_member(before[*old], after[at]),
        };
        *origin =
            free.iter().take(FAR_AHEAD).position(is_edited).and_then(|skipped| free.drain(..=skipped).next_back());
    }
    origins
}

fn name_of(item: Json<'_>) -> Option<Json<'_>> {
    members(item).into_iter().find_map(|(name, value)| (name == "name").then_some(value))
}

fn is_named_apart(a: Json<'_>, b: Json<'_>) -> bool {
    name_of(a).zip(name_of(b)).is_some_and(|(a, b)| text(a) != text(b))
}

fn is_only_renamed(a: Json<'_>, b: Json<'_>) -> bool {
    let rest = |item| members(item).into_iter().filter(|(name, _)| name != "name");
    rest(a).eq(rest(b))
}

fn shares_a_member(a: Json<'_>, b: Json<'_>) -> bool {
    let a = HashMap::from_iter(members(a));
    members(b).iter().any(|(name, value)| *value != b"null" && a.get(name) == Some(value))
}

/// Empty for what is not an object.
fn members(json: Json<'_>) -> Vec<(Cow<'_, str>, Json<'_>)> {
    let mut found = Vec::new();
    Cursor(json).members(|name, cursor| cursor.value().map(|value| found.push((text(name), value)))).ok();
    found
}

/// Empty for what is not a list.
fn items(json: Json<'_>) -> Vec<Json<'_>> {
    let mut cursor = Cursor(json.strip_prefix(b"[").unwrap_or_default());
    std::iter::from_fn(|| cursor.value().ok().filter(|_| cursor.eat(b',').is_ok())).collect()
}

fn quoted(text: &str) -> Vec<u8> {
    serde_json::to_vec(text).unwrap_or_default()
}
