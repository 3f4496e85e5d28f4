//! Injects one binding into the workloads that exist. It is done only once all is as that binding asks.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, stream};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use serde_json::{Value, json};

use super::registry::Registry;
use crate::{
    binding::{
        Binding,
        catalog::{Catalog, noted_kinds},
        subject::{Choice, Kind},
    },
    cache::{Cached, Query, Watch},
    client::{Resource, classified},
    controller::{Context, Outcome, Reader, Reconciler, Setup},
    error::{Error, ErrorContext, Result, Retry, reason},
    key::Key,
    webhook::Hook,
};

const WRITES_AT_ONCE: usize = 4;

pub(super) struct Bind<B> {
    catalog: Catalog<B>,
    registry: Arc<Registry>,
    configurations: Reader<MutatingWebhookConfiguration>,
    configuration: String,
    webhook: String,
    operator: String,
}

impl<B: Binding> Bind<B> {
    pub fn new(c: &mut Setup, registry: Arc<Registry>, configuration: &str, hook: &Hook) -> Self {
        c.conditions(&[]);
        Self {
            catalog: Catalog::new(c),
            registry,
            configurations: c.reads(Watch::all().named(configuration)),
            configuration: configuration.into(),
            webhook: hook.full_name(&c.env().install),
            operator: c.operator_name().into(),
        }
    }

    async fn bind(&self, cx: &Context, kind: &Kind, found: &Cached<Value>) -> Result<()> {
        let name = cx.key().name();
        let settled = self.catalog.settle_stored(cx, kind, found, |outdated, _| outdated == name).await;
        let failure = settled.map_or_else(Some, |mut settled| settled.failed.remove(name));
        failure.map_or(Ok(()), |error| Err(error.within(format!("cannot bind {found:?}"))))
    }

    /// Waits while a workload of this kind that is not `chosen` holds the binding's additions.
    fn undone(&self, cx: &Context, kind: &Kind, chosen: &[Cached<Value>]) -> Result<()> {
        let chosen: BTreeSet<_> = chosen.iter().map(Cached::key).collect();
        let mut left =
            match self.registry.read(kind, |it| it.carriers.list(cx, cx.key().name(), Query::same_namespace())) {
                Err(error) if error.reason_word() == reason::TYPE_MISSING => return Ok(()),
                carriers => carriers.map_err(|error| self.explained(error))?,
            };
        left.retain(|carrier| !chosen.contains(carrier.key()));
        let Some(first) = left.first() else { return Ok(()) };
        let error = Error::internal(format!("its additions are still in {first:?}{}", and_others(left.len())));
        let fix = "if it lasts, `unwedge status` shows why that workload cannot be written";
        Err(error.reason("Unbinding").fix(fix).waiting().retry(Retry::OnChange))
    }

    /// The kinds in the binding's annotation, and the version that has them.
    fn noted(&self, cx: &Context) -> Result<(BTreeSet<Kind>, Cached<B>)> {
        let binding = self.catalog.bindings.find(cx, cx.key())?.context("the binding has gone")?;
        Ok((noted_kinds(&binding.entry.decode()?, &self.catalog.kinds_annotation), binding))
    }

    async fn note(&self, cx: &Context, change: impl FnOnce(&mut BTreeSet<Kind>) -> bool) -> Result<()> {
        let (mut kinds, binding) = self.noted(cx)?;
        if change(&mut kinds) {
            let text = kinds.into_iter().map(|kind| kind.0).collect::<Vec<_>>().join(" ");
            cx.annotate(&binding.entry, json!({&self.catalog.kinds_annotation: text})).await?;
        }
        Ok(())
    }

    /// So that whoever waits for `Ready` can count on admission. If an admin has turned that off, it is not awaited.
    fn admitted(&self, cx: &Context, Resource { group, plural }: &Resource) -> Result<()> {
        let configuration = self.configurations.get(cx, Key::from(&self.configuration))?;
        let mut webhooks = configuration.iter().flat_map(|configuration| configuration.webhooks.iter().flatten());
        let Some(webhook) = webhooks.find(|webhook| webhook.name == self.webhook) else { return Ok(()) };
        let has = |words: &Option<Vec<String>>, word| words.iter().flatten().any(|it| it == word);
        if webhook.rules.iter().flatten().any(|rule| has(&rule.api_groups, group) && has(&rule.resources, plural)) {
            return Ok(());
        }
        let error = Error::internal(format!("the webhook {} is not called for {plural} yet", self.webhook));
        Err(error.reason("AdmissionPending").waiting().retry(Retry::OnChange))
    }

    /// The usual fix, to apply the manifests again, is no help with a type that they cannot know.
    fn explained(&self, error: Error) -> Error {
        let error = classified(error);
        if error.reason_word() != reason::FORBIDDEN || error.0.fix.is_none() {
            return error;
        }
        let label = format!("unwedge.dev/aggregate-to: {}", self.operator);
        error.fix(format!("grant list, watch and update on that type, in a ClusterRole with the label {label}"))
    }
}

impl<B: Binding> Reconciler for Bind<B> {
    type Object = B;

    async fn reconcile(&self, binding: &B, cx: &Context) -> Result<Outcome> {
        let (kind, choice) = binding.subject().resolve()?;
        let found = self.registry.read(&kind, |watched| {
            let chosen = match &choice {
                Choice::Named(name) => watched.workloads.find(cx, *name)?.into_iter().collect(),
                Choice::Selected(labels) => {
                    watched.workloads.list(cx, Query::same_namespace().selector(labels.clone()))?
                }
            };
            Ok((watched.resource.clone(), chosen))
        });
        let (resource, chosen): (_, Vec<_>) = found.map_err(|error| self.explained(error))?;
        self.note(cx, |kinds| kinds.insert(kind.clone())).await?;

        let open = chosen.iter().filter(|found| !found.is_deleting() && !kind.is_immutable());
        let writes: Vec<_> = open.map(|found| self.bind(cx, &kind, found)).collect();
        let ended: Vec<_> = stream::iter(writes).buffered(WRITES_AT_ONCE).collect().await;
        let mut failures: Vec<_> = ended.into_iter().filter_map(Result::err).collect();
        // One that is retried speaks for all, or it would never be.
        failures.sort_by_key(|error| error.0.retry == Retry::OnChange);
        let count = failures.len();
        if let Some(error) = failures.into_iter().next() {
            return Err(self.explained(if count > 1 {
                error.within(format!("{count} workloads fail"))
            } else {
                error
            }));
        }

        for noted in self.noted(cx)?.0 {
            self.undone(cx, &noted, if noted == kind { &chosen } else { &[] })?;
            self.note(cx, |kinds| noted != kind && kinds.remove(&noted)).await?;
        }
        self.admitted(cx, &resource)?;
        match choice {
            Choice::Named(name) if chosen.is_empty() && !kind.is_immutable() => {
                let error = Error::internal(format!("there is no {} {name}", binding.subject().kind));
                Err(error.reason("SubjectMissing").waiting().retry(Retry::OnChange))
            }
            _ => Ok(Outcome::Done),
        }
    }

    /// A kind that was never readable is not noted, so it cannot hold the deletion up.
    async fn finalize(&self, _: &B, cx: &Context) -> Result<Outcome> {
        self.noted(cx)?.0.iter().try_for_each(|kind| self.undone(cx, kind, &[])).map(|()| Outcome::Done)
    }
}

fn and_others(count: usize) -> String {
    if count > 1 { format!(" and {} more", count - 1) } else { String::new() }
}
