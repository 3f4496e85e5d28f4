//! `hnc-manager`.
//!
//! | Controller | Its keys | Runs on |
//! |---|---|---|
//! | `types` | `config` | Every replica |
//! | `access` | `access` | Every replica |
//! | `config` | `config` | The leader |
//! | `hierarchy` | Namespaces | The leader |
//! | `anchor` | Anchors | The leader |
//! | `copy-TYPE` | Namespaces | The leader |
//! | `quota`, with `--enable-hrq` | Namespaces | The leader |
//! | `quota-ledger`, with `--enable-hrq` | Namespaces that have limits | The leader |

mod access;
mod admission;
mod anchors;
mod chart;
mod finalizers;
mod flags;
mod hierarchy;
mod listing;
mod manifests;
mod metrics;
mod propagation;
mod quotas;
mod server;
mod summary;
mod types;
mod view;

use std::{cell::OnceCell, process::ExitCode, rc::Rc, sync::Arc};

use flags::{CommandLine, Flags};
use metrics::Metrics;
use propagation::Propagation;
use types::{Registry, Resolved, Synced};
use unwedge::{Error, Operator, Result, webhook::Targets};
use view::{Indexes, View};

use crate::{api::Mode, forest::Policy, objects::Type};

/// The name of the ServiceAccount and the Lease, which all Deployments share.
const NAME: &str = "hnc-controller-manager";

/// What the controllers and webhooks have in common.
#[derive(Clone)]
struct Shared {
    policy: Arc<Policy>,
    /// Admission's.
    view: View,
    indexes: Indexes,
    registry: Registry,
    /// What the webhook for objects is called for.
    targets: Targets,
    metrics: Arc<Metrics>,
}

impl Shared {
    fn resolved(&self) -> Result<Arc<Resolved>> {
        let resolved = Some(self.registry.get()).filter(|resolved| resolved.spec.is_some());
        resolved.ok_or_else(|| Error::new("the types that are propagated are not known yet").reason("TypesUnknown"))
    }
}

/// Filled by the first controller's set-up, for those after it.
#[derive(Clone, Default)]
struct Later(Rc<OnceCell<Shared>>);

impl Later {
    fn get(&self) -> Shared {
        self.0.get().expect("set-up functions run in the order of their registration").clone()
    }
}

/// The whole program.
#[must_use]
pub fn main() -> ExitCode {
    match CommandLine::parse(std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned())) {
        Ok(line) => {
            let (mut op, args) = (operator(&line.flags), line.for_the_library());
            op.chart(chart::hncs(&line.flags));
            op.edit_manifests(move |objects| manifests::as_hncs(objects, &line));
            op.main_with_args(args)
        }
        Err(complaint) => {
            eprintln!("hnc-manager: {complaint}");
            ExitCode::from(2)
        }
    }
}

fn operator(flags: &Flags) -> Operator {
    let (mut op, later) = (Operator::new(NAME), Later::default());
    let (policy, targets) = (Arc::new(flags.policy.clone()), Targets::default());
    admission::declare(&mut op, &later, &policy, &targets, &flags.account());
    op.webhook_names(|_, names| {
        names.service = "hnc-webhook-service".into();
        names.mutating_configuration = "hnc-mutating-webhook-configuration".into();
        names.validating_configuration = "hnc-validating-webhook-configuration".into();
    });
    op.webhook_certificate(|_, certificate| certificate.secret("hnc-webhook-server-cert").ca_name("hnc-ca"));
    if !flags.has_certificate() {
        op.webhooks_served_elsewhere();
    }
    let (metrics, shared) = (Arc::new(Metrics::new(&mut op, flags.suppress_object_tags)), later.clone());
    op.controller(types::CONTROLLER, move |c| {
        let (view, registry) = (View::for_admission(c, &policy), Registry::default());
        for r#type in Type::enforced().into_iter().filter(|it| policy.rbac_mode(&it.plural) == Mode::Ignore) {
            registry.enforce(Synced { r#type, mode: Mode::Ignore, objects: None });
        }
        let indexes = Indexes::new(c, &view);
        types::Types::new(c, shared.0.get_or_init(|| Shared { policy, view, indexes, registry, targets, metrics }))
    });
    let shared = later.clone();
    op.controller(access::CONTROLLER, move |c| access::Access::new(c, &shared.get()));
    let (shared, workers) = (later.clone(), flags.max_reconciles.into());
    op.controller("hierarchy", move |c| {
        c.concurrency(workers);
        hierarchy::Hierarchies::new(c, &shared.get())
    });
    let (shared, has_quotas) = (later.clone(), flags.enable_hrq);
    op.controller(anchors::CONTROLLER, move |c| anchors::Anchors::new(c, &shared.get(), has_quotas));
    for r#type in Type::enforced() {
        let (shared, mode) = (later.clone(), flags.policy.rbac_mode(&r#type.plural));
        if mode == Mode::Ignore {
            continue;
        }
        op.controller(&types::controller_name(&r#type), move |c| {
            let propagation = Propagation::new(c, &shared.get(), &r#type, None);
            shared.get().registry.enforce(Synced { r#type, mode, objects: Some(propagation.objects.clone()) });
            propagation
        });
    }
    if flags.enable_hrq {
        quotas::declare(&mut op, &later, flags.hrq_sync_interval);
    }
    if flags.enable_subtree_listing {
        listing::declare(&mut op, &later);
    }
    op.controller(summary::CONTROLLER, move |c| summary::Summary::new(c, &later.get()));
    op
}
