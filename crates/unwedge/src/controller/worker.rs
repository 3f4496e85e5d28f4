//! Runs passes, and is the one place where an outcome becomes a log line, a metric and the next pass.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tracing::Instrument;

use super::{
    Context, Outcome,
    core::{Core, Trace},
    schedule::{Ending, Overheated},
    share::Role,
    traits::DynHandler,
};
use crate::{
    client::{Authority, classified, with_effects},
    error::{Error, Result, Retry, reason},
    health::{Flag, Pacing, within_deadline},
    status::{State, SubjectKind},
    traces,
};

/// An author's short deadline is for their own code, not for our writes after it.
const SHORTEST_CONCLUSION: Duration = Duration::from_secs(60);
const PAUSE_AFTER_ABORT: Duration = Duration::from_secs(5);

pub(super) async fn work(core: Arc<Core>, handler: Arc<dyn DynHandler>, deadline: Duration) -> Result<()> {
    loop {
        let (key, role) = core.next_key().await;
        Pass { cx: Context::new(core.clone(), key), id: fastrand::u64(..), has_ended: false }
            .run(&*handler, role, deadline)
            .await;
        tokio::task::consume_budget().await;
    }
}

struct Pass {
    cx: Context,
    id: u64,
    has_ended: bool,
}

impl Drop for Pass {
    /// Whatever happens to the worker, its key does not stay marked as running.
    fn drop(&mut self) {
        if !self.has_ended {
            self.end(Ending::Repeat(PAUSE_AFTER_ABORT), false);
        }
    }
}

impl Pass {
    async fn run(mut self, handler: &dyn DynHandler, role: Role, deadline: Duration) {
        let (core, key, started) = (&self.cx.core, self.cx.key(), Instant::now());
        let span = tracing::info_span!(
            "pass",
            controller = &*core.name,
            namespace = key.namespace(),
            name = key.name(),
            pass = format_args!("{:016x}", self.id),
        );
        let work = async {
            if handler.observes() {
                Authority::ReadOnly.over(handler.observe(&self.cx)).await?;
            }
            if matches!(role, Role::Observer) { Ok(Outcome::Done) } else { handler.handle(&self.cx).await }
        };
        let pass = async {
            let ended = within_deadline(deadline, work).await;
            let ended = ended.and_then(Outcome::into_result).map_err(classified);
            if !handler.concludes(&self.cx) {
                return ended;
            }
            let deadline = deadline.max(SHORTEST_CONCLUSION);
            core.state.lock().running.get_mut(key).into_iter().for_each(|it| it.deadline = Instant::now() + deadline);
            within_deadline(deadline, handler.conclude(&self.cx, ended)).await
        };
        let traced = traces::Span::pass(&core.name, key, self.id);
        let pass = traced.over(with_effects(pass).instrument(span.clone()));
        let ended = match &role {
            Role::Owner(permit) => tokio::select! {
                biased;
                ended = permit.authority().over(pass) => Some(ended),
                () = permit.revoked() => None,
            }
            .filter(|(result, _)| result.is_ok() || permit.is_valid(Instant::now())),
            Role::Observer => Some(Authority::ReadOnly.over(pass).await),
            Role::EveryReplica => Some(Authority::Conditional.over(pass).await),
        };
        let Some((result, had_effect)) = ended else {
            // Whoever owns it next, this replica too, starts afresh.
            core.enqueue_backlog(std::slice::from_ref(key));
            return self.skip();
        };
        if result.as_ref().is_err_and(|error| error.reason_word() == reason::NOT_WATCHED) && core.has_let_go(key) {
            return self.skip();
        }
        traced.end_pass(result.as_ref().err());
        let elapsed = started.elapsed();
        core.metrics.pass_seconds.observe(elapsed.as_secs_f64());
        core.metrics.work_seconds.observe(elapsed.as_secs_f64());

        let ending = match result {
            Ok(Outcome::Again(pause)) => self.succeeded(Some(pause)),
            Ok(_) => self.succeeded(None),
            Err(error) => self.stuck(&error),
        };
        if matches!(ending, Ending::Done { .. }) {
            tracing::debug!(parent: &span, ?elapsed, "done");
        }
        if !matches!(ending, Ending::Done { again: None } | Ending::Stuck { retry: Retry::OnChange, .. }) {
            core.metrics.retries.inc();
        }
        if let Some(Overheated(trigger)) = self.end(ending, had_effect) {
            self.report_hot_loop(trigger);
        }
    }

    fn end(&mut self, ending: Ending, had_effect: bool) -> Option<Overheated> {
        self.has_ended = true;
        let trace: Trace = std::mem::take(self.cx.trace.get_mut());
        self.cx.core.finish(self.cx.key(), ending, trace, had_effect)
    }

    /// The key is not ours, so it is neither done nor stuck.
    fn skip(mut self) {
        let key = self.cx.key();
        self.cx.core.flags.lock().forget(key);
        self.cx.trace.lock().is_void = true;
        self.cx.core.state.lock().subscriptions.remove(key, &std::mem::take(&mut self.cx.trace.lock().topics));
        self.end(Ending::Done { again: None }, false);
    }

    fn succeeded(&self, again: Option<Duration>) -> Ending {
        let (core, key) = (&self.cx.core, self.cx.key());
        if again.is_some() { &core.metrics.requeue_after } else { &core.metrics.success }.inc();
        let mut flags = core.flags.lock();
        flags.conflicts.remove(key);
        flags.stuck.remove(key).iter_mut().for_each(Flag::clear);
        Ending::Done { again }
    }

    fn stuck(&self, error: &Error) -> Ending {
        let (core, key, pass) = (&self.cx.core, self.cx.key(), format!("{:016x}", self.id));
        let is_routine = core.is_routine_race(key, error);
        let subject = core.state.lock().subject.unwrap_or(SubjectKind::Object);
        let (metrics, mut flags) = (&core.metrics, core.flags.lock());
        let conflicts = flags.conflicts.remove(key).unwrap_or_default().saturating_add(1);
        if error.0.retry == Retry::Conflict {
            flags.conflicts.insert(key.clone(), conflicts);
        }
        if is_routine {
            metrics.requeue.inc();
            tracing::debug!(
                controller = &*core.name,
                namespace = key.namespace(),
                name = key.name(),
                pass,
                error = error.to_string(),
                "lost a race"
            );
            // The winner's change usually wakes the key before this.
            return Ending::Repeat(Pacing::default().backoff(conflicts) / 4);
        }

        let flag = core.flag(subject, key.clone());
        let cause = flag.cause_of(error);
        let counted = [
            (&metrics.waiting, cause.state == State::Waiting),
            (&metrics.error, cause.state != State::Waiting),
            (&metrics.errors, cause.state != State::Waiting),
            (&metrics.terminal_errors, cause.state == State::Failed),
            (&metrics.panics, cause.reason == reason::PANICKED),
            (&metrics.timeouts, cause.reason == reason::TIMED_OUT),
        ];
        for (counter, _) in counted.iter().filter(|(_, applies)| *applies) {
            counter.inc();
        }
        let flag = flags.stuck.entry(key.clone()).or_insert(flag);
        flag.raise_in_pass(error, Some(&pass));
        Ending::Stuck { cause: flag.cause().cloned().unwrap_or_else(|| cause.into()), retry: error.0.retry }
    }

    fn report_hot_loop(&self, trigger: Option<String>) {
        let (core, key) = (&self.cx.core, self.cx.key());
        let woken = trigger.map(|object| format!(", last by a change of {object}")).unwrap_or_default();
        let error = Error::internal(format!(
            "it never settles: it is woken again after each pass{woken}; slowed to one a second"
        ))
        .reason(reason::HOT_LOOP)
        .fix("look in that object's managedFields for a rival writer, or for a value that differs on each pass");
        let mut flags = core.flags.lock();
        let flag = flags.hot.entry(key.clone()).or_insert_with(|| core.flag(SubjectKind::Object, key.clone()));
        flag.raise_in_pass(&error, Some(&format!("{:016x}", self.id)));
    }
}
