//! Our finalizer on a reconciler's object.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use crate::{
    controller::{Context, Outcome, context::Subject, writes},
    error::{Error, Result, Retry, reason},
};

#[derive(Deserialize)]
struct Object {
    metadata: Deletion,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Deletion {
    #[serde(default)]
    finalizers: Vec<String>,
    deletion_timestamp: Option<Timestamp>,
}

impl Deletion {
    pub fn of(subject: &Subject) -> Result<Self> {
        Ok(subject.entry.decode::<Object>()?.metadata)
    }

    pub fn has(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|other| other == finalizer)
    }

    pub async fn add(&mut self, cx: &Context, subject: &Subject, finalizer: &str) -> Result<()> {
        self.finalizers.push(finalizer.into());
        self.write(cx, subject).await
    }

    pub async fn remove(&mut self, cx: &Context, subject: &Subject, finalizer: &str) -> Result<()> {
        self.finalizers.retain(|other| other != finalizer);
        self.write(cx, subject).await
    }

    async fn write(&self, cx: &Context, subject: &Subject) -> Result<()> {
        let written =
            writes::edit_metadata(cx, &subject.shard, &subject.entry, json!({"finalizers": self.finalizers})).await;
        written.map_err(|error| error.within("cannot change the finalizers"))
    }

    /// How long until it is overdue.
    pub fn time_left(&self, limit: Duration) -> Duration {
        let age = self.deletion_timestamp.map(|since| Timestamp::now().duration_since(since));
        limit.saturating_sub(age.and_then(|age| age.try_into().ok()).unwrap_or_default())
    }

    /// Our part is done. If others' is not, the deletion is still unfinished work, and in time it is reported.
    pub fn wait_for_others(&self, limit: Duration) -> Result<Outcome> {
        match self.time_left(limit) {
            _ if self.finalizers.is_empty() => Ok(Outcome::Done),
            left if !left.is_zero() => Ok(Outcome::Again(left)),
            _ => {
                let error = Error::internal(format!("it is held by the finalizers {}", self.finalizers.join(", ")));
                Err(self.overdue(
                    error.fix("see why their controllers do not remove them").waiting().retry(Retry::OnChange),
                ))
            }
        }
    }

    pub fn overdue(&self, error: Error) -> Error {
        let since = self.deletion_timestamp.unwrap_or_default();
        error.within(format!("its deletion began at {since}, and is overdue")).reason(reason::DELETION_OVERDUE)
    }
}
