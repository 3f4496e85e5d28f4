//! The watch loop: list, watch, and find the way back from whatever goes wrong.

use std::{
    cmp::Ordering,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use http::{Request, Version, header};
use kube::core::Status;
use tokio::sync::watch;

use super::{
    Entry, Shard,
    entry::compare_versions,
    events::{Events, parse},
    ingest::{Packer, RawObject},
    probes::{Probe, Probes, SharedCause},
    recheck::Rechecks,
    recovery::{Failure, Phase, Recovery, Step, Verdict},
    wire::{Event, EventType, ListMeta, Page},
};
use crate::{
    client::{ApiType, Body, Client, Deadline, Fault},
    error::{Result, reason},
    health::{Flag, Health},
    key::Key,
    status::SubjectKind,
};

const PAGE_SIZE: &str = "500";
/// A watch that lasts this long counts as working.
const PROOF: Duration = Duration::from_secs(1);
const WATCH_SECONDS: std::ops::Range<u64> = 300..600;
/// Without HTTP/2's pings, only the end of a watch shows that its connection was alive.
const UNPINGED_WATCH_SECONDS: std::ops::Range<u64> = 120..150;
const WATCH_OVERRUN: Duration = Duration::from_secs(10);

/// What the watches of one operator share.
pub(super) struct Common {
    /// Where they run, whichever thread starts one.
    pub runtime: tokio::runtime::Handle,
    pub client: Client,
    pub health: Arc<Health>,
    pub manager_prefix: Arc<str>,
    pub probes: Probes,
    pub rechecks: watch::Sender<()>,
}

/// A complete list. It is published only once a watch follows on from it.
struct Listed {
    entries: Vec<Arc<Entry>>,
    begun: Instant,
}

pub(super) struct WatchLoop {
    shard: Arc<Shard>,
    common: Arc<Common>,
    flag: Flag,
    recovery: Recovery,
    phase: Phase,
    packer: Option<Arc<Packer>>,
    /// Whether a run-time type must be looked up again.
    is_type_stale: bool,
    /// Where the next watch starts.
    version: String,
    listed: Option<Listed>,
    is_pinged: bool,
    /// The one that it shares with other watches, until its next answer.
    probe: Option<Arc<Probe>>,
}

impl Drop for WatchLoop {
    fn drop(&mut self) {
        self.shard.mark_unattended();
    }
}

impl WatchLoop {
    pub fn new(shard: Arc<Shard>, common: Arc<Common>) -> Self {
        Self {
            flag: common.health.flag(SubjectKind::Watch, None, Self::subject(&shard)),
            recovery: Recovery::default(),
            phase: Phase::Request,
            packer: shard.peek(|contents| contents.packer.clone()),
            is_type_stale: false,
            version: String::new(),
            listed: None,
            is_pinged: true,
            probe: None,
            shard,
            common,
        }
    }

    pub fn subject(shard: &Shard) -> Key {
        Key::namespaced(shard.source.namespace.as_deref().unwrap_or_default(), &shard.source.resource.to_string())
    }

    pub async fn run(mut self) -> Result<()> {
        let mut rechecks = Rechecks::new(&self.common.rechecks);
        loop {
            if let Err(fault) = self.step(&mut rechecks).await {
                self.recover(fault, &mut rechecks).await;
            }
        }
    }

    async fn step(&mut self, rechecks: &mut Rechecks) -> Result<(), Fault> {
        self.phase = Phase::Request;
        let packer = self.packer().await?;
        match self.recovery.step() {
            Step::List => self.list(&packer).await,
            Step::Check => self.check(&packer).await,
            Step::Watch => self.watch(&packer, rechecks).await,
        }
    }

    async fn recover(&mut self, fault: Fault, rechecks: &mut Rechecks) {
        self.shard.age.lose();
        let Verdict { report, pause, report_at } = self.judge(&fault);
        let is_told_to_wait = fault.retry_after().is_some();
        // A lost connection is routine, and all reconnect at once.
        let cause = SharedCause::of(&fault).filter(|cause| report || *cause != SharedCause::Server);
        self.probe = cause.map(|cause| self.common.probes.failed(cause, pause));
        let Some(probe) = self.probe.clone() else {
            return tokio::select! {
                () = tokio::time::sleep(pause) => {}
                () = rechecks.due(), if !is_told_to_wait => {}
            };
        };
        if is_told_to_wait {
            tokio::time::sleep(pause).await;
        }
        let mut turn = pin!(probe.turn(pause));
        if !report {
            if tokio::time::timeout_at(report_at.into(), &mut turn).await.is_ok() || probe.has_succeeded() {
                return;
            }
            self.judge(&fault);
        }
        turn.await;
    }

    fn judge(&mut self, fault: &Fault) -> Verdict {
        let failure = Failure {
            reason: fault.reason,
            phase: self.phase,
            retry_after: fault.retry_after(),
            was_silent: fault.was_silent,
            // An event that the server cannot send would fail again at each resumption, and a list gets past it.
            is_expired: fault.is_expired() || (self.phase != Phase::Request && fault.reason == reason::FAILED),
        };
        let verdict = self.recovery.failed(failure, Instant::now());
        self.is_type_stale |= fault.reason == reason::TYPE_MISSING;
        if verdict.report {
            let error = fault.clone().into_error();
            if !self.shard.may_lack(fault.reason) {
                self.flag.raise(&if self.shard.is_required() { error } else { error.waiting() });
            } else if self.shard.trouble() != Some(fault.reason) {
                self.flag.clear();
                tracing::info!("{} waits for its type, which is optional", self.shard);
            }
            self.shard.mark_broken(fault);
            self.common.health.changed();
        } else {
            tracing::debug!(error = fault.to_string(), "{} is tried again", self.shard);
        }
        verdict
    }

    async fn packer(&mut self) -> Result<Arc<Packer>, Fault> {
        if let Some(packer) = self.packer.as_ref().filter(|_| !self.is_type_stale) {
            return Ok(packer.clone());
        }
        let source = &self.shard.source;
        let api_type = match &source.api_type {
            Some(fixed) => fixed.clone(),
            None => {
                let found = ApiType::discover(&self.common.client, &source.resource).await;
                self.note_answer(found)?.ok_or_else(|| Fault::type_missing(&self.shard.source.resource.to_string()))?
            }
        };
        if self.shard.source.namespace.is_some() && !api_type.namespaced {
            let message = format!("{} is not namespaced; watch it with Watch::everywhere", api_type.resource);
            return Err(Fault::of_status(Status::failure(&message, "")));
        }
        self.is_type_stale = false;
        let known = self.packer.take().filter(|packer| *packer.api_type() == api_type);
        let packer = known.unwrap_or_else(|| Arc::new(Packer::new(api_type, self.common.manager_prefix.clone())));
        Ok(self.packer.insert(packer).clone())
    }

    async fn list(&mut self, packer: &Packer) -> Result<(), Fault> {
        self.listed = None;
        let (begun, shard, mut entries) = (Instant::now(), self.shard.clone(), Vec::new());
        let mut keep = |object: RawObject<'_>| {
            // What has not changed is not held twice.
            let entry = packer.pack(&object);
            let known = shard.peek(|contents| contents.store.watched(&entry.key).cloned());
            entries.push(known.filter(|known| known.is_same(&entry)).unwrap_or_else(|| Arc::new(entry)));
        };
        let mut meta = ListMeta::default();
        loop {
            meta = self.page(packer, &[("limit", PAGE_SIZE), ("continue", &meta.r#continue)], &mut keep).await?;
            if meta.r#continue.is_empty() {
                break;
            }
        }
        self.common.health.metrics.count_list(&self.shard.source.resource.to_string());
        (self.version, self.listed) = (meta.resource_version, Some(Listed { entries, begun }));
        self.recovery.listed();
        Ok(())
    }

    async fn check(&mut self, packer: &Packer) -> Result<(), Fault> {
        let newest = self.page(packer, &[("limit", "1")], &mut |_| {}).await?.resource_version;
        self.recovery.checked(compare_versions(&newest, &self.version) == Some(Ordering::Less));
        Ok(())
    }

    async fn page(
        &mut self,
        packer: &Packer,
        params: &[(&str, &str)],
        each: &mut (impl FnMut(RawObject<'_>) + Send),
    ) -> Result<ListMeta, Fault> {
        let mut body = self.get(packer, params, Deadline::List).await?;
        let mut page = Page::default();
        while let Some(bytes) = body.chunk().await? {
            page.feed(&bytes, each).map_err(|error| Fault::malformed(&error))?;
            tokio::task::consume_budget().await;
        }
        page.finish(each).map_err(|error| Fault::malformed(&error))
    }

    async fn watch(&mut self, packer: &Arc<Packer>, rechecks: &mut Rechecks) -> Result<(), Fault> {
        let seconds = fastrand::u64(if self.is_pinged { WATCH_SECONDS } else { UNPINGED_WATCH_SECONDS });
        let (timeout, version) = (seconds.to_string(), self.version.clone());
        let params = [
            ("watch", "1"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &timeout),
            ("resourceVersion", &version),
        ];
        let deadline = Deadline::Stream(Duration::from_secs(seconds) + WATCH_OVERRUN);
        let mut events = Events::new(self.get(packer, &params, deadline).await?);
        let opened = Instant::now();

        self.phase = Phase::YoungWatch;
        let needs_proof = self.recovery.needs_proof();
        if !needs_proof && !self.accept(packer, &events.body) {
            return Ok(());
        }
        if let Ok(first) = tokio::time::timeout(PROOF, events.peek()).await {
            parse(first?.ok_or_else(|| Fault::lost("it ends each watch at once"))?)?;
        }
        if needs_proof && !self.accept(packer, &events.body) {
            return Ok(());
        }
        self.phase = Phase::ProvenWatch;
        self.recovery.proven();

        let mut was_silent = true;
        let follow = async {
            while let Some(line) = events.peek().await? {
                self.apply(packer, &parse(line)?);
                events.advance();
                was_silent = false;
                tokio::task::consume_budget().await;
            }
            Ok::<_, Fault>(())
        };
        // The server checks rights only when a watch opens, so a recheck ends this one early. In a set, it is polled
        // when it is woken, and not for each event.
        let mut recheck = FuturesUnordered::from_iter([rechecks.due()]);
        tokio::select! {
            ended = follow => ended?,
            _ = recheck.next() => {}
        }
        self.recovery.ended(was_silent);
        // A server that ends each watch after one event must not be asked in a tight loop.
        tokio::time::sleep((PROOF / 4).saturating_sub(opened.elapsed())).await;
        Ok(())
    }

    /// Publishes the cache, now that a watch is open. False if it must be listed first.
    fn accept(&mut self, packer: &Arc<Packer>, watch: &Body) -> bool {
        if !self.recovery.opened() {
            return false;
        }
        let (listed, before) = (self.listed.take(), self.shard.state());
        self.shard.mark_synced(|contents| {
            contents.packer = Some(packer.clone());
            listed.map_or_else(Vec::new, |listed| contents.store.replace(listed.entries, &self.version, listed.begun))
        });
        self.shard.age.follow(watch.pulse());
        self.flag.clear();
        if self.shard.state() != before {
            self.common.health.changed();
        }
        true
    }

    fn apply(&mut self, packer: &Packer, event: &Event<'_>) {
        let version = event.object.version();
        match event.r#type {
            EventType::Put => {
                let entry = Arc::new(packer.pack(&event.object));
                self.shard.apply_event(|store| store.put(entry));
            }
            EventType::Deleted => self.shard.apply_event(|store| store.remove(&event.object.key(), &version)),
            EventType::Bookmark | EventType::Error => self.shard.edit(|contents| contents.store.advance(&version)),
        }
        (*version).clone_into(&mut self.version);
    }

    async fn get(&mut self, packer: &Packer, params: &[(&str, &str)], deadline: Deadline) -> Result<Body, Fault> {
        let source = &self.shard.source;
        let labels = source.label_selector();
        let selectors = [("labelSelector", &*labels), ("fieldSelector", &*source.fields)];
        let params = params.iter().chain(&selectors).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(params).finish();
        let accept = match (source.is_metadata_only, deadline) {
            (false, _) => "application/json",
            (true, Deadline::List) => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            (true, _) => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        };
        let path = packer.api_type().path(source.namespace.as_deref(), &[]);
        let request = Request::get(format!("{path}?{query}")).header(header::ACCEPT, accept);
        let request = request.body(kube::client::Body::empty()).map_err(|error| Fault::malformed(&error))?;
        let answer = self.common.client.send(request, deadline).await;
        let response = self.note_answer(answer)?;
        self.is_pinged = response.version() == Version::HTTP_2;
        Ok(response.into_body())
    }

    /// Any answer but the one that they all wait on lets the other watches try for themselves.
    fn note_answer<T>(&mut self, answer: Result<T, Fault>) -> Result<T, Fault> {
        let fault = answer.as_ref().err();
        if let Some(probe) = self.probe.take_if(|probe| fault.is_none_or(|fault| !probe.cause.explains(fault))) {
            probe.succeeded();
        }
        answer
    }
}
