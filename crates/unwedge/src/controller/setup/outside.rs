//! Set-up for what runs beside the passes: tasks, checks, and the world outside the cluster.

use std::{collections::HashMap, hash::Hash, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, TryStreamExt, future::BoxFuture};

use super::{LONGEST_WAIT, Setup};
use crate::{
    client::classified,
    controller::{PolledAll, PolledEach, Trigger, blueprint::Chore, core::Core},
    error::{Error, Result},
    health::{Streak, within_deadline},
    key::Key,
    status::SubjectKind,
};

impl Setup {
    /// Keeps a background task running for as long as the controller does. If it fails, panics or ends, that is
    /// reported, and `start` is called again. It runs [on every replica](Self::on_every_replica), and may write only
    /// as such code may.
    ///
    /// ```
    /// # fn example(c: &mut unwedge::Setup) {
    /// let trigger = c.trigger("report");
    /// c.task("hourly", move || {
    ///     let trigger = trigger.clone();
    ///     async move {
    ///         loop {
    ///             trigger.enqueue("summary");
    ///             tokio::time::sleep(std::time::Duration::from_secs(3600)).await;
    ///         }
    ///     }
    /// });
    /// # }
    /// ```
    pub fn task<F>(&mut self, name: &str, start: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.plan.chores.push(Chore { name: name.into(), every: None, start: boxed(start) });
    }

    /// Runs a check of your own at this interval, with the deadline of a pass. While it fails, that is a problem like
    /// a broken watch: it is in the log and the metrics, and `/statusz` answers 503. The probes are not affected.
    ///
    /// ```
    /// # fn example(c: &mut unwedge::Setup) {
    /// c.check("database", std::time::Duration::from_secs(30), || async {
    ///     tokio::net::TcpStream::connect("localhost:5432").await?;
    ///     Ok(())
    /// });
    /// # }
    /// ```
    pub fn check<F>(&mut self, name: &str, every: Duration, check: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let every = Some(self.interval(every));
        self.plan.chores.push(Chore { name: name.into(), every, start: boxed(check) });
    }

    /// Polls once for all keys, and wakes those whose value has changed, appeared or vanished. See [`PolledAll`].
    ///
    /// While it fails, it is a failing [check](Self::check) of this name.
    pub fn poll_all<V, F>(
        &mut self,
        name: &str,
        every: Duration,
        fetch: impl Fn() -> F + Send + Sync + 'static,
    ) -> PolledAll<V>
    where
        V: Clone + PartialEq + Send + 'static,
        F: Future<Output = Result<HashMap<Key, V>>> + Send + 'static,
    {
        let (polled, core, fetch) = (PolledAll::new(name), Arc::downgrade(&self.plan.core), Arc::new(fetch));
        let handle = polled.clone();
        self.check(name, every, move || {
            let fetch = fetch.clone();
            polled.clone().poll(core.clone(), async move { fetch().await })
        });
        handle
    }

    /// Polls each thing that a pass has asked for, and wakes that pass when it changes. See [`PolledEach`].
    ///
    /// A fetch that fails shows as the problem of the key that needs it.
    pub fn poll_each<A, V, F>(
        &mut self,
        name: &str,
        every: Duration,
        fetch: impl Fn(A) -> F + Send + Sync + 'static,
    ) -> PolledEach<A, V>
    where
        A: Clone + Eq + Hash + Send + Sync + 'static,
        V: Clone + PartialEq + Send + 'static,
        F: Future<Output = Result<V>> + Send + 'static,
    {
        let polled = PolledEach::new(Box::new(move |what| fetch(what).boxed()));
        let (handle, core, every) = (polled.clone(), self.plan.core.clone(), self.interval(every));
        self.task(name, move || polled.clone().keep_polling(core.clone(), every));
        handle
    }

    /// Enqueues the keys that a stream yields. It is a [task](Self::task) of this name, so it is opened again when it
    /// fails, ends, or does not open within the deadline of a pass. Each time it opens, all keys get a pass, for what was missed meanwhile.
    ///
    /// ```
    /// # use unwedge::{Key, Result};
    /// # async fn subscribe() -> Result<impl futures::Stream<Item = Result<Key>>> { Ok(futures::stream::pending()) }
    /// # fn example(c: &mut unwedge::Setup) {
    /// c.stream("notifications", subscribe);
    /// # }
    /// ```
    pub fn stream<S, F>(&mut self, name: &str, open: impl Fn() -> F + Send + Sync + 'static)
    where
        S: Stream<Item = Result<Key>> + Send + 'static,
        F: Future<Output = Result<S>> + Send + 'static,
    {
        let (core, open, flag_name) = (self.plan.core.clone(), Arc::new(open), Key::from(name));
        self.task(name, move || keep_streaming(core.clone(), flag_name.clone(), open.clone()));
    }

    /// Gives [all keys](Trigger::enqueue_all) a pass at this interval, for what changes where nothing watches. The
    /// default is never.
    ///
    /// ```
    /// # fn example(c: &mut unwedge::Setup) {
    /// c.resync(std::time::Duration::from_secs(3600));
    /// # }
    /// ```
    pub fn resync(&mut self, every: Duration) {
        let (trigger, every) = (Trigger(Arc::downgrade(&self.plan.core)), self.interval(every));
        self.task("resync", move || {
            let trigger = trigger.clone();
            async move {
                loop {
                    tokio::time::sleep(every).await;
                    trigger.enqueue_all();
                }
            }
        });
    }

    fn interval(&mut self, every: Duration) -> Duration {
        if every.is_zero() {
            self.mistakes.push(Error::internal("an interval must be above zero"));
        }
        every.min(LONGEST_WAIT)
    }
}

/// It has a flag of its own: the supervisor takes a task that lasts for a healthy one, and this may last by not opening.
async fn keep_streaming<S, F>(core: Arc<Core>, name: Key, open: Arc<impl Fn() -> F>) -> Result<()>
where
    S: Stream<Item = Result<Key>>,
    F: Future<Output = Result<S>>,
{
    let (mut flag, mut streak) = (core.flag(SubjectKind::Task, name), Streak::default());
    loop {
        let deadline = core.state.lock().deadline;
        let follow = async {
            let mut keys = pin!(within_deadline(deadline, async { open().await }).await?);
            flag.clear();
            core.enqueue_all();
            while let Some(key) = keys.try_next().await? {
                streak.end();
                core.enqueue(&key);
                tokio::task::consume_budget().await;
            }
            Err(Error::internal("the stream has ended"))
        };
        let ended: Result<()> = follow.await;
        ended.err().into_iter().for_each(|error| flag.raise(&classified(error)));
        tokio::time::sleep(streak.failed()).await;
    }
}

fn boxed<F>(
    start: impl Fn() -> F + Send + Sync + 'static,
) -> Arc<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    Arc::new(move || start().boxed())
}
