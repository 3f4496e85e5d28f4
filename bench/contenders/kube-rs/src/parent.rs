//! Gives each Widget a ConfigMap, and then notes the revision in its status.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::{NamespaceResourceScope, api::core::v1::ConfigMap};
use kube::{
    Api, Resource, ResourceExt, Result,
    api::{Patch, PatchParams},
    runtime::{
        Controller, WatchStreamExt,
        controller::Action,
        predicates,
        reflector::{ObjectRef, Store},
        watcher,
    },
};
use parking_lot::Mutex;
use serde_json::json;
use unwedge_bench_common::Widget;

use crate::{Operator, RETRY_AFTER, log_errors, tuned_controller};

struct Parent {
    operator: Arc<Operator>,
    /// Only the tuned set-up compares before it writes.
    known: Option<Known>,
}

struct Known {
    children: Store<ConfigMap>,
    /// The revision last written to each status, by UID, since the store may lag behind it.
    written: Mutex<HashMap<Option<String>, i64>>,
}

pub async fn run(operator: Arc<Operator>) {
    let namespace = operator.settings.namespace.as_deref();
    let (widgets, children) = (api::<Widget>(&operator, namespace), api::<ConfigMap>(&operator, namespace));
    let (controller, known) = if operator.goal.is_some() {
        let (widget_events, widgets) = operator.tuned_watch(widgets);
        let (child_events, children) = operator.tuned_watch(children);
        let edited = widget_events.applied_objects().predicate_filter(predicates::generation, Default::default());
        let controller = tuned_controller(edited, widgets).owns_stream(child_events.touched_objects());
        (controller, Some(Known { children, written: Mutex::default() }))
    } else {
        (Controller::new(widgets, watcher::Config::default()).owns(children, watcher::Config::default()), None)
    };
    let parent = Arc::new(Parent { operator, known });
    log_errors(controller.run(pass, |_, _, _| Action::requeue(RETRY_AFTER), parent)).await;
}

async fn pass(widget: Arc<Widget>, parent: Arc<Parent>) -> Result<Action> {
    let Parent { operator, known } = &*parent;
    operator.tally.read(&*widget);
    let (name, namespace, revision) = (widget.name_any(), widget.metadata.namespace.as_deref(), widget.spec.revision);

    let mut child = widget.child();
    let key = || ObjectRef::new(&name).within(namespace.unwrap_or_default());
    if known.as_ref().and_then(|known| known.children.get(&key())).is_none_or(|live| live.data != child.data) {
        child.metadata.owner_references = widget.controller_owner_ref(&()).map(|owner| vec![owner]);
        let params = PatchParams::apply("bench").force();
        api::<ConfigMap>(operator, namespace).patch(&name, &params, &Patch::Apply(child)).await?;
    }

    let was_written = |known: &Known| known.written.lock().get(&widget.metadata.uid) == Some(&revision);
    if !known.as_ref().is_some_and(|known| widget.is_settled() || was_written(known)) {
        let status = Patch::Merge(json!({"status": widget.settled_status()}));
        api::<Widget>(operator, namespace).patch_status(&name, &PatchParams::default(), &status).await?;
        if let Some(known) = known {
            known.written.lock().insert(widget.uid(), revision);
        }
    }
    Ok(Action::await_change())
}

fn api<K>(operator: &Operator, namespace: Option<&str>) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    match namespace {
        Some(namespace) => Api::namespaced(operator.client.clone(), namespace),
        None => Api::all(operator.client.clone()),
    }
}
