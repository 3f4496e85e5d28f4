//! The Service and the configurations: what the manifests ship, and the controller that keeps their rules right.

use futures::stream;
use k8s_openapi::{
    Resource,
    api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
};
use kube::core::DynamicObject;
use serde_json::{Value, json};

use super::{Hook, Stage};
use crate::{
    cache::Watch,
    client::Rule,
    controller::{Context, Handler, Install, Outcome, Reader, Setup},
    error::{Error, Result},
    key::Key,
    names::{is_dns_subdomain, is_service_name},
};

const GROUP: &str = "admissionregistration.k8s.io";
pub(crate) const SERVICE_PORT: u16 = 443;
const REAPPLY: &str = "to have it back, apply the operator's manifests again";

/// The names of what the manifests hold for webhooks. See [`Operator::webhook_names`](crate::Operator::webhook_names).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Names {
    /// The Service. The default is `NAME-webhook`, where `NAME` is the operator's.
    pub service: String,
    /// The MutatingWebhookConfiguration. The default is `NAME`.
    pub mutating_configuration: String,
    /// The ValidatingWebhookConfiguration. The default is `NAME`.
    pub validating_configuration: String,
}

impl Names {
    pub(crate) fn of(Install { name, .. }: &Install) -> Self {
        Self {
            service: format!("{name}-webhook"),
            mutating_configuration: name.clone(),
            validating_configuration: name.clone(),
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let dotted = [&self.mutating_configuration, &self.validating_configuration];
        let bad = dotted.into_iter().find(|name| !is_dns_subdomain(name));
        let is_service = is_service_name(&self.service);
        bad.or((!is_service).then_some(&self.service)).map_or(Ok(()), |bad| {
            let error = Error::internal(format!("{bad:?} cannot name a part of the webhooks"));
            Err(error.fix(
                "use up to 63 lower-case letters, digits and inner dashes, and start a Service's name with a letter",
            ))
        })
    }

    pub(crate) fn configuration(&self, stage: Stage) -> &str {
        match stage {
            Stage::Mutating => &self.mutating_configuration,
            Stage::Validating => &self.validating_configuration,
        }
    }

    pub(crate) fn client_config(&self, install: &Install) -> Value {
        json!({"service": {"namespace": install.namespace, "name": self.service, "port": SERVICE_PORT}})
    }
}

/// Keeps one configuration's rules and addresses as they are declared.
///
/// Selectors, timeouts and failure policies are left to the admin, who may need them in an emergency, and so is
/// whether the configuration and each of its entries exist.
pub(crate) struct Registration {
    kind: &'static str,
    name: String,
    /// Each with its entry in the manifests.
    hooks: Vec<(Hook, Value)>,
    configurations: Reader<Value>,
    api: kube::Api<DynamicObject>,
}

impl Registration {
    pub fn set_up(setup: &mut Setup, stage: Stage, hooks: Vec<Hook>, names: &Names, install: &Install) -> Self {
        let (kind, watch) = match stage {
            Stage::Mutating => {
                (MutatingWebhookConfiguration::KIND, Watch::<MutatingWebhookConfiguration>::all().decode_as())
            }
            Stage::Validating => {
                (ValidatingWebhookConfiguration::KIND, Watch::<ValidatingWebhookConfiguration>::all().decode_as())
            }
        };
        let resource = kube::core::ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk(GROUP, "v1", kind));
        let name = names.configuration(stage).to_owned();
        let entries: Vec<_> =
            hooks.iter().map(|hook| hook.entry(stage, install, names.client_config(install))).collect();
        setup.ships(
            json!({"apiVersion": resource.api_version, "kind": kind, "metadata": {"name": name}, "webhooks": entries}),
        );
        setup.concurrency(1);
        let configurations = setup.reads(watch.named(&name));
        for hook in hooks.iter().filter(|hook| hook.is_changing) {
            let (targets, key) = (hook.targets.clone(), Key::from(&name));
            setup.stream(&format!("targets-of-{}", hook.name), move || {
                let keys = stream::unfold((targets.changes(), key.clone()), async |(mut changes, key)| {
                    changes.changed().await.ok().map(|()| (Ok(key.clone()), (changes, key)))
                });
                std::future::ready(Ok(keys))
            });
        }
        setup.trigger(&Self::controller_name(stage)).enqueue(&name);
        let client = setup.client([Rule::run_time(GROUP, &resource.plural, &["patch"]).everywhere().named(&name)]);
        let (api, hooks) = (kube::Api::all_with(client, &resource), hooks.into_iter().zip(entries).collect());
        Self { kind, name, hooks, configurations, api }
    }

    pub fn controller_name(stage: Stage) -> String {
        format!("webhook-rules-{}", stage.verb())
    }
}

impl Handler for Registration {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let Self { kind, name, .. } = self;
        let waiting = |reason, message: String| Error::internal(message).reason(reason).waiting();
        let Some(found) = self.configurations.get(cx, name)? else {
            if self.hooks.iter().all(|(hook, _)| hook.is_optional) {
                return Ok(Outcome::Done);
            }
            return Err(waiting("WebhooksOff", format!("there is no {kind} {name}, so its webhooks are not called"))
                .fix(REAPPLY));
        };
        let (mut entries, mut lack) = (found["webhooks"].clone(), None);
        for (hook, declared) in &self.hooks {
            let Some(entry) =
                entries.as_array_mut().into_iter().flatten().find(|entry| entry["name"] == declared["name"])
            else {
                if !hook.is_optional {
                    let message = format!("the {kind} {name} has no entry {}", declared["name"]);
                    lack = Some(waiting("WebhooksOff", message).fix(REAPPLY));
                }
                continue;
            };
            // One with a URL was pointed elsewhere on purpose. The port goes with the Service, which is the admin's.
            if let Some(service) = entry["clientConfig"].get_mut("service").filter(|service| service.is_object()) {
                for field in ["namespace", "name", "path"] {
                    service[field] = declared["clientConfig"]["service"][field].clone();
                }
            }
            match hook.targets.rules() {
                Some(rules) if rules.is_empty() => drop(entry.as_object_mut().map(|entry| entry.remove("rules"))),
                Some(rules) => entry["rules"] = rules.into(),
                None => {
                    lack = Some(waiting(
                        "TargetsUnknown",
                        format!("the targets of the webhook {} have not been set yet", hook.name),
                    ))
                }
            }
        }
        if entries != found["webhooks"] {
            let patch =
                json!({"metadata": {"resourceVersion": found["metadata"]["resourceVersion"]}, "webhooks": entries});
            self.api.patch_metadata(name, &Default::default(), &kube::api::Patch::Merge(patch)).await?;
            tracing::info!("updated the {kind}");
        }
        lack.map_or(Ok(Outcome::Done), Err)
    }
}
