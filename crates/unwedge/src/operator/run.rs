//! The order of starting and stopping.
//!
//! Probes, `/statusz` and signals are served by the main thread, apart from the runtime that does the work, so that
//! they still answer when a pass blocks it.

use std::{
    process::ExitCode,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use prometheus_client::registry::Registry;
use tokio::runtime::{Builder, Runtime};

use super::{Assembled, HealthCallback, admin::Listeners, args::RunArgs, summary::Publisher, vitals::Vitals};
use crate::{
    controller::{Blueprint, Env},
    error::{Error, Result},
    health::{Task, supervise},
    status::{Status, SubjectKind},
    traces::Export,
};

/// How long cancelled passes get to let go, after the grace.
const CANCELLATION: Duration = Duration::from_secs(2);
const CALLBACK_SPACING: Duration = Duration::from_millis(100);

pub(super) fn run(
    work: &Runtime,
    Assembled { env, blueprints, webhooks }: Assembled,
    args: &RunArgs,
    callbacks: Vec<HealthCallback>,
    own_metrics: Registry,
) -> Result<ExitCode> {
    let admin = Builder::new_current_thread().enable_all().build()?;
    let vitals = Arc::new(Vitals::new(env.clone(), webhooks.clone(), args));
    let result = admin.block_on(async {
        // All that can stop the start comes before the first log line, so that its error stands alone.
        let mut signals = Signals::new()?;
        let server = tokio::select! {
            server = env.client.prepare() => server?,
            () = signals.next() => return Ok(ExitCode::SUCCESS),
        };
        let listeners = Listeners::bind(args, env.client.is_in_cluster())?;
        let webhook_listener = webhooks.bind(&args.webhooks)?;
        let (name, namespace) = (&env.install.name, &env.install.namespace);
        tracing::info!(operator = name, namespace, replica = vitals.replica, server, "starting");
        let traces = Export::start(name, &vitals.replica, &env.health);

        let mut tasks = listeners.serve(&vitals, own_metrics)?;
        tasks.push(duty(&vitals, "watchdog", Vitals::watch_over));
        let publisher = Publisher::new(vitals.clone(), vitals.campaign.client.clone());
        let publishing = publisher.clone();
        tasks.push(duty(&vitals, "summary", move |_| publishing.clone().run()));
        {
            let _inside = work.enter();
            tasks.extend(webhooks.serve(webhook_listener)?);
            tasks.push(duty(&vitals, "heartbeat", Vitals::answer_watchdog));
            for callback in callbacks {
                tasks.push(duty(&vitals, "health-callback", move |vitals| call_on_change(vitals, callback.clone())));
            }
            blueprints.into_iter().for_each(Blueprint::start);
        }
        tasks.push(duty(&vitals, "election", Vitals::compete));
        vitals.keep(tasks);

        let ending = tokio::select! {
            () = signals.next() => Ok(ExitCode::SUCCESS),
            Some(refusal) = first_refusal(&env), if args.fail_fast => Err(refusal),
        };
        tracing::info!("stopping");
        vitals.start_draining();
        let leave = async {
            vitals.campaign.resign().await;
            // What runs on every replica goes on meanwhile: webhooks need their certificates and settings.
            webhooks.drain().await;
            stop(&env, args.shutdown_grace).await;
            publisher.withdraw().await;
            traces.finish();
        };
        tokio::select! {
            () = leave => ending,
            () = signals.next() => Err(Error::internal("stopped by a second signal, with passes still running")),
        }
    });
    admin.shutdown_background();
    result
}

/// One of the operator's own tasks, on the current runtime.
fn duty<F>(vitals: &Arc<Vitals>, name: &str, start: impl Fn(Arc<Vitals>) -> F + Send + 'static) -> Task
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let vitals = vitals.clone();
    supervise(vitals.env.health.flag(SubjectKind::Task, None, name.into()), move || start(vitals.clone()))
}

async fn stop(env: &Env, grace: Duration) {
    let (controllers, deadline) = (env.controllers(), Instant::now() + grace);
    let stopped = join_all(controllers.iter().map(|controller| controller.stop(deadline)));
    if tokio::time::timeout(grace + CANCELLATION, stopped).await.is_err() {
        tracing::warn!("leaving behind passes that block their threads");
    }
}

/// None once all have synced. A watch that is added later is no part of the start.
async fn first_refusal(env: &Env) -> Option<Error> {
    let mut changes = env.health.changes();
    loop {
        let mut shards = env.caches.shards();
        shards.retain(|shard| shard.is_required() && shard.trouble().is_some());
        shards.first()?;
        if let Some(refusal) = shards.iter().find_map(|shard| shard.first_refusal()) {
            return Some(refusal.within("--fail-fast"));
        }
        changes.changed().await.ok();
    }
}

async fn call_on_change(vitals: Arc<Vitals>, callback: HealthCallback) -> Result<()> {
    let essence = |status: &Status| {
        let causes = status.causes.iter().map(|cause| {
            (cause.reason.clone(), cause.origin.clone(), (cause.subject != SubjectKind::Object).then_some(cause.count))
        });
        (status.ready, status.live, causes.collect::<Vec<_>>(), status.healed.first().map(|healed| healed.until))
    };
    let (mut changes, mut told) = (vitals.env.health.changes(), None);
    loop {
        let status = vitals.status();
        if told.replace(essence(&status)) != told {
            callback(&status);
        }
        tokio::time::sleep(CALLBACK_SPACING).await;
        changes.changed().await?;
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> Result<Self> {
        Ok(Self(tokio::signal::windows::ctrl_c()?))
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
