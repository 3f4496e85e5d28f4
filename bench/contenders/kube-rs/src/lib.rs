//! The benchmark's operator, in kube-rs: as its documentation shows it, or tuned.

mod parent;

use std::{convert::Infallible, fmt::Debug, future::ready, hint::black_box, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        reflector::{self, Store},
        watcher,
    },
};
use serde::de::DeserializeOwned;
use tokio::runtime::Builder;
use unwedge_bench_common::{GROUP_LABEL, ListBy, Settings, SlimPod, Subject, Tally, Widget, Workload};

/// With no limit, a sync takes several times the CPU.
const TUNED_CONCURRENCY: u16 = 16;
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// What a tuned set-up is tuned for.
#[derive(Clone, Copy)]
pub enum Goal {
    Cpu,
    Memory,
}

struct Operator {
    client: Client,
    settings: Settings,
    tally: Tally,
    /// None in the default set-up.
    goal: Option<Goal>,
}

pub fn main(goal: Goal) -> Result<()> {
    let settings = Settings::of_this_contender();
    let mut runtime = if settings.tuned { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime.enable_all().build()?.block_on(async {
        let (tally, goal) = (Tally::new(settings.objects), settings.tuned.then_some(goal));
        let operator = Arc::new(Operator { client: Client::try_default().await?, settings, tally, goal });
        match operator.settings.workload {
            Workload::Pods => read::<Pod>(operator, |_, _| Ok(())).await,
            Workload::SlimPods => read::<SlimPod>(operator, |_, _| Ok(())).await,
            Workload::Secrets => read::<Secret>(operator, |_, _| Ok(())).await,
            Workload::Widgets => read::<Widget>(operator, |_, _| Ok(())).await,
            Workload::PodLists => read(operator, time_lists).await,
            Workload::Children => parent::run(operator).await,
            Workload::Defaulting | Workload::Validation => bail!("kube-rs has no webhook server"),
            Workload::Rounds => bail!("kube-rs has no buckets; use the workload widgets"),
            Workload::OwnedPods => bail!("kube-rs cannot cache an object without decoding it; use the workload pods"),
        }
        Ok(())
    })
}

impl Operator {
    /// The stream of a tuned watch, and the store that it fills.
    fn tuned_watch<K>(&self, api: Api<K>) -> (impl Stream<Item = watcher::Result<watcher::Event<K>>> + use<K>, Store<K>)
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        let config = match self.goal {
            // A page is held whole, with its managedFields, and the allocator keeps that room.
            Some(Goal::Memory) => watcher::Config::default().page_size(100),
            _ => watcher::Config::default(),
        };
        let (store, writer) = reflector::store();
        let stripped = watcher(api, config).modify(|object| object.meta_mut().managed_fields = None);
        (stripped.reflect(writer), store)
    }
}

fn tuned_controller<K: Subject>(
    objects: impl Stream<Item = watcher::Result<K>> + Send + 'static,
    store: Store<K>,
) -> Controller<K> {
    Controller::for_stream(objects, store).with_config(controller::Config::default().concurrency(TUNED_CONCURRENCY))
}

/// Runs a controller whose pass reads one field.
async fn read<K: Subject>(operator: Arc<Operator>, once_synced: fn(&Tally, &Store<K>) -> Result<()>) {
    let api = Api::<K>::all(operator.client.clone());
    let controller = match operator.goal {
        None => Controller::new(api, watcher::Config::default()),
        Some(_) => {
            let (events, store) = operator.tuned_watch(api);
            tuned_controller(events.applied_objects(), store)
        }
    };
    let context = Arc::new((operator, controller.store()));
    let pass = move |object: Arc<K>, context: Arc<(Arc<Operator>, Store<K>)>| async move {
        let (operator, store) = &*context;
        if operator.tally.read(&*object) {
            once_synced(&operator.tally, store).unwrap_or_else(|error| eprintln!("{error:#}"));
        }
        if let Some(pause) = operator.settings.pause() {
            tokio::time::sleep(pause).await;
        }
        Ok::<_, Infallible>(Action::await_change())
    };
    log_errors(controller.run(pass, |_, _, _| Action::requeue(RETRY_AFTER), context)).await;
}

/// The store has no indexes, so each list is a scan.
fn time_lists(tally: &Tally, pods: &Store<Pod>) -> Result<()> {
    tally.time_lists(|by, value| {
        let found = pods.state_filter(|pod| {
            let own = match by {
                ListBy::Label => pod.labels().get(GROUP_LABEL),
                ListBy::Index => pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()),
            };
            own.is_some_and(|own| own == value)
        });
        Ok(black_box(found).len())
    })
}

async fn log_errors<T>(passes: impl Stream<Item = Result<T, impl Debug>>) {
    let errors = passes.filter_map(|pass| ready(pass.err()));
    errors.for_each(async |error| eprintln!("{error:?}")).await;
}
