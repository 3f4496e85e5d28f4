//! The two kinds of admission handler, and one call of either.

use futures::{FutureExt, future::BoxFuture};
use serde::{Serialize, de::DeserializeOwned};
use tracing::Instrument;

use super::{
    Hook, Request, Verdict, WhenStale,
    gate::{Gate, STALE, wait_out},
    patch,
    request::{Review, Unfit},
    server::{Answer, Call, Endpoint},
};
use crate::{
    controller::Context,
    error::{Error, Result},
    key::Key,
};

/// Allows or denies requests. The [module](super) has an example.
///
/// An error is not a denial: it fails the call, and the [`Hook`] says what follows from that. A read that must wait for
/// its cache has the handler called again, so it must be safe to repeat. It shares a thread with the passes, and must
/// not block.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a validator",
    note = "implement `unwedge::webhook::Validator` for it, or give a Mutator to `op.mutator`"
)]
pub trait Validator: Send + Sync + 'static {
    /// What the objects are read as.
    type Object: DeserializeOwned;

    /// Write it as an `async fn`. A [`Reader`](crate::Reader) looks for plain names in the request's namespace.
    fn validate(
        &self,
        request: &Request<'_, Self::Object>,
        cx: &Context,
    ) -> impl Future<Output = Result<Verdict>> + Send;

    /// Whether state of the handler's own is built. Calls wait while it is not, and `/readyz` until it first is.
    fn is_ready(&self) -> bool {
        true
    }
}

/// Changes objects before they are stored. All that is said of a [`Validator`] holds here too.
///
/// Only what it changes is changed, so `Object` may lack any field that it does not need. It may see an object again,
/// after itself or another webhook, and must then leave it as it is.
///
/// ```
/// use kube::{ResourceExt, core::DynamicObject};
/// use unwedge::{
///     Context, Operator, Result,
///     webhook::{Hook, Mutator, Request, Target, Verdict},
/// };
///
/// struct Tier;
///
/// impl Mutator for Tier {
///     type Object = DynamicObject;
///
///     async fn mutate(&self, object: &mut DynamicObject, _: &Request<'_, DynamicObject>, _: &Context) -> Result<Verdict> {
///         object.labels_mut().entry("tier".into()).or_insert("standard".into());
///         Ok(Verdict::allow())
///     }
/// }
///
/// Operator::new("tiers").mutator(Hook::new("tier", [Target::run_time("apps", "*")]).fail_open(), |_| Tier);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a mutator",
    note = "implement `unwedge::webhook::Mutator` for it, or give a Validator to `op.validator`"
)]
pub trait Mutator: Send + Sync + 'static {
    /// What the objects are read and changed as.
    type Object: DeserializeOwned + Serialize + Send;

    /// Write it as an `async fn`.
    fn mutate(
        &self,
        object: &mut Self::Object,
        request: &Request<'_, Self::Object>,
        cx: &Context,
    ) -> impl Future<Output = Result<Verdict>> + Send;

    /// See [`Validator::is_ready`].
    fn is_ready(&self) -> bool {
        true
    }
}

/// A verdict, and the patch that goes with it.
type Decision = (Verdict, Option<Vec<u8>>);

pub(crate) struct Decider(Box<dyn Decide>);

trait Decide: Send + Sync {
    fn decide<'a>(&'a self, request: Request<'a, ()>, cx: &'a Context) -> BoxFuture<'a, Result<Decision>>;
    fn is_ready(&self) -> bool;
}

struct Validating<V>(V);
struct Mutating<M>(M);

impl<V: Validator> Decide for Validating<V> {
    fn decide<'a>(&'a self, request: Request<'a, ()>, cx: &'a Context) -> BoxFuture<'a, Result<Decision>> {
        async move { Ok((self.0.validate(&Request::new(request.review, request.cache_age()), cx).await?, None)) }
            .boxed()
    }

    fn is_ready(&self) -> bool {
        self.0.is_ready()
    }
}

impl<M: Mutator> Decide for Mutating<M> {
    fn decide<'a>(&'a self, request: Request<'a, ()>, cx: &'a Context) -> BoxFuture<'a, Result<Decision>> {
        Box::pin(async move {
            let (sent, request) = (request.review.object, Request::new(request.review, request.cache_age()));
            if sent.is_empty() {
                return Ok((Verdict::allow(), None));
            }
            let mut object: M::Object = request.object()?;
            let [mut before, mut after] = [(); 2].map(|()| Vec::with_capacity(sent.len()));
            serde_json::to_writer(&mut before, &object)?;
            let verdict = self.0.mutate(&mut object, &request, cx).await?;
            serde_json::to_writer(&mut after, &object)?;
            Ok((verdict, patch::between(sent, &before, &after)))
        })
    }

    fn is_ready(&self) -> bool {
        self.0.is_ready()
    }
}

impl Decider {
    pub fn validating(validator: impl Validator) -> Self {
        Self(Box::new(Validating(validator)))
    }

    pub fn mutating(mutator: impl Mutator) -> Self {
        Self(Box::new(Mutating(mutator)))
    }
}

pub(crate) struct Admission {
    pub hook: Hook,
    pub handler: Decider,
    pub gate: Gate,
}

impl Admission {
    async fn admit(&self, call: &Call<'_>) -> Result<Answer> {
        let review = match Review::read(&call.body) {
            Ok(review) => review,
            Err(why) => return Ok(Answer::malformed(&why)),
        };
        let span =
            tracing::info_span!("call", webhook = self.hook.name, namespace = &*review.namespace, name = &*review.name);
        let (verdict, patch) = self.decide(&review, call).instrument(span).await?;
        Ok(Answer { is_denial: !verdict.is_allowed(), ..Answer::json(verdict.answer(&review, patch.as_deref())?) })
    }

    async fn decide(&self, review: &Review<'_>, call: &Call<'_>) -> Result<Decision> {
        let key = Key::namespaced(&review.namespace, &review.name);
        loop {
            let decided = match self.gate.enter(&key, self.handler.0.is_ready()) {
                Ok((cx, cache_age)) => self.handler.0.decide(Request::new(review, cache_age), &cx).await,
                Err(error) => Err(error),
            };
            match decided {
                Ok(decision) => return Ok(decision),
                Err(error) => match self.verdict_for(&error) {
                    Some(verdict) => return Ok((verdict, None)),
                    None => wait_out(error, call.deadline).await?,
                },
            }
        }
    }

    /// Some errors have an answer.
    fn verdict_for(&self, error: &Error) -> Option<Verdict> {
        let mut verdict = Verdict::allow();
        let unfit = error.sources().find_map(|source| source.downcast_ref::<Unfit>());
        match (unfit, self.gate.tolerance.filter(|_| error.reason_word() == STALE)) {
            (Some(Unfit { path, detail }), _) if !self.hook.fails_open => verdict.invalid(path, detail),
            (_, Some((_, WhenStale::Allow))) => verdict.warn(format!("{} was skipped: {error}", self.hook.name)),
            (_, Some((_, WhenStale::Deny))) => {
                return Some(Verdict::deny(503, "ServiceUnavailable", error.to_string()));
            }
            _ => return None,
        }
        Some(verdict)
    }
}

impl Endpoint for Admission {
    fn answer<'a>(&'a self, call: &'a Call<'a>) -> BoxFuture<'a, Result<Answer>> {
        self.admit(call).boxed()
    }

    fn gate(&self) -> Option<&Gate> {
        Some(&self.gate)
    }

    fn is_ready(&self) -> bool {
        self.handler.0.is_ready()
    }
}
