//! Makes a server, a certificate, controllers and manifests of what was declared.

use std::sync::Arc;

use rustls::server::danger::ClientCertVerifier;
use serde_json::{Value, json};

use super::{Declared, Needs, Parts, running::Running};
use crate::{
    certs::{BundleTarget, Certificate},
    controller::{Blueprint, Draft, Env, Setup, Sources},
    error::{Error, Result},
    names::{is_dns_label, is_dns_subdomain},
    webhook::{
        ApiHandler, Conversion, Hook, Names, Stage,
        admission::{Admission, Decider},
        aggregated::{self, Aggregated},
        gate::Gate,
        registration::{Registration, SERVICE_PORT},
        server::{Endpoint, Metrics, Purpose, Route, Server},
    },
};

type Build<T> = Box<dyn FnOnce(&mut Setup) -> T>;
/// It runs after the controllers are set up, so that it can name them.
type SetUp = Box<dyn FnOnce(&mut Vec<Blueprint>) -> Result<Box<dyn Endpoint>>>;

pub(super) struct Assembly {
    pub env: Arc<Env>,
    pub names: Names,
    pub clients: Option<Arc<dyn ClientCertVerifier>>,
    hooks: Vec<(Stage, Hook)>,
    routes: Vec<(String, Purpose, SetUp)>,
    /// What is to hold the CA.
    callers: Vec<BundleTarget>,
    crds: Vec<super::Crd>,
    api_services: Vec<Value>,
}

impl Assembly {
    /// None if they are served elsewhere.
    pub fn run(declared: Declared, parts: &mut Parts<'_>) -> Result<Option<Running>> {
        let (env, install) = (parts.env.clone(), &parts.env.install);
        let mut names = Names::of(install);
        declared.rename.into_iter().for_each(|rename| rename(&install.name, &mut names));
        names.validate()?;
        let (clients, hooks, routes, callers, crds, api_services) = Default::default();
        let mut all = Self { env, names, clients, hooks, routes, callers, crds, api_services };
        declared.webhooks.into_iter().try_for_each(|declare| declare(&mut all))?;
        let own_crds: Vec<_> =
            parts.crds.iter().chain(&all.crds).filter_map(|it| it.metadata.name.as_deref()).collect();
        all.hooks.iter_mut().try_for_each(|(_, hook)| hook.settle_reach(install, &own_crds))?;
        all.hooks.iter_mut().for_each(|(_, hook)| hook.is_optional |= declared.is_served_elsewhere);
        all.register(Stage::Mutating, BundleTarget::MutatingWebhooks, &mut parts.drafts)?;
        all.register(Stage::Validating, BundleTarget::ValidatingWebhooks, &mut parts.drafts)?;
        if declared.is_served_elsewhere {
            parts.set_up_controllers()?;
            parts.blueprints.iter_mut().for_each(|it| it.objects.retain(|object| !object["webhooks"].is_array()));
            return Ok(None);
        }

        let mut certificate = all.callers.into_iter().fold(Certificate::new("webhook"), Certificate::publish_to);
        if let Some(adjust) = declared.adjust_certificate {
            certificate = adjust(&install.name, certificate);
            if certificate.has_other_service_than(&all.names.service) {
                let error = Error::internal("the webhooks' certificate is for another Service than theirs");
                return Err(error.fix("name the Service with Operator::webhook_names alone"));
            }
        }
        let certificate = parts.files.apply_to(certificate.service(&all.names.service));
        let mount = certificate.mount(&install.name, &install.namespace);
        let certificate = certificate.declare(&mut parts.drafts);

        parts.set_up_controllers()?;
        let (metrics, mut routes) = (Metrics::new(parts.metrics), Vec::new());
        for (path, purpose, set_up) in all.routes {
            routes.push(Route::new(path, purpose, set_up(&mut parts.blueprints)?, &all.env.health, &metrics));
        }
        parts.crds.retain(|crd| !all.crds.iter().any(|converted| converted.metadata.name == crd.metadata.name));
        parts.crds.append(&mut all.crds);
        let ports = json!([{"name": "webhooks", "port": SERVICE_PORT, "targetPort": "webhooks"}]);
        let metadata = json!({"name": all.names.service, "namespace": all.env.install.namespace});
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": ports}});
        let needs = Needs { service, api_services: all.api_services, mount, flags: parts.files.flags().collect() };
        Ok(Some(Running::new(all.env, Server::new(routes)?, certificate, all.clients, needs)))
    }

    pub fn admission(&mut self, stage: Stage, hook: Hook, build: Build<Decider>) -> Result<()> {
        hook.validate(stage)?;
        self.hooks.push((stage, hook.clone()));
        let (env, path) = (self.env.clone(), hook.path_at(stage));
        let set_up: SetUp = Box::new(move |blueprints| {
            let name = format!("{}-{}", stage.verb(), hook.name);
            let (handler, sources, blueprint) = Sources::set_up(&env, &name, &hook.after, build)?;
            blueprints.push(blueprint);
            Ok(Box::new(Admission { gate: Gate::new(sources, hook.tolerance), hook, handler }))
        });
        self.routes.push((path, Purpose::Admission, set_up));
        Ok(())
    }

    pub fn conversion(&mut self, conversion: Conversion) -> Result<()> {
        let (mut crd, path) = (conversion.crd()?, format!("/convert/{}", conversion.name()));
        let mut client_config = self.names.client_config(&self.env.install);
        client_config["service"]["path"] = json!(path);
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client_config});
        crd.spec.conversion = serde_json::from_value(json!({"strategy": "Webhook", "webhook": webhook}))?;
        self.crds.push(crd);
        self.callers.push(BundleTarget::Conversion(conversion.name().into()));
        self.routes.push((path, Purpose::Conversion, Box::new(|_| Ok(Box::new(conversion)))));
        Ok(())
    }

    pub fn api_service<H: ApiHandler>(
        &mut self,
        group: &str,
        version: &str,
        build: impl FnOnce(&mut Setup) -> H + 'static,
    ) -> Result<()> {
        let (env, name) = (self.env.clone(), format!("{version}.{group}"));
        if !is_dns_label(version) || !is_dns_subdomain(group) {
            let error = Error::internal(format!("{name:?} cannot name an APIService"));
            return Err(error.fix("give a group such as metrics.example.com, and a version such as v1"));
        }
        let mut spec = self.names.client_config(&env.install);
        (spec["group"], spec["version"]) = (json!(group), json!(version));
        (spec["groupPriorityMinimum"], spec["versionPriority"]) = (json!(1000), json!(15));
        self.api_services.push(json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": name}, "spec": spec}));
        self.callers.push(BundleTarget::ApiService(name.clone()));
        let set_up: SetUp = Box::new(move |blueprints| {
            let ((trust, handler), sources, blueprint) =
                Sources::set_up(&env, &name, &[], |c| (aggregated::trust(c), build(c)))?;
            blueprints.push(blueprint);
            Ok(Box::new(Aggregated { handler, trust, gate: Gate::new(sources, None) }))
        });
        self.routes.push((format!("/apis/{group}/{version}"), Purpose::Api, set_up));
        Ok(())
    }

    fn register(&mut self, stage: Stage, caller: fn(String) -> BundleTarget, drafts: &mut Vec<Draft>) -> Result<()> {
        let hooks: Vec<_> = self.hooks.iter().filter(|(at, _)| *at == stage).map(|(_, hook)| hook.clone()).collect();
        let (names, install) = (self.names.clone(), self.env.install.clone());
        let mut seen = foldhash::HashSet::default();
        if let Some(twice) = hooks.iter().find(|hook| !seen.insert(hook.full_name(&install))) {
            return Err(Error::internal(format!("two webhooks are named {}", twice.name)).fix("give each its own name"));
        }
        if !hooks.is_empty() {
            self.callers.push(caller(names.configuration(stage).into()));
            let name = Registration::controller_name(stage);
            drafts.push(Draft::new(&name, move |c| Registration::set_up(c, stage, hooks, &names, &install)));
        }
        Ok(())
    }
}
