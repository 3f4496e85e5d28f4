//! An operator at rest on its samples, for one drill to disturb.

use std::{collections::BTreeSet, fmt, time::Duration};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use kube::{ResourceExt, api::Patch};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Drill, Drills, Outcome, scripts};
use crate::{ControlPlane, Endpoint, ObjectId, PATIENCE, Progress, Samples, TestOperator, until};

/// Holds copies of the samples, in the drill that breaks one namespace of several.
pub(super) const SPARE_NAMESPACE: &str = "unwedge-drill";
const LOG_LINES: usize = 20;

/// The error with which a drill is skipped.
#[derive(Debug)]
pub(super) struct NotApplicable(pub String);

impl fmt::Display for NotApplicable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NotApplicable {}

pub(super) struct Stage {
    pub operator: TestOperator,
    pub drill: &'static Drill,
    pub fault_duration: Duration,
    pub samples: Samples,
    /// The samples that a controller has, never none, each with the reason that it waits for when all is well.
    pub reconciled: Vec<(ObjectId, Option<String>)>,
    /// A token that the secured metrics address has accepted.
    pub observer: Option<String>,
    pub before: Before,
    pub outcome: Mutex<Outcome>,
}

/// What the operator had shown before the fault, which therefore is no report of it.
pub(super) struct Before {
    pub time: Timestamp,
    pub log_lines: usize,
    pub problems: f64,
}

impl Before {
    fn nothing() -> Self {
        Self { time: Timestamp::now(), log_lines: 0, problems: 0.0 }
    }
}

impl Stage {
    pub async fn set_up(drills: &Drills, drill: &'static Drill) -> Result<Self> {
        let plane = ControlPlane::start().await?;
        let mut options = drills.operator.clone().plane(&plane).controller_manager().quiet();
        // A drill edits the samples while the operator is cut off.
        options.spares_admin = true;
        let per_namespace = drill.name == scripts::RBAC_NAMESPACE;
        if per_namespace {
            options = options.flag(format!("--watch-namespaces={}", make_namespaces(&plane, &drills.samples).await?));
        }
        let operator = match options.start().await {
            Err(error) if per_namespace && error.to_string().contains("--watch-namespaces") => {
                bail!(NotApplicable("it does not take --watch-namespaces".into()))
            }
            started => started?,
        };
        if operator.router().is_ok() {
            operator.ready().await?;
        }
        let mut stage = Self {
            operator,
            drill,
            fault_duration: drills.fault_duration,
            samples: drills.samples.clone(),
            reconciled: Vec::new(),
            observer: None,
            before: Before::nothing(),
            outcome: Mutex::new(Outcome::new(drill)),
        };
        let mut ids = stage.samples.apply(&plane).await?;
        if per_namespace {
            let home = ids.iter().find_map(|id| id.namespace.as_ref());
            for (index, _) in ids.iter().enumerate().filter(|(_, id)| home.is_some() && id.namespace.as_ref() == home) {
                stage.samples.copy_into(index, SPARE_NAMESPACE);
            }
            ids = stage.samples.apply(&plane).await?;
        }
        stage.come_to_rest(ids).await?;
        stage.admit_observer().await?;
        stage.before = Before {
            time: Timestamp::now(),
            log_lines: stage.operator.logs().len(),
            problems: stage.problems_counted().await?,
        };
        Ok(stage)
    }

    async fn come_to_rest(&mut self, ids: Vec<ObjectId>) -> Result<()> {
        let settled = self.operator.roll_out_and_settle(&ids, PATIENCE).await?;
        for (id, progress) in ids.into_iter().zip(settled) {
            match &progress {
                Progress::Failing(_) => bail!("before any fault, the sample {id} is {progress}"),
                Progress::NotReconciled => {}
                _ => self.reconciled.push((id, progress.reason().map(String::from))),
            }
        }
        self.reconciled.first().map(drop).context("no sample is of a type that the operator reconciles; add one")
    }

    async fn admit_observer(&mut self) -> Result<()> {
        let operator = &self.operator;
        if operator.plain_endpoint() == Endpoint::Local {
            let token = operator.observer_token().await?;
            for path in ["/metrics", "/statusz"] {
                let is_admitted =
                    async || Ok(operator.get_with_token(Endpoint::Metrics, path, &token).await?.code == 200);
                until(&format!("the secured {path} to admit an observer"), is_admitted).await?;
            }
            self.observer = Some(token);
        }
        Ok(())
    }

    pub fn plane(&self) -> &ControlPlane {
        self.operator.plane()
    }

    /// How often something has become stuck for the drill's reason.
    pub async fn problems_counted(&self) -> Result<f64> {
        Ok(self.operator.metric("unwedge_problems_total", &[("reason", self.drill.reason)]).await?.unwrap_or(0.0))
    }

    /// The sample that faults of one type or object are aimed at.
    pub fn first_sample(&self) -> ObjectId {
        self.reconciled[0].0.clone()
    }

    /// The first sample whose CRD is in the manifests.
    pub fn custom_sample(&self) -> Result<ObjectId> {
        let crds = self.operator.installed().iter().filter(|id| id.resource.kind == "CustomResourceDefinition");
        let crds: Vec<_> = crds.map(|crd| &crd.name).collect();
        let sample = self.reconciled.iter().map(|(id, _)| id).find(|id| crds.contains(&&id.type_name()));
        Ok(sample.cloned().ok_or_else(|| NotApplicable("no sample's CRD is in the manifests".into()))?)
    }

    /// Starts the operator again after it was stopped. The new process has shown nothing, and admitted nobody.
    pub async fn start_afresh(&mut self) -> Result<()> {
        (self.before, self.observer) = (Before::nothing(), None);
        self.operator.run().await
    }

    /// Changes every reconciled sample, so that an operator that misses it is seen to lag.
    pub async fn edit_all(&self) -> Result<()> {
        for (id, _) in &self.reconciled {
            self.edit(id).await?;
        }
        Ok(())
    }

    pub async fn edit(&self, id: &ObjectId) -> Result<()> {
        self.annotate(id, "unwedge-drill-edit", &Timestamp::now().to_string()).await
    }

    pub async fn annotate(&self, id: &ObjectId, key: &str, value: &str) -> Result<()> {
        self.patch(id, json!({"metadata": {"annotations": {key: value}}})).await
    }

    pub async fn patch(&self, id: &ObjectId, patch: Value) -> Result<()> {
        let patched = id.api(self.operator.client()).patch(&id.name, &Default::default(), &Patch::Merge(patch)).await;
        patched.map(drop).with_context(|| format!("cannot edit {id}"))
    }

    pub fn finish(self) -> Outcome {
        let mut lines = self.operator.log_lines();
        Outcome { log: lines.split_off(lines.len().saturating_sub(LOG_LINES)), ..self.outcome.into_inner() }
    }
}

/// Creates the namespaces of the samples and the spare one, and returns them as a flag's value.
async fn make_namespaces(plane: &ControlPlane, samples: &Samples) -> Result<String> {
    let mut names: BTreeSet<_> =
        samples.objects().map(|it| it.namespace().unwrap_or_else(|| "default".into())).collect();
    names.insert(SPARE_NAMESPACE.into());
    for name in &names {
        plane.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}).to_string()).await?;
    }
    Ok(Vec::from_iter(names).join(","))
}
