//! The two kinds of controller that an author can write.

use std::{any::TypeId, sync::Arc, task::Poll};

use futures::{FutureExt, future::BoxFuture};
use serde::de::DeserializeOwned;

use super::{Context, Outcome, Setup, reconciling::Reconciling};
use crate::{bounds::ObjectType, cache::Watch, error::Result};

/// A controller for the objects of one type. The [crate's front page](crate) has an example.
///
/// It gets a pass for each object at the start, and whenever the object or something that its last pass read changes.
/// An object that is being deleted gets [`finalize`](Self::finalize) instead. Two passes for one object never overlap.
pub trait Reconciler: Send + Sync + 'static {
    /// The type that it looks after.
    type Object: ObjectType + DeserializeOwned + Send + Sync;

    /// Brings the world into line with `object`. Write it as an `async fn`.
    fn reconcile(&self, object: &Self::Object, cx: &Context) -> impl Future<Output = Result<Outcome>> + Send;

    /// Cleans up what Kubernetes will not, such as things outside the cluster. Write it as an `async fn`.
    ///
    /// Having this method is what asks for a finalizer. That is added before an object's first pass, and removed once
    /// this ends as [`Outcome::Done`]. It must be safe to repeat, and to run for an object that no pass has finished.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Namespace;
    /// # use unwedge::{Context, Outcome, Reconciler, Result};
    /// # async fn create_bucket(_: &str) -> Result<()> { Ok(()) }
    /// # async fn delete_bucket_if_any(_: &str) -> Result<()> { Ok(()) }
    /// # struct Buckets;
    /// impl Reconciler for Buckets {
    ///     type Object = Namespace;
    ///
    ///     async fn reconcile(&self, _: &Namespace, cx: &Context) -> Result<Outcome> {
    ///         create_bucket(cx.key().name()).await.map(|()| Outcome::Done)
    ///     }
    ///
    ///     async fn finalize(&self, _: &Namespace, cx: &Context) -> Result<Outcome> {
    ///         delete_bucket_if_any(cx.key().name()).await.map(|()| Outcome::Done)
    ///     }
    /// }
    /// ```
    fn finalize(&self, object: &Self::Object, cx: &Context) -> impl Future<Output = Result<Outcome>> + Send {
        let _ = (object, cx);
        // Its size is zero, which `is_written` relies on.
        std::future::poll_fn(|_| Poll::Ready(Ok(Outcome::Done)))
    }

    /// Runs on every replica, for each change, and on the owner before the pass: for what a replica keeps in its own
    /// memory. `object` is none once it is gone. Write it as an `async fn`.
    ///
    /// It may read but not write. It counts as work, so its failure is a problem of the key, and is retried.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Service;
    /// # use unwedge::{Context, Key, Outcome, Reconciler, Result};
    /// # struct Routes(tokio::sync::Mutex<std::collections::HashMap<Key, Option<Service>>>);
    /// impl Reconciler for Routes {
    ///     # type Object = Service;
    ///     # async fn reconcile(&self, _: &Service, _: &Context) -> Result<Outcome> { Ok(Outcome::Done) }
    ///     async fn observe(&self, service: Option<&Service>, cx: &Context) -> Result<()> {
    ///         self.0.lock().await.insert(cx.key().clone(), service.cloned());
    ///         Ok(())
    ///     }
    /// }
    /// ```
    fn observe(&self, object: Option<&Self::Object>, cx: &Context) -> impl Future<Output = Result<()>> + Send {
        let _ = (object, cx);
        std::future::poll_fn(|_| Poll::Ready(Ok(())))
    }

    /// Which objects it looks after. The default is all.
    fn watch(&self) -> Watch<Self::Object> {
        Watch::all()
    }
}

/// The layer below [`Reconciler`]: a controller for any keys, which need not be objects, or may be deleted ones.
///
/// Its keys come from [`Setup::follows`], [`Setup::wakes`] and [`Trigger`](crate::Trigger)s.
///
/// ```
/// use k8s_openapi::api::core::v1::Node;
/// use unwedge::{Context, Handler, Operator, Outcome, Reader, Result, Watch};
///
/// struct Inventory {
///     nodes: Reader<Node>,
/// }
///
/// impl Handler for Inventory {
///     async fn handle(&self, cx: &Context) -> Result<Outcome> {
///         match self.nodes.get(cx, cx.key())? {
///             Some(_) => tracing::info!("in service"),
///             None => tracing::info!("gone"),
///         }
///         Ok(Outcome::Done)
///     }
/// }
///
/// Operator::new("inventory").controller("node", |c| {
///     let nodes = c.reads(Watch::all());
///     c.follows(&nodes);
///     Inventory { nodes }
/// });
/// ```
pub trait Handler: Send + Sync + 'static {
    /// One pass for `cx.key()`. Write it as an `async fn`.
    fn handle(&self, cx: &Context) -> impl Future<Output = Result<Outcome>> + Send;
}

/// A [`Reconciler`] or a [`Handler`]. It is implemented for those, and cannot be for anything else.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a controller",
    label = "the set-up function must return a Reconciler or a Handler",
    note = "implement `unwedge::Reconciler` for it, or `unwedge::Handler` if its keys are not the objects of one type"
)]
pub trait Controller<Kind> {
    #[doc(hidden)]
    fn erase(self, setup: &mut Setup) -> Erased;
}

/// Not exported, which seals [`Controller`].
pub struct Erased(pub(super) Arc<dyn DynHandler>);
pub enum ByKey {}
pub enum ByObject {}

pub(super) trait DynHandler: Send + Sync {
    fn handle<'a>(&'a self, cx: &'a Context) -> BoxFuture<'a, Result<Outcome>>;

    fn observes(&self) -> bool {
        false
    }

    fn observe<'a>(&'a self, _: &'a Context) -> BoxFuture<'a, Result<()>> {
        std::future::ready(Ok(())).boxed()
    }

    /// Whether there is anything for `conclude` to do.
    fn concludes(&self, _: &Context) -> bool {
        false
    }

    /// Runs after `handle`, also if that panicked or was cancelled.
    fn conclude<'a>(&'a self, _: &'a Context, ended: Result<Outcome>) -> BoxFuture<'a, Result<Outcome>> {
        std::future::ready(ended).boxed()
    }
}

impl<H: Handler> DynHandler for H {
    fn handle<'a>(&'a self, cx: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        Handler::handle(self, cx).boxed()
    }
}

impl<H: Handler> Controller<ByKey> for H {
    fn erase(self, _: &mut Setup) -> Erased {
        Erased(Arc::new(self))
    }
}

impl<R: Reconciler> Controller<ByObject> for R {
    fn erase(self, setup: &mut Setup) -> Erased {
        let (objects, duties) = setup.reconciles(TypeId::of::<R::Object>(), self.watch().spec, has_finalize::<R>());
        Erased(Arc::new(Reconciling { reconciler: self, objects, duties }))
    }
}

pub(super) fn has_finalize<R: Reconciler>() -> bool {
    is_written(R::finalize)
}

/// Whether the author has written a method: the future of any `async fn` has at least a byte of state. A separate
/// switch could be forgotten, and the method would then silently never run.
pub(super) fn is_written<'a, R, O, F>(_: fn(&'a R, O, &'a Context) -> F) -> bool {
    size_of::<F>() > 0
}
