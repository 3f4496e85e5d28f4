//! The two kinds of controller that an author can write.

use std::{any::TypeId, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use serde::de::DeserializeOwned;

use super::{Context, Outcome, Setup};
use crate::{
    cache::{Feed, Watch},
    error::Result,
};

/// A controller for the objects of one type. The [crate's front page](crate) has an example.
///
/// It gets a pass for each object at the start, and whenever the object or something that its last pass read changes.
/// An object that is gone or being deleted gets none. Two passes for one object never overlap.
pub trait Reconciler: Send + Sync + 'static {
    /// The type that it looks after.
    type Object: kube::Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static;

    /// Brings the world into line with `object`. Write it as an `async fn`.
    fn reconcile(&self, object: &Self::Object, cx: &Context) -> impl Future<Output = Result<Outcome>> + Send;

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
        let objects = setup.reconciles(TypeId::of::<R::Object>(), self.watch().spec);
        Erased(Arc::new(Reconciling { reconciler: self, objects }))
    }
}

struct Reconciling<R> {
    reconciler: R,
    objects: Arc<Feed>,
}

impl<R: Reconciler> Handler for Reconciling<R> {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        match cx.load_subject(&self.objects)?.filter(|entry| !entry.is_deleting) {
            Some(entry) => self.reconciler.reconcile(&entry.decode()?, cx).await,
            None => Ok(Outcome::Done),
        }
    }
}
