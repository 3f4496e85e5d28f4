//! The declaration of one admission webhook.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector};
use serde_json::{Value, json};

use super::{Operation, Target, Targets};
use crate::{
    client::Scope,
    controller::Install,
    error::{Error, Result},
    names::{is_dns_label, is_dns_subdomain},
};

const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";
/// A cache that is well can be as old as the 5 s between two pings.
const LEAST_TOLERANCE: Duration = Duration::from_secs(10);

/// When a [`Validator`](super::Validator) or a [`Mutator`](super::Mutator) is called, and what holds when it fails.
///
/// By default it covers the namespaces that the operator watches. Unless it is for the operator's own CRDs, it spares
/// the operator's namespace, so that it cannot keep itself from starting. While it fails or is down, the requests that
/// it covers are refused.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kube::core::Expression;
/// use unwedge::webhook::{Hook, Target};
///
/// let hook = Hook::new("sidecar", [Target::of::<Pod>()])
///     .namespace_selector(Expression::Equal("sidecar".into(), "on".into()))
///     .timeout_seconds(2)
///     .fail_open();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Hook {
    pub(crate) name: String,
    pub(super) targets: Targets,
    pub(super) is_changing: bool,
    path: Option<String>,
    namespaces: Selector,
    objects: Selector,
    conditions: Vec<String>,
    pub(crate) reach: Reach,
    pub(super) fails_open: bool,
    pub(crate) is_optional: bool,
    timeout_seconds: u8,
    has_side_effects: bool,
    pub(crate) after: Vec<String>,
    pub(crate) tolerance: Option<(Duration, WhenStale)>,
}

/// What happens to a call when its handler's caches are older than it [tolerates](Hook::tolerate_staleness).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenStale {
    /// It waits for them, up to its timeout, and then fails.
    Wait,
    /// It is allowed unchanged, with a warning, and the handler is not asked.
    Allow,
    /// It is denied at once, with the code 503.
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reach {
    Watched,
    WatchedButOwn,
    Everywhere,
    Own,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    Mutating,
    Validating,
}

impl Stage {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Mutating => "mutate",
            Self::Validating => "validate",
        }
    }
}

impl Hook {
    /// A short name, such as `defaults`, is completed to `NAME.OPERATOR.unwedge.dev` in the configuration. One with
    /// three or more parts is taken as it is.
    pub fn new(name: &str, targets: impl IntoIterator<Item = Target>) -> Self {
        let fixed = Targets::default();
        fixed.set(targets);
        Self { is_changing: false, ..Self::changing(name, &fixed) }
    }

    /// A hook whose targets change while the operator runs. The manifests give it no rules.
    pub fn changing(name: &str, targets: &Targets) -> Self {
        Self {
            name: name.into(),
            targets: targets.clone(),
            is_changing: true,
            path: None,
            namespaces: Selector::default(),
            objects: Selector::default(),
            conditions: Vec::new(),
            reach: Reach::WatchedButOwn,
            fails_open: false,
            is_optional: false,
            timeout_seconds: 10,
            has_side_effects: false,
            after: Vec::new(),
            tolerance: None,
        }
    }

    /// Where it is served. The default is `/mutate-NAME` or `/validate-NAME`.
    pub fn path(self, path: &str) -> Self {
        Self { path: Some(path.into()), ..self }
    }

    /// Only in namespaces whose labels match.
    pub fn namespace_selector(mut self, selector: impl Into<Selector>) -> Self {
        self.namespaces.extend(selector.into());
        self
    }

    /// Only for objects whose labels match, before or after the request.
    pub fn object_selector(mut self, selector: impl Into<Selector>) -> Self {
        self.objects.extend(selector.into());
        self
    }

    /// Only if this CEL expression holds: one of the configuration's `matchConditions`.
    pub fn only_if(mut self, expression: &str) -> Self {
        self.conditions.push(expression.into());
        self
    }

    /// In the operator's own namespace too, and whatever `--watch-namespaces` says.
    ///
    /// If it then covers anything that the operator needs in order to start, such as Pods, it must [fail open](Self::fail_open).
    pub fn everywhere(self) -> Self {
        Self { reach: Reach::Everywhere, ..self }
    }

    /// Lets requests through, unchecked and unchanged, while it fails or is down.
    pub fn fail_open(self) -> Self {
        Self { fails_open: true, ..self }
    }

    /// A configuration that lacks its entry, as one from other manifests may, is not reported as `WebhooksOff`.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// How long the API server waits for an answer, from 1 to 30 s. The default is 10.
    pub fn timeout_seconds(self, timeout_seconds: u8) -> Self {
        Self { timeout_seconds, ..self }
    }

    /// Declares that the handler changes something beside its object, and does not in a [dry run](super::Request::is_dry_run).
    pub fn with_side_effects(self) -> Self {
        Self { has_side_effects: true, ..self }
    }

    /// For a handler that reads what this controller builds. Calls wait until it has first caught up, and its caches
    /// count as the handler's. It must run [on every replica](crate::Setup::on_every_replica).
    pub fn after(mut self, controller: &str) -> Self {
        self.after.push(controller.into());
        self
    }

    /// Lets the handler go on reading its caches while their watches are broken or silent, until they are `age` old,
    /// and says what happens `then`. The least age is 10 s.
    ///
    /// By default, calls wait while a watch is known to be broken. See also [`Request::cache_age`](super::Request::cache_age).
    pub fn tolerate_staleness(self, age: Duration, then: WhenStale) -> Self {
        Self { tolerance: Some((age, then)), ..self }
    }

    pub(crate) fn path_at(&self, stage: Stage) -> String {
        self.path.clone().unwrap_or_else(|| format!("/{}-{}", stage.verb(), self.name))
    }

    pub(crate) fn full_name(&self, install: &Install) -> String {
        match self.name.split('.').count() {
            3.. => self.name.clone(),
            _ => format!("{}.{}.unwedge.dev", self.name, install.name),
        }
    }

    pub(crate) fn validate(&self, stage: Stage) -> Result<()> {
        let is_path =
            |path: &String| path.strip_prefix('/').is_some_and(|path| path.split(['/', '.']).all(is_dns_label));
        let deletes = |target: &Target| target.operations.contains(&Operation::Delete);
        let mistakes = [
            (!is_dns_subdomain(&self.name), "name it with lower-case letters, digits, and inner '-' and '.'"),
            (
                !self.path.iter().all(is_path),
                "start its path with '/', and use lower-case letters, digits, '-' and '.'",
            ),
            (!(1..=30).contains(&self.timeout_seconds), "give it a timeout from 1 to 30 s"),
            (!self.is_changing && !self.targets.any(|_| true), "give it a target, with an operation"),
            (
                stage == Stage::Mutating && self.targets.any(deletes),
                "a deletion has nothing to mutate; use a validator",
            ),
            (self.tolerance.is_some_and(|(age, _)| age < LEAST_TOLERANCE), "tolerate a staleness of at least 10 s"),
        ];
        mistakes.into_iter().find(|(is_made, _)| *is_made).map_or(Ok(()), |(_, fix)| Err(self.mistake(fix)))
    }

    fn mistake(&self, fix: &str) -> Error {
        Error::internal(format!("the webhook {:?} cannot be declared so", self.name)).fix(fix)
    }

    /// Stops sparing the operator's namespace if it is for the operator's own CRDs, which no pod needs in order to start.
    pub(crate) fn settle_reach(&mut self, install: &Install, own_crds: &[&str]) -> Result<()> {
        let is_own = |target: &Target| own_crds.contains(&&*target.type_name());
        if self.reach != Reach::WatchedButOwn {
            return Ok(());
        }
        if !self.is_changing && self.targets.any(is_own) {
            self.reach = Reach::Watched;
            if self.targets.any(|target| !is_own(target)) {
                return Err(
                    self.mistake("give the operator's own CRDs a hook apart, since that covers its namespace too")
                );
            }
        } else if install.namespaces(&Scope::Watched) == install.namespaces(&Scope::Own) {
            let message =
                format!("the webhook {:?} spares {}, the only watched namespace", self.name, install.namespace);
            let fix = "give the operator another --namespace than the one it watches, or use Hook::everywhere";
            return Err(Error::internal(message).fix(fix));
        }
        Ok(())
    }

    /// Its entry in the manifests. It has no `caBundle` and no changing rules, so that applying it again undoes neither.
    pub(super) fn entry(&self, stage: Stage, install: &Install, mut client_config: Value) -> Value {
        let (mut namespaces, own) = (self.namespaces.clone(), [install.namespace.clone()].into());
        let watched = install.watch_namespaces.iter().cloned().collect();
        let watched = (!install.watch_namespaces.is_empty()).then(|| Expression::In(NAMESPACE_NAME.into(), watched));
        namespaces.extend(match self.reach {
            Reach::Watched => Vec::from_iter(watched),
            Reach::WatchedButOwn => {
                watched.into_iter().chain([Expression::NotIn(NAMESPACE_NAME.into(), own)]).collect()
            }
            Reach::Own => vec![Expression::In(NAMESPACE_NAME.into(), own)],
            Reach::Everywhere => Vec::new(),
        });
        client_config["service"]["path"] = json!(self.path_at(stage));
        let mut entry = json!({
            "name": self.full_name(install),
            "clientConfig": client_config,
            "admissionReviewVersions": ["v1"],
            "failurePolicy": if self.fails_open { "Ignore" } else { "Fail" },
            "matchPolicy": "Equivalent",
            "sideEffects": if self.has_side_effects { "NoneOnDryRun" } else { "None" },
            "timeoutSeconds": self.timeout_seconds,
        });
        for (field, selector) in [("namespaceSelector", namespaces), ("objectSelector", self.objects.clone())] {
            if !selector.selects_all() {
                entry[field] = json!(LabelSelector::from(selector));
            }
        }
        if !self.conditions.is_empty() {
            let condition = |(at, expression)| json!({"name": format!("condition-{at}"), "expression": expression});
            entry["matchConditions"] = (1..).zip(&self.conditions).map(condition).collect();
        }
        if !self.is_changing {
            entry["rules"] = json!(self.targets.rules());
        }
        if stage == Stage::Mutating {
            entry["reinvocationPolicy"] = json!("IfNeeded");
        }
        entry
    }
}
