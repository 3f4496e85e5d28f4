//! The webhooks. They gather what [`crate::rules`] needs, and ask the server what only it can tell.

mod config;
mod hierarchy;
mod lag;
mod moves;
mod namespace;
mod object;

use std::sync::Arc;

use k8s_openapi::api::{authentication::v1::UserInfo, core::v1::Namespace};
use kube::core::Expression;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use unwedge::{
    Context, ErrorContext, Operator, Reader, Result, Rule, Setup,
    webhook::{self, Hook, Operation, Request, Target, Targets, Validator},
};

use super::{
    Later, Shared,
    server::Server,
    types,
    view::{Indexes, Seen},
};
use crate::{
    api::{HierarchyConfiguration, HncConfiguration, SubnamespaceAnchor, keys},
    forest::{Object, Policy},
    rules::{Refusal, Verdict},
};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";
const OBJECTS_TIMEOUT_SECONDS: u8 = 2;

/// `account` is the user name that the manifests give the manager.
pub fn declare(op: &mut Operator, shared: &Later, policy: &Arc<Policy>, targets: &Targets, account: &str) {
    // The server skips the call for that account, which spares a round trip for each copy.
    let others = format!("request.userInfo.username != {account:?}");
    let guard = |hook: Hook, path: &str| hook.path(path).everywhere().only_if(&others).after(types::CONTROLLER);
    let all = |target: Target| [target.operations([Operation::Create, Operation::Update, Operation::Delete])];
    let own = |plural: &str, target| {
        let hook = Hook::new(&format!("{plural}.hnc.x-k8s.io"), all(target));
        guard(hook, &format!("/validate-hnc-x-k8s-io-v1alpha2-{plural}"))
    };

    let (policy_of_labels, excluded) = (policy.clone(), policy.excluded.iter().cloned());
    let label = Hook::new("namespacelabel.hnc.x-k8s.io", [Target::of::<Namespace>()]).path("/mutate-namespace");
    op.mutator(label.everywhere().only_if(&others).fail_open(), |_| namespace::Label(policy_of_labels));

    let namespaces = |name, path| guard(Hook::new(name, all(Target::of::<Namespace>())), path);
    let mut included = namespaces("namespaces.hnc.x-k8s.io", "/validate-v1-namespace");
    let parts =
        ["status", "finalize"].map(|it| Target::of::<Namespace>().subresource(it).operations([Operation::Update]));
    let parts = guard(Hook::new("namespacesubresources.hnc.x-k8s.io", parts), "/validate-v1-namespace-subresources");
    // HNC's own manifests lack it.
    let mut parts = parts.only_if(&namespace::Subresources::condition()).optional();
    if !policy.excluded.is_empty() {
        // So that kube-system and our own namespace can be edited while no replica answers.
        let spared = Expression::NotIn(NAME_LABEL.into(), excluded.clone().collect());
        (included, parts) = (included.namespace_selector(spared.clone()), parts.namespace_selector(spared));
        let hook = namespaces("excludednamespaces.hnc.x-k8s.io", "/validate-v1-excluded-namespace");
        let hook = hook.namespace_selector(Expression::In(NAME_LABEL.into(), excluded.collect()));
        // HNC's own manifests lack it, and have the other cover all namespaces.
        add(op, hook.timeout_seconds(OBJECTS_TIMEOUT_SECONDS).fail_open().optional(), shared, namespace::Namespaces);
    }
    add(op, included, shared, namespace::Namespaces);
    add(op, parts, shared, namespace::Subresources);
    add(op, own("hierarchyconfigurations", Target::of::<HierarchyConfiguration>()), shared, hierarchy::Hierarchies);
    add(op, own("subnamespaceanchors", Target::of::<SubnamespaceAnchor>()), shared, namespace::Anchors);
    add(op, own("hncconfigurations", Target::of::<HncConfiguration>()), shared, config::Config);
    let objects = guard(Hook::changing("objects.hnc.x-k8s.io", targets), "/validate-objects");
    let objects = objects.namespace_selector(Expression::Equal(keys::INCLUDED.into(), "true".into()));
    add(op, objects.timeout_seconds(OBJECTS_TIMEOUT_SECONDS), shared, object::Objects);
}

fn add<C: Check>(op: &mut Operator, hook: Hook, shared: &Later, check: C) {
    let shared = shared.clone();
    op.validator(hook, move |c| Guarded(Guard::new(c, shared.get()), check));
}

/// One webhook's own part.
trait Check: Send + Sync + 'static {
    type Object: DeserializeOwned;

    fn check(&self, call: &mut Call<'_>, request: &Request<'_, Self::Object>) -> impl Future<Output = Verdict> + Send;
}

struct Call<'a> {
    guard: &'a Guard,
    cx: &'a Context,
    user: UserInfo,
    warnings: Vec<String>,
}

impl<'a> Call<'a> {
    fn forest(&self) -> Seen<'a, &'a Indexes> {
        self.guard.shared.view.indexed(&self.guard.shared.indexes, self.cx)
    }

    /// A type whose watch is broken is not propagated meanwhile, and must not hold up the others' requests.
    fn unless_broken<T: Default>(&mut self, objects: &Reader<Object>, clashes: Verdict<T>) -> Verdict<T> {
        // One that is only starting is worth the wait.
        let is_broken = objects.is_served(self.cx).map_or_else(|it| it.reason_word() != "NotSynced", |served| !served);
        match clashes {
            Err(Refusal::Unknown(error)) if is_broken => {
                self.warnings.push(format!("HNC could not look for objects that would be overwritten: {error}"));
                Ok(T::default())
            }
            known => known,
        }
    }
}

struct Guard {
    shared: Shared,
    server: Server,
    identity: OnceCell<String>,
}

impl Guard {
    fn new(c: &mut Setup, shared: Shared) -> Self {
        c.needs([Rule::run_time("authorization.k8s.io", "subjectaccessreviews", &["create"]).everywhere()]);
        Self { server: Server::new(c, &shared.policy), identity: OnceCell::new(), shared }
    }

    async fn identity(&self) -> Result<&String> {
        let ask = async || super::access::who_am_i(&self.server.client).await?.username.context("it has no user name");
        self.identity.get_or_try_init(ask).await
    }
}

struct Guarded<C>(Guard, C);

impl<C: Check> Validator for Guarded<C> {
    type Object = C::Object;

    async fn validate(&self, request: &Request<'_, C::Object>, cx: &Context) -> Result<webhook::Verdict> {
        let (Self(guard, check), mut verdict) = (self, webhook::Verdict::allow());
        let user = request.user()?;
        if user.username.as_ref() == Some(guard.identity().await?) {
            return Ok(verdict);
        }
        let mut call = Call { guard, cx, user, warnings: Vec::new() };
        match check.check(&mut call, request).await {
            Ok(()) => {}
            Err(Refusal::Unknown(error)) => return Err(error),
            Err(Refusal::Invalid(faults)) => faults.into_iter().for_each(|(path, why)| verdict.invalid(path, why)),
            Err(Refusal::Denied(code, message)) => verdict = webhook::Verdict::deny(code, reason_of(code), message),
        }
        call.warnings.iter().for_each(|warning| verdict.warn(warning));
        Ok(verdict)
    }
}

fn reason_of(code: u16) -> &'static str {
    match code {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        409 => "Conflict",
        503 => "ServiceUnavailable",
        _ => "InternalError",
    }
}
