//! One operator on one plane, which every run finds as the first did.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
};

use anyhow::{Context, Result, ensure};
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use unwedge::status::Status;

use super::{
    Field, Scenario,
    checkpoint::Checkpoint,
    place::{Place, title},
    rest::Wait,
    scenario::{Action, Step, is_a, steps_of_samples},
    steady::Steadier,
    tap::{Tap, version},
};
use crate::{
    ControlPlane, ObjectId, OperatorBuilder, PATIENCE, Progress, Samples, Signal, TestOperator, plane::Slate, until,
};

const CRD: &str = "CustomResourceDefinition";

pub(super) struct Stage {
    pub operator: TestOperator,
    pub tap: Tap,
    pub steps: Vec<Step>,
    pub namespaced_types: OnceCell<Vec<ApiResource>>,
    /// Objects that the operator's own watch does not select, and of which it therefore never says that it has seen them.
    pub unseen: HashSet<ObjectId>,
    ignored: Vec<Field>,
    slate: Slate,
    /// etcd's, at the start of the run.
    first_revision: u64,
}

impl Stage {
    pub async fn set_up(options: OperatorBuilder, scenario: Scenario, ignored: Vec<Field>) -> Result<Self> {
        ensure!(scenario.samples.is_some() || !scenario.steps.is_empty(), "the scenario has no step; add one");
        // A successor need not wait for a Lease.
        let mut options = options.quiet().run_flag("--leader-elect=false");
        // They would judge the scenario by the very caches that are being held back.
        options.validators_spare_admin = true;
        let operator = options.install().await?;
        let plane = operator.plane().clone();
        // Before the garbage collector starts, which is slow to find new types.
        let crds = scenario.samples.iter().flat_map(Samples::objects).filter(|object| is_a(object, CRD));
        plane.apply_objects(&crds.cloned().collect::<Vec<_>>()).await?;
        plane.start_controller_manager().await?;

        let tap = Tap::start(&plane).await?;
        let (direct, tapped) = (format!("https://{}", operator.proxy().address()), format!("http://{}", tap.address));
        fs::write(operator.kubeconfig(), fs::read_to_string(operator.kubeconfig())?.replace(&direct, &tapped))?;
        let (slate, namespaced_types, unseen) = (plane.slate().await?, OnceCell::new(), HashSet::new());
        let mut stage =
            Self { operator, tap, steps: scenario.steps, namespaced_types, unseen, ignored, slate, first_revision: 0 };

        // What it writes at its first start, such as certificates, belongs to the slate.
        stage.begin().await?;
        stage.rest(&mut Wait::thorough(&stage.tap)).await?;
        stage.slate = plane.slate().await?;
        if let Some(samples) = &scenario.samples {
            let steps = stage.rehearse(samples).await?;
            stage.steps.splice(..0, steps);
        }
        stage.end().await?;
        Ok(stage)
    }

    async fn rehearse(&self, samples: &Samples) -> Result<Vec<Step>> {
        let ids = samples.apply(self.plane()).await?;
        let progress = self.operator.roll_out_and_settle(&ids, PATIENCE).await?;
        let objects = samples.objects().cloned().zip(progress).filter(|(object, _)| !is_a(object, CRD));
        let (all, progress): (Vec<_>, Vec<_>) = objects.unzip();
        let reconciled = all.iter().zip(progress).filter(|(_, it)| !matches!(it, Progress::NotReconciled));
        let reconciled: Vec<_> = reconciled.map(|(object, _)| object.clone()).collect();
        ensure!(!reconciled.is_empty(), "no sample is of a type that the operator reconciles; add one");
        Ok(steps_of_samples(all, reconciled))
    }

    pub fn plane(&self) -> &ControlPlane {
        self.operator.plane()
    }

    /// Starts a run, with a new process.
    pub async fn begin(&mut self) -> Result<()> {
        self.first_revision = self.plane().revision().await?;
        *self.tap.traffic() = Default::default();
        self.operator.run().await?;
        if self.operator.router().is_ok() {
            self.operator.ready().await?;
        }
        self.rest(&mut Wait::brief(&self.tap)).await.map(drop)
    }

    /// Ends a run, and leaves the cluster as it was before.
    pub async fn end(&mut self) -> Result<()> {
        self.tap.traffic().fuse = None;
        self.tap.traffic().release();
        // It may be past helping, which the run has reported.
        self.let_it_clean_up().await.ok();
        self.kill().await?;
        self.operator.plane().wipe_to(&mut self.slate).await
    }

    /// A finalizer may stand for something outside the cluster, which the next run must not find.
    async fn let_it_clean_up(&mut self) -> Result<()> {
        let (mut seen, steps) = (HashSet::new(), self.steps.clone());
        for object in steps.iter().flat_map(|step| &step.objects).rev() {
            let id = self.plane().identify(object).await?;
            if seen.insert(id.clone()) && self.metadata(&id).await?["finalizers"].is_array() {
                self.change(Action::Delete, &id, object).await?;
                self.rest(&mut Wait::brief(&self.tap).after(id).hurried()).await?;
            }
        }
        Ok(())
    }

    pub async fn kill(&mut self) -> Result<()> {
        self.tap.traffic().is_cut_off = true;
        self.operator.signal(Signal::KILL)?;
        self.operator.wait().await?;
        until("the killed operator's requests to end", async || Ok(self.tap.traffic().in_flight == 0)).await?;
        self.tap.traffic().hang_up();
        Ok(())
    }

    /// Makes one change of the scenario.
    pub async fn change(&self, action: Action, id: &ObjectId, object: &DynamicObject) -> Result<()> {
        let (api, before) = (id.api(self.operator.client()), self.metadata(id).await?);
        let is_leaving = before["deletionTimestamp"].is_string();
        let reached = match action {
            Action::Delete if before.is_null() || is_leaving => None,
            Action::Delete => {
                api.delete(&id.name, &DeleteParams::background())
                    .await
                    .with_context(|| format!("cannot delete {id}"))?;
                version(&before).map(|version| version + 1)
            }
            Action::Apply => {
                ensure!(!is_leaving, "cannot apply {id}: it is still being deleted");
                self.plane().apply_objects(std::slice::from_ref(object)).await?;
                version(&self.metadata(id).await?)
            }
            Action::Annotate => {
                let patch = Patch::Merge(json!({"metadata": {"annotations": {"unwedge-drill-edit": "edited"}}}));
                let edited = api.patch(&id.name, &Default::default(), &patch).await;
                version(&json!(edited.with_context(|| format!("cannot edit {id}"))?.metadata))
            }
        };
        self.tap.traffic().note_change(&Place::of(id), reached);
        Ok(())
    }

    /// Null if there is no such object.
    async fn metadata(&self, id: &ObjectId) -> Result<Value> {
        Ok(json!(id.api(self.operator.client()).get_opt(&id.name).await?.map(|object| object.metadata)))
    }

    /// Lists the types that this run or the clean one has written. It fails while the garbage collector has work left.
    pub async fn observe(&self, status: &Status, first_write: usize, clean: Option<&Checkpoint>) -> Result<Checkpoint> {
        let mut types = self.tap.traffic().types.clone();
        types.extend(clean.iter().flat_map(|clean| clean.types.clone()));
        let (mut found, mut kinds) = (Vec::new(), HashSet::new());
        for (type_name, path) in &types {
            let mut list: Value = match self.operator.client().request(http::Request::get(path).body(Vec::new())?).await
            {
                Err(kube::Error::Api(refusal)) if matches!(refusal.code, 404 | 405) => continue,
                list => list.with_context(|| format!("cannot list {type_name}"))?,
            };
            let kind = list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).unwrap_or_default().to_owned();
            for mut object in list["items"].as_array_mut().map(std::mem::take).unwrap_or_default() {
                object["kind"] = json!(kind);
                found.push((type_name, object));
            }
            kinds.insert(kind);
        }

        let traffic = self.tap.traffic();
        let title_of = |type_name: &str, metadata: &Value| {
            let name = metadata["name"].as_str().unwrap_or_default();
            traffic.names.steady(&title(type_name, metadata["namespace"].as_str(), name))
        };
        let uid = |metadata: &Value| metadata["uid"].as_str().unwrap_or_default().to_owned();
        let titles: HashMap<_, _> =
            found.iter().map(|(type_name, it)| (uid(&it["metadata"]), title_of(type_name, &it["metadata"]))).collect();
        let steadier = Steadier { names: &traffic.names, titles: &titles, ignored: &self.ignored };
        let mut objects = BTreeMap::from([("/statusz".to_owned(), vec![stuck(status)])]);
        for (type_name, object) in found {
            let (metadata, title) = (&object["metadata"], title_of(type_name, &object["metadata"]));
            let is_gone = |owner: &Value| {
                owner["kind"].as_str().is_some_and(|kind| kinds.contains(kind)) && !titles.contains_key(&uid(owner))
            };
            let is_garbage = metadata["ownerReferences"].as_array().is_some_and(|owners| owners.iter().any(is_gone));
            ensure!(!is_garbage || metadata["deletionTimestamp"].is_string(), "{title} awaits the garbage collector");
            // Of a type that the clean run never wrote, what was there before is no difference.
            if clean.is_none_or(|it| it.types.contains_key(type_name)) || version(metadata) > Some(self.first_revision)
            {
                objects.entry(title).or_default().push(steadier.steady(object));
            }
        }
        objects.values_mut().filter(|all| all.len() > 1).for_each(|all| all.sort_by_cached_key(Value::to_string));
        Ok(Checkpoint { types, objects, titles, writes: traffic.writes[first_write..].to_vec(), is_passing: false })
    }
}

/// How many things are stuck for each reason: an object with no status shows it nowhere else.
fn stuck(status: &Status) -> Value {
    let mut counts = BTreeMap::<_, usize>::new();
    for cause in &status.causes {
        let subject = cause.controller.as_deref().unwrap_or(cause.subject.as_str());
        *counts.entry(format!("{subject} {} {}", cause.state.as_str(), cause.reason)).or_default() += cause.count;
    }
    json!(counts)
}
