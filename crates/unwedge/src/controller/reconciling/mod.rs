//! What the framework does around a [`Reconciler`]'s pass: the finalizer before, and pruning, status and events after.

mod brood;
mod conditions;
mod deletion;
mod status;

use std::{sync::Arc, time::Duration};

pub(super) use brood::Brood;
pub(crate) use conditions::declare_conditions;
use conditions::{Verdict, check_dependents};
use deletion::Deletion;
use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;
use status::StatusUpdate;

use super::{
    Context, Events, Outcome, Reconciler,
    context::Subject,
    traits::{DynHandler, has_finalize, is_written},
};
use crate::{
    cache::Feed,
    client::{classified, has_doubt},
    error::{Error, Result, Retry, reason},
    status::State,
};

const USUAL_DELETION_DEADLINE: Duration = Duration::from_secs(300);

/// What a reconciler's set-up has asked the framework to look after.
#[derive(Default)]
pub(super) struct Duties {
    pub broods: Vec<Brood>,
    pub initial_status: Value,
    pub dependents: Option<Vec<&'static str>>,
    pub events: Option<Events>,
    pub deletion_deadline: Option<Duration>,
    /// Whether objects get our finalizer.
    pub finalizes: bool,
}

pub(super) struct Reconciling<R> {
    pub reconciler: R,
    pub objects: Arc<Feed>,
    pub duties: Duties,
}

impl<R: Reconciler> DynHandler for Reconciling<R> {
    fn handle<'a>(&'a self, cx: &'a Context) -> BoxFuture<'a, Result<Outcome>> {
        async move {
            match cx.load_subject(&self.objects)? {
                None => Ok(Outcome::Done),
                Some(subject) if subject.entry.is_deleting => Box::pin(self.finalize(cx, subject)).await,
                Some(subject) => {
                    let object = subject.entry.decode()?;
                    if self.duties.finalizes {
                        Box::pin(add_finalizer(cx, subject)).await?;
                    }
                    self.reconciler.reconcile(&object, cx).await
                }
            }
        }
        .boxed()
    }

    fn observes(&self) -> bool {
        is_written(R::observe)
    }

    fn observe<'a>(&'a self, cx: &'a Context) -> BoxFuture<'a, Result<()>> {
        async move {
            let object = cx.get(&self.objects, cx.key())?.map(|entry| entry.decode()).transpose()?;
            self.reconciler.observe(object.as_ref(), cx).await
        }
        .boxed()
    }

    fn concludes(&self, cx: &Context) -> bool {
        let (Duties { broods, dependents, events, .. }, intent) = (&self.duties, cx.intent.lock());
        let has_work = !broods.is_empty() || dependents.is_some() || events.is_some() || intent.status.is_some();
        has_work && !intent.is_released && cx.subject.get().is_some()
    }

    fn conclude<'a>(&'a self, cx: &'a Context, ended: Result<Outcome>) -> BoxFuture<'a, Result<Outcome>> {
        self.duties.conclude(cx, ended).boxed()
    }
}

async fn add_finalizer(cx: &Context, subject: &Subject) -> Result<()> {
    let mut deletion = Deletion::of(subject)?;
    if deletion.has(&cx.core.finalizer) { Ok(()) } else { deletion.add(cx, subject, &cx.core.finalizer).await }
}

impl<R: Reconciler> Reconciling<R> {
    async fn finalize(&self, cx: &Context, subject: &Subject) -> Result<Outcome> {
        let (mut deletion, finalizer) = (Deletion::of(subject)?, &cx.core.finalizer);
        let limit = self.duties.deletion_deadline.unwrap_or(USUAL_DELETION_DEADLINE);
        // Also one that an earlier version of the operator put there.
        if deletion.has(finalizer) {
            // Woken by time as well, so that it turns overdue even if nothing changes.
            let cleaned = self.clean_up(cx, subject, deletion.has("orphan")).await;
            cleaned.map_err(|error| match (deletion.time_left(limit), error.0.retry) {
                (Duration::ZERO, _) => deletion.overdue(classified(error)),
                (left, Retry::OnChange) => error.retry(Retry::OnChangeOr(left)),
                (left, Retry::OnChangeOr(pause)) => error.retry(Retry::OnChangeOr(left.min(pause))),
                _ => error,
            })?;
            deletion.remove(cx, subject, finalizer).await?;
        }
        cx.intent.lock().is_released = true;
        if self.duties.finalizes { deletion.wait_for_others(limit) } else { Ok(Outcome::Done) }
    }

    async fn clean_up(&self, cx: &Context, subject: &Subject, is_orphaning: bool) -> Result<()> {
        let remote = self.duties.broods.iter().filter(|brood| brood.is_anywhere);
        // First, since the garbage collector is about to take the sign of that wish away.
        for brood in remote.clone().filter(|_| is_orphaning) {
            brood.orphan(cx).await?;
        }
        if has_finalize::<R>()
            && let Outcome::Again(pause) =
                self.reconciler.finalize(&subject.entry.decode()?, cx).await?.into_result()?
        {
            let unfinished = Error::internal("the clean-up asked to run again").reason(reason::FINALIZING);
            return Err(unfinished.waiting().retry(Retry::OnChangeOr(pause)));
        }
        for brood in remote {
            brood.clean_up(cx).await?;
        }
        Ok(())
    }
}

impl Duties {
    async fn conclude(&self, cx: &Context, mut ended: Result<Outcome>) -> Result<Outcome> {
        let subject = cx.subject()?;
        if ended.is_ok() {
            ended = self.finish(cx).await.map_err(classified).and(ended);
        }
        let is_passing = |error: &Error| {
            cx.core.is_routine_race(cx.key(), error) || reason::OF_THE_SERVER.contains(&error.reason_word())
        };
        let verdict = match &ended {
            Ok(_) => Verdict::Finished,
            Err(error)
                if is_passing(error) || matches!(error.reason_word(), reason::NOT_SYNCED | reason::NOT_OWNER) =>
            {
                Verdict::Inconclusive
            }
            Err(error) => Verdict::Stuck(error),
        };
        // A wait is a settled state. Where a condition shows it, an event would be one more write at each restart.
        if let (Some(events), Verdict::Stuck(error)) = (&self.events, verdict)
            && (error.0.state != State::Waiting || self.dependents.is_none())
        {
            events.report(cx, error);
        }

        let (set, marks) = {
            let mut intent = cx.intent.lock();
            (intent.status.take().transpose().map_err(Error::internal)?, std::mem::take(&mut intent.marks))
        };
        let dependents = self.dependents.as_deref();
        if set.is_none() && (dependents.is_none() || matches!(verdict, Verdict::Inconclusive)) {
            return ended;
        }
        let written =
            StatusUpdate { set, initial: &self.initial_status, dependents, marks, verdict }.write(cx, subject).await;
        match (ended, written.map_err(|error| error.within("cannot write the status"))) {
            (ended, Ok(())) => ended,
            (Ok(_), Err(unwritten)) => Err(unwritten),
            // The pass's own failure matters more, but now there must be a retry, whatever that error says.
            (Err(error), Err(unwritten)) if error.0.state == State::Failing => {
                Err(error.retry(Retry::Paced).within(format!("{unwritten}; and before that")))
            }
            // A wait, or a permanent error, must not hide trouble that a person can mend.
            (Err(error), Err(unwritten)) => Err(unwritten.within(format!("{error}; and then"))),
        }
    }

    async fn finish(&self, cx: &Context) -> Result<()> {
        check_dependents(self.dependents.as_deref().unwrap_or_default(), &cx.intent.lock().marks)?;
        if cx.intent.lock().loose_ends > 0 || has_doubt() {
            return Ok(());
        }
        for brood in &self.broods {
            brood.prune(cx).await.map_err(|error| error.within("cannot prune"))?;
        }
        Ok(())
    }
}
