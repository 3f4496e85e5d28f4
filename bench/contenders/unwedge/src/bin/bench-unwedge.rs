//! The benchmark's operator, in unwedge, with every setting at its default.

use std::{marker::PhantomData, process::ExitCode, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use unwedge::{
    Children, Context, Handler, Index, Key, Operator, Outcome, Query, Reader, Reconciler, Result, Setup, StatusWriter,
    Watch,
};
use unwedge_bench_common::{GROUP_LABEL, ListBy, MARK_LABEL, Settings, SlimPod, Subject, Tally, Widget, Workload};

const OWNER_LABEL: &str = "app";

fn main() -> ExitCode {
    let settings = Settings::of_this_contender();
    let (mut op, tally) = (Operator::new("bench"), Tally::new(settings.objects));
    match settings.workload {
        Workload::Pods => add_reader::<Pod>(&mut op, tally, &settings),
        Workload::SlimPods => add_reader::<SlimPod>(&mut op, tally, &settings),
        Workload::Secrets => add_reader::<Secret>(&mut op, tally, &settings),
        Workload::Widgets => add_reader::<Widget>(&mut op, tally, &settings),
        Workload::OwnedPods => op.controller("owner", |c| Owner::new(c, tally)),
        Workload::PodLists => op.controller("lister", |c| Lister::new(c, tally)),
        Workload::Rounds => op.controller("waiter", move |c| Waiter {
            tally,
            pause: settings.pause().unwrap_or_default(),
            round: c.reads(Watch::all().named("round")),
        }),
        Workload::Defaulting | Workload::Validation => panic!("bench-webhook has the webhooks"),
        Workload::Children => {
            op.controller("parent", |c| Parent { tally, children: c.owns(Watch::all()), status: c.status() })
        }
    }
    op.main()
}

fn add_reader<K: Subject>(op: &mut Operator, tally: Tally, settings: &Settings) {
    let reader = FieldReader::<K> { tally, pause: settings.pause(), _type: PhantomData };
    op.controller("reader", |_| reader);
}

struct FieldReader<K> {
    tally: Tally,
    pause: Option<Duration>,
    _type: PhantomData<K>,
}

impl<K: Subject> Reconciler for FieldReader<K> {
    type Object = K;

    async fn reconcile(&self, object: &K, _: &Context) -> Result<Outcome> {
        self.tally.read(object);
        if let Some(pause) = self.pause {
            tokio::time::sleep(pause).await;
        }
        Ok(Outcome::Done)
    }
}

/// Its keys are the owners of Pods. A pass looks at the labels of all that its owner has.
struct Owner {
    tally: Tally,
    pods: Reader<Pod>,
}

impl Owner {
    fn new(c: &mut Setup, tally: Tally) -> Self {
        let pods = c.reads(Watch::all());
        c.wakes(&pods, |pod| {
            let owner = pod.key().namespace().zip(pod.label(OWNER_LABEL));
            Ok(owner.map(|(namespace, name)| Key::namespaced(namespace, name)).into_iter().collect())
        });
        Self { tally, pods }
    }
}

impl Handler for Owner {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        for pod in self.pods.list(cx, Query::same_namespace().label(OWNER_LABEL, cx.key().name()))? {
            self.tally.count(pod.label(MARK_LABEL));
        }
        Ok(Outcome::Done)
    }
}

struct Lister {
    tally: Tally,
    pods: Reader<Pod>,
    by_node: Index<Pod>,
}

impl Lister {
    fn new(c: &mut Setup, tally: Tally) -> Self {
        let pods = c.reads(Watch::all());
        let by_node = c.index(&pods, |pod: SlimPod| pod.spec.node_name.into_iter().collect());
        Self { tally, pods, by_node }
    }
}

impl Reconciler for Lister {
    type Object = Pod;

    async fn reconcile(&self, pod: &Pod, cx: &Context) -> Result<Outcome> {
        if self.tally.read(pod) {
            let timed = self.tally.time_lists(|by, value| {
                let found = match by {
                    ListBy::Label => self.pods.list(cx, Query::everywhere().label(GROUP_LABEL, value)),
                    ListBy::Index => self.by_node.list(cx, value, Query::everywhere()),
                };
                Ok(found.map_err(anyhow::Error::msg)?.len())
            });
            timed.map_err(std::io::Error::other)?;
        }
        Ok(Outcome::Done)
    }
}

struct Parent {
    tally: Tally,
    children: Children<ConfigMap>,
    status: StatusWriter<Widget>,
}

impl Reconciler for Parent {
    type Object = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &Context) -> Result<Outcome> {
        self.tally.read(widget);
        self.children.apply(cx, widget.child()).await?;
        self.status.set(cx, widget.settled_status());
        Ok(Outcome::Done)
    }
}

struct Waiter {
    tally: Tally,
    pause: Duration,
    round: Reader<ConfigMap>,
}

impl Reconciler for Waiter {
    type Object = Widget;

    async fn reconcile(&self, _: &Widget, cx: &Context) -> Result<Outcome> {
        self.tally.count(None);
        let round = self.round.get(cx, Key::namespaced("default", "round"))?;
        if let Some(mark) = round.as_ref().and_then(|round| round.metadata.labels.as_ref()?.get(MARK_LABEL)) {
            tokio::time::sleep(self.pause).await;
            self.tally.count(Some(mark));
        }
        Ok(Outcome::Done)
    }
}
