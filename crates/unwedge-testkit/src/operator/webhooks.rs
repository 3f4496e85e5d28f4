//! Wires an operator's webhooks to a plane that has no pods.

use anyhow::{Context, Result, ensure};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{Router, TestOperator};
use crate::{ADMIN, ControlPlane};

/// A user who can store what any of the operator's webhooks would refuse.
pub(crate) const UNCHECKED: &str = "unwedge-unchecked";

/// Points the webhooks' Service at a router. Its port changes too, since 443 takes root. None if there are no webhooks.
pub(super) async fn wire(
    plane: &ControlPlane,
    manifests: &mut [DynamicObject],
    router: Option<Router>,
) -> Result<Option<Router>> {
    let is_the_service = |object: &&mut DynamicObject| object.data["spec"]["ports"][0]["targetPort"] == "webhooks";
    let Some(service) = manifests.iter_mut().find(is_the_service) else { return Ok(None) };
    let router = match router {
        Some(router) => router,
        None => Router::start(plane.http().clone()).await?,
    };
    let name = service.name_any();
    let (host, port) = (router.address().ip(), router.address().port());
    service.data["spec"] = json!({"type": "ExternalName", "externalName": host, "ports": [{"port": port}]});
    let callers = manifests.iter_mut().flat_map(|object| callers(&mut object.data));
    callers
        .filter(|caller| caller["service"]["name"] == name)
        .for_each(|caller| caller["service"]["port"] = json!(port));
    Ok(Some(router))
}

/// Validators no longer see the admin's requests. Mutators do, since samples may need their defaults, and fail open.
/// Neither sees those of [`UNCHECKED`].
pub(super) fn spare_admin(manifest: &mut DynamicObject) {
    let is_mutating = is_mutating(manifest);
    let spared = if is_mutating { &[UNCHECKED][..] } else { &[UNCHECKED, ADMIN] };
    let others = json!({"name": "not-the-kit", "expression": format!("!(request.userInfo.username in {spared:?})")});
    for hook in manifest.data.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        if is_mutating {
            (hook["failurePolicy"], hook["timeoutSeconds"]) = (json!("Ignore"), json!(1));
        }
        let conditions = hook["matchConditions"].as_array().into_iter().flatten();
        hook["matchConditions"] = conditions.chain([&others]).cloned().collect();
    }
}

pub(super) fn is_mutating(manifest: &DynamicObject) -> bool {
    manifest.types.as_ref().is_some_and(|types| types.kind.starts_with("Mutating"))
}

/// The places in a configuration, a CRD or an APIService that name a Service and its CA.
fn callers(object: &mut Value) -> Vec<&mut Value> {
    const OF_A_CRD: &str = "/spec/conversion/webhook/clientConfig";
    let found: Vec<_> = if object["webhooks"].is_array() {
        object["webhooks"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter_map(|hook| hook.get_mut("clientConfig"))
            .collect()
    } else {
        let place = if object.pointer(OF_A_CRD).is_some() { OF_A_CRD } else { "/spec" };
        object.pointer_mut(place).into_iter().collect()
    };
    found.into_iter().filter(|caller| caller["service"].is_object()).collect()
}

impl TestOperator {
    /// What stands in for the Service of its webhooks. All replicas share it.
    pub fn router(&self) -> Result<&Router> {
        self.install.router.as_ref().context("the operator has no webhooks")
    }

    /// Waits until all that calls its webhooks has a CA, and the API server has taken that in.
    pub(super) async fn trusted(&self) -> Result<()> {
        let options = &self.install.options;
        let is_mounted =
            options.flags.iter().chain(&options.run_flags).any(|flag| flag.starts_with("--webhook-cert-path"));
        for (id, manifest) in self.install.objects.iter().zip(&self.install.manifests) {
            if is_mounted || callers(&mut manifest.data.clone()).is_empty() {
                continue;
            }
            let is_trusting = async || {
                let Some(mut found) = id.api(self.client()).get_opt(&id.name).await? else { return Ok(Some(())) };
                ensure!(
                    callers(&mut found.data).iter().all(|caller| caller["caBundle"].is_string()),
                    "it has no caBundle"
                );
                let available = &found.data["status"]["conditions"][0];
                ensure!(id.resource.kind != "APIService" || available["status"] == "True", "it says {available}");
                Ok(Some(()))
            };
            self.process()?.eventually(&format!("to be trusted by {id}"), is_trusting).await?;
        }
        self.plane().admission_settled().await
    }
}
