//! How far an operator has got with an object.

use std::{fmt, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use kube::{Api, ResourceExt, api::DynamicObject, discovery};
use tokio::time::Instant;
use unwedge::status::{Cause, ObjectStatus, State};

use super::TestOperator;
use crate::{ObjectId, eventually_within, plane::split_type_name};

/// Objects wake each other, so a set of them has settled only after a spell with no change.
const QUIET: Duration = Duration::from_millis(500);
/// The first retries may mend a failure.
const QUIET_WHEN_FAILING: Duration = Duration::from_secs(3);

/// Where one object stands, over all controllers of its type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Progress {
    /// No controller has its type.
    NotReconciled,
    /// The operator has not finished a pass over its present version, or this replica does not own it.
    Pending,
    /// Nothing is left to do.
    Done,
    /// It needs something that is not there yet.
    Waiting(Cause),
    /// It fails, whether or not it is retried.
    Failing(Cause),
}

impl Progress {
    /// Why it waits or fails.
    pub fn cause(&self) -> Option<&Cause> {
        match self {
            Self::Waiting(cause) | Self::Failing(cause) => Some(cause),
            _ => None,
        }
    }

    /// The reason word of its [cause](Self::cause).
    pub fn reason(&self) -> Option<&str> {
        self.cause().map(|cause| cause.reason.as_str())
    }

    fn of(entries: Vec<ObjectStatus>, live_version: Option<String>) -> Self {
        if entries.is_empty() {
            return Self::NotReconciled;
        }
        if entries.iter().any(|entry| entry.busy || !entry.owned || entry.resource_version != live_version) {
            return Self::Pending;
        }
        match entries.into_iter().flat_map(|entry| entry.causes).max_by_key(|cause| cause.state) {
            None => Self::Done,
            Some(cause) if cause.state == State::Waiting => Self::Waiting(cause),
            Some(cause) => Self::Failing(cause),
        }
    }
}

impl fmt::Display for Progress {
    /// One line, such as `waiting: TomcatMissing: no Tomcat shop`. It may hold users' text.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotReconciled => f.write_str("not reconciled"),
            Self::Pending => f.write_str("pending"),
            Self::Done => f.write_str("done"),
            Self::Waiting(cause) | Self::Failing(cause) => {
                write!(f, "{}: {}", cause.state.as_str(), cause.reason)?;
                cause.examples.first().map_or(Ok(()), |problem| write!(f, ": {}", problem.message))
            }
        }
    }
}

impl TestOperator {
    /// Where an object stands now. One that is deleted is done once the operator has seen that.
    pub async fn progress(&self, id: &ObjectId) -> Result<Progress> {
        let entries = self.entries(id).await?;
        let live = id.api(self.client()).get_metadata_opt(&id.name).await?;
        Ok(Progress::of(entries, live.and_then(|live| live.resource_version())))
    }

    /// Waits until an object is no longer [pending](Progress::Pending).
    pub async fn settled(&self, id: &ObjectId) -> Result<Progress> {
        let attempt = async || match self.progress(id).await? {
            Progress::Pending => bail!("it is seen as {:?}", self.entries(id).await?),
            settled => Ok(Some(settled)),
        };
        self.process()?.eventually(&format!("to settle {id}"), attempt).await
    }

    /// Waits until the operator is ready and all these objects have come to rest, and tells where each stands.
    ///
    /// Meanwhile it [rolls out](Self::roll_out_deployments) every Deployment.
    pub async fn roll_out_and_settle(&self, ids: &[ObjectId], limit: Duration) -> Result<Vec<Progress>> {
        let mut last_change = (Vec::new(), Instant::now());
        eventually_within(limit, "the objects to settle", async || {
            if !self.roll_out_deployments().await?.is_empty() {
                last_change.1 = Instant::now();
            }
            ensure!(self.is_ready().await?, "the operator is not ready");
            let mut all = Vec::new();
            for id in ids {
                all.push(self.progress(id).await?);
                ensure!(!matches!(all.last(), Some(Progress::Pending)), "{id} is pending");
            }
            let reasons: Vec<_> = all.iter().map(|progress| progress.reason().map(String::from)).collect();
            if reasons != last_change.0 {
                last_change = (reasons, Instant::now());
            }
            let is_failing = all.iter().any(|progress| matches!(progress, Progress::Failing(_)));
            ensure!(
                last_change.1.elapsed() >= if is_failing { QUIET_WHEN_FAILING } else { QUIET },
                "they keep changing"
            );
            Ok(Some(all))
        })
        .await
    }

    /// Every object of every type that the operator reconciles, and where it stands.
    pub async fn objects(&self) -> Result<Vec<(ObjectId, Progress)>> {
        let mut types: Vec<_> = self.status().await?.controllers.into_iter().flat_map(|it| it.resources).collect();
        types.sort();
        types.dedup();
        let mut objects = Vec::new();
        for name in &types {
            for (id, version) in self.list(name).await.with_context(|| format!("cannot list {name}"))? {
                let progress = Progress::of(self.entries(&id).await?, version);
                objects.push((id, progress));
            }
        }
        Ok(objects)
    }

    /// The objects of a type, with their resourceVersions. A type that is not served has none.
    async fn list(&self, type_name: &str) -> Result<Vec<(ObjectId, Option<String>)>> {
        let (plural, group) = split_type_name(type_name);
        let served = match discovery::group(&self.client(), group).await {
            Err(kube::Error::Discovery(_)) => Vec::new(),
            group => group?.resources_by_stability(),
        };
        let Some((resource, _)) = served.iter().find(|(resource, _)| resource.plural == plural) else {
            return Ok(Vec::new());
        };
        let list = Api::<DynamicObject>::all_with(self.client(), resource).list_metadata(&Default::default()).await?;
        Ok(list.iter().map(|object| (ObjectId::of(resource, object), object.resource_version())).collect())
    }

    async fn entries(&self, id: &ObjectId) -> Result<Vec<ObjectStatus>> {
        self.object_status(&id.type_name(), id.namespace.as_deref(), &id.name).await
    }
}
