use std::marker::PhantomData;

use crate::{bounds::WithStatus, controller::Context, error::Origin};

/// Sets the status of a reconciler's own object. From [`Setup::status`](crate::Setup::status).
///
/// ```
/// # use unwedge::{Context, StatusWriter};
/// # #[derive(kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
/// # #[kube(group = "example.com", version = "v1", kind = "Pool", status = "PoolStatus")]
/// # struct PoolSpec {}
/// # #[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
/// # struct PoolStatus { ready: i32 }
/// # fn example(status: &StatusWriter<Pool>, cx: &Context) {
/// status.set(cx, PoolStatus { ready: 3 });
/// # }
/// ```
pub struct StatusWriter<T>(pub(in crate::controller) PhantomData<fn() -> T>);

impl<T: WithStatus> StatusWriter<T> {
    /// The last status that a pass sets is written when the pass ends, however it ends, and only if it differs.
    ///
    /// A field that was set before and is now `None` is removed. A pass that sets no status leaves it as it is.
    pub fn set(&self, cx: &Context, status: T::Status) {
        cx.intent.lock().status = Some(serde_json::to_value(status));
    }
}

/// Conditions beside `Ready`, which the framework keeps. From [`Setup::conditions`](crate::Setup::conditions).
///
/// ```
/// # use unwedge::{Context, Setup};
/// # fn example(c: &mut Setup, cx: &Context, is_replicated: bool) {
/// let conditions = c.conditions(&["Provisioned", "Replicated"]);
/// // In a pass:
/// conditions.mark_true(cx, "Provisioned");
/// match is_replicated {
///     true => conditions.mark_true(cx, "Replicated"),
///     false => conditions.mark_false(cx, "Replicated", "Copying", "2 of 3 copies are made"),
/// }
/// # }
/// ```
pub struct Conditions(pub(in crate::controller) ());

/// A condition as one pass saw it.
pub(in crate::controller) struct Mark {
    pub name: &'static str,
    /// The reason and the message, if it is false.
    pub failure: Option<(&'static str, String)>,
    pub origin: Origin,
}

impl Conditions {
    /// Says that a condition holds. One that is not a dependent is for information, and does not affect `Ready`.
    #[track_caller]
    pub fn mark_true(&self, cx: &Context, condition: &'static str) {
        cx.intent.lock().marks.push(Mark { name: condition, failure: None, origin: Origin::caller() });
    }

    /// Says that it does not, and why. If it is a dependent, a pass that ends as done waits for this reason instead.
    #[track_caller]
    pub fn mark_false(&self, cx: &Context, condition: &'static str, reason: &'static str, message: impl Into<String>) {
        let failure = Some((reason, message.into()));
        cx.intent.lock().marks.push(Mark { name: condition, failure, origin: Origin::caller() });
    }
}
