//! The one status write at the end of a pass.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::conditions::{self, Before, Verdict};
use crate::{
    cache::Entry,
    controller::{
        Context,
        context::Subject,
        handles::Mark,
        writes::{Apply, Live, drop_nulls, owned_part},
    },
    error::{Error, Result, Retry},
};

const TRIES: usize = 4;
/// After a conflict, the watch gets this long to bring the newer version.
const CATCH_UP: Duration = Duration::from_secs(2);
const CATCH_UP_STEP: Duration = Duration::from_millis(5);

pub(super) struct StatusUpdate<'a> {
    pub set: Option<Value>,
    /// The author's fields before any pass has set them, since the schema may require some.
    pub initial: &'a Value,
    /// None unless the framework keeps conditions.
    pub dependents: Option<&'a [&'static str]>,
    pub marks: Vec<Mark>,
    pub verdict: Verdict<'a>,
}

impl StatusUpdate<'_> {
    /// The status endpoint ignores a UID, so the write is guarded by version. It is carried over to a newer version of
    /// the same object, because it may hold the only record of what the pass did.
    pub async fn write(&self, cx: &Context, subject: &Subject) -> Result<()> {
        let mut tries = 1..=TRIES;
        while let Some(entry) = current(subject) {
            let live = Live::read(cx, entry.clone(), Some("status"))?;
            let (api_type, key, wanted) = (entry.api_type(), &entry.key, self.wanted(&live, subject)?);
            let apply = Apply { shard: &subject.shard, api_type, key, subresource: Some("status"), wanted };
            match apply.run(cx, Some(&live)).await {
                Err(error) if error.0.retry == Retry::Conflict && tries.next() != Some(TRIES) => {
                    let caught_up = async {
                        while current(subject).is_some_and(|newer| newer.version() == entry.version()) {
                            tokio::time::sleep(CATCH_UP_STEP).await;
                        }
                    };
                    tokio::time::timeout(CATCH_UP, caught_up).await.map_err(|_| error)?;
                }
                written => return written.map(drop),
            }
        }
        Ok(())
    }

    fn wanted(&self, live: &Live<'_>, subject: &Subject) -> Result<Value> {
        let Some(dependents) = self.dependents else { return Ok(without_nulls(json!({"status": self.set}))) };
        let ours = owned_part(&live.object["status"], &live.owned()["f:status"]);
        let mut status =
            self.set.clone().unwrap_or_else(|| if ours.is_null() { self.initial.clone() } else { ours.clone() });
        if !status.is_object() && !status.is_null() {
            return Err(Error::internal("the status is not a JSON object, so it cannot hold conditions").permanent());
        }
        let generation = subject.entry.unpack().only(&["metadata"])?["metadata"]["generation"].take();
        let before = Before { ours: &ours["conditions"], live: &live.object["status"]["conditions"] };
        let now = format!("{:.0}", Timestamp::now());
        status["conditions"] = conditions::next(before, dependents, &self.marks, self.verdict, &generation, &now);
        status["observedGeneration"] = match self.verdict {
            Verdict::Inconclusive => ours["observedGeneration"].clone(),
            _ => generation,
        };
        Ok(without_nulls(json!({"status": status})))
    }
}

/// None once the pass's object is gone.
fn current(subject: &Subject) -> Option<Arc<Entry>> {
    subject.shard.latest(&subject.entry.key).filter(|entry| entry.uid() == subject.entry.uid())
}

fn without_nulls(mut value: Value) -> Value {
    drop_nulls(&mut value);
    value
}
