//! The operator's open watches, whose events can be held back or lost.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::{Traffic, version};
use crate::converge::place::Place;

#[derive(Clone, Debug)]
pub(in crate::converge) enum Hold {
    /// The events of this type arrive late.
    Delay(String),
    /// No event arrives. A watch that had any ends as expired, so that the operator lists again.
    Lose,
}

pub(super) struct Watch {
    place: Place,
    /// How far the server has brought it. None if a selector may hide changes from it.
    position: Option<u64>,
    backlog: Vec<Bytes>,
    operator: UnboundedSender<Bytes>,
    has_ended: bool,
}

/// Reads the server's events until either side ends the watch.
pub(super) fn follow(
    traffic: &Arc<Mutex<Traffic>>,
    place: Place,
    position: Option<u64>,
    mut server: reqwest::Response,
    operator: UnboundedSender<Bytes>,
) {
    let (traffic, id) = (traffic.clone(), operator.clone());
    {
        let mut traffic = traffic.lock();
        if !place.is_incidental() {
            traffic.watched.entry(place.type_name.clone()).or_default();
            traffic.stir();
        }
        traffic.watches.push(Watch { place, position, backlog: Vec::new(), operator, has_ended: false });
    }
    tokio::spawn(async move {
        let mut unread = Vec::new();
        while let Ok(Some(chunk)) = tokio::select! { chunk = server.chunk() => chunk, () = id.closed() => Ok(None) } {
            unread.extend_from_slice(&chunk);
            while let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
                traffic.lock().receive(&id, unread.drain(..=end).collect());
            }
        }
        let mut traffic = traffic.lock();
        traffic.watches.iter_mut().filter(|it| it.operator.same_channel(&id)).for_each(|it| it.has_ended = true);
        traffic.deliver();
    });
}

impl Traffic {
    pub fn hold(&mut self, hold: Hold) {
        self.hold = Some(hold);
    }

    pub fn is_holding(&self) -> bool {
        self.hold.is_some()
    }

    pub fn holds(&self, type_name: &str) -> bool {
        self.hold.as_ref().is_some_and(|hold| !matches!(hold, Hold::Delay(other) if other != type_name))
    }

    pub fn release(&mut self) {
        let Some(hold) = self.hold.take() else { return };
        if matches!(hold, Hold::Lose) {
            let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 410, "reason": "Expired", "message": "too old resource version"});
            for watch in self.watches.iter_mut().filter(|watch| !watch.backlog.is_empty()) {
                watch.backlog = vec![format!("{}\n", json!({"type": "ERROR", "object": status})).into()];
                watch.has_ended = true;
            }
        }
        self.stir();
        self.deliver();
    }

    pub fn open_watches(&self, type_name: &str) -> usize {
        self.watches.iter().filter(|watch| watch.place.type_name == type_name).count()
    }

    /// A type whose watch the server has yet to tell of a write.
    pub fn awaited_type(&self) -> Option<&str> {
        let is_behind = |watch: &&Watch| {
            self.newest.iter().any(|((type_name, namespace), newest)| {
                let Place { type_name: watched, namespace: scope, .. } = &watch.place;
                let is_covered = watched == type_name && (scope.is_none() || scope == namespace);
                is_covered && watch.position.is_some_and(|position| position < *newest)
            })
        };
        self.watches.iter().filter(|watch| !watch.has_ended).find(is_behind).map(|watch| &*watch.place.type_name)
    }

    fn receive(&mut self, id: &UnboundedSender<Bytes>, line: Bytes) {
        let Some(watch) = self.watches.iter_mut().find(|watch| watch.operator.same_channel(id)) else { return };
        let event: Value = serde_json::from_slice(&line).unwrap_or_default();
        watch.position = watch.position.map(|position| version(&event["object"]["metadata"]).unwrap_or(position));
        watch.backlog.push(line);
        if !watch.place.is_incidental() && !matches!(event["type"].as_str(), Some("BOOKMARK" | "ERROR")) {
            let type_name = watch.place.type_name.clone();
            self.is_injected |= self.holds(&type_name);
            *self.watched.entry(type_name).or_default() += 1;
            self.stir();
        }
        self.deliver();
    }

    fn deliver(&mut self) {
        let mut watches = std::mem::take(&mut self.watches);
        watches.retain_mut(|watch| {
            if self.is_cut_off || (self.holds(&watch.place.type_name) && !watch.place.is_incidental()) {
                return !watch.operator.is_closed();
            }
            watch.backlog.drain(..).all(|line| watch.operator.send(line).is_ok()) && !watch.has_ended
        });
        self.watches = watches;
    }
}
