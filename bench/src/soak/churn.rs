//! Tomcats and Webapps that come, change and go, and what must have become of them in the end.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use anyhow::{Result, ensure};
use fastrand::Rng;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::sleep;
use unwedge_testkit::TestOperator;

const GROUP: &str = "tomcatoperator.io";
const KINDS: [&str; 2] = ["Tomcat", "Webapp"];
/// Of each kind. A name is never used again, so that whatever is kept for each name shows as growth.
const LIVING: usize = 12;
const CHANGE_EVERY: Duration = Duration::from_secs(1);
const CHANGES_PER_ROLLOUT: usize = 6;

pub struct Churn<'a> {
    operator: &'a TestOperator,
    rng: Rng,
    /// The numbers in the names of the Tomcats, and of the Webapps.
    living: [[usize; LIVING]; 2],
    /// Those that the server accepted.
    pub changes: usize,
}

impl<'a> Churn<'a> {
    pub async fn start(operator: &'a TestOperator, rng: Rng) -> Result<Self> {
        let mut churn = Self { operator, rng, living: [std::array::from_fn(|slot| slot); 2], changes: 0 };
        for slot in 0..2 * LIVING {
            churn.put(slot / LIVING, slot % LIVING).await?;
        }
        Ok(churn)
    }

    /// A change that fails, as it does while the server is down, is dropped.
    pub async fn go_on(&mut self) -> Infallible {
        loop {
            for _ in 0..CHANGES_PER_ROLLOUT {
                sleep(CHANGE_EVERY).await;
                self.changes += usize::from(self.change().await.is_ok());
            }
            self.operator.roll_out_deployments().await.ok();
        }
    }

    async fn change(&mut self) -> Result<()> {
        let (kind, slot) = (self.rng.usize(..2), self.rng.usize(..LIVING));
        if self.rng.u8(..3) == 0 {
            match self.own(kind).delete(&name(self.living[kind][slot]), &Default::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                deleted => drop(deleted?),
            }
            self.living[kind][slot] += LIVING;
        }
        self.put(kind, slot).await
    }

    async fn put(&mut self, kind: usize, slot: usize) -> Result<()> {
        let (own, host) = (name(self.living[kind][slot]), name(self.living[0][self.rng.usize(..LIVING)]));
        let spec = match kind {
            0 => json!({"version": self.rng.u8(9..12), "replicas": self.rng.u8(1..4)}),
            _ => {
                json!({"tomcat": host, "contextPath": own, "url": format!("https://example.com/{}.war", self.rng.u32(..))})
            }
        };
        let object =
            json!({"apiVersion": format!("{GROUP}/v1"), "kind": KINDS[kind], "metadata": {"name": own}, "spec": spec});
        self.own(kind).patch(&own, &PatchParams::apply("soak").force(), &Patch::Apply(object)).await?;
        Ok(())
    }

    /// Fails unless the children and the status of each object follow from what is stored, and there is no other child.
    pub async fn check(&self) -> Result<()> {
        self.operator.roll_out_deployments().await?;
        let (tomcats, webapps) = (list(self.own(0)).await?, list(self.own(1)).await?);
        let deployments = list(self.api("apps", "Deployment")).await?;
        let mut services = list(self.api("", "Service")).await?;
        services.remove("kubernetes");
        let names = [&tomcats, &deployments, &services].map(|objects| Vec::from_iter(objects.keys()));
        ensure!(!tomcats.is_empty() && !webapps.is_empty(), "the objects are gone");
        ensure!(names[0] == names[1] && names[0] == names[2], "Tomcats, Deployments and Services are {names:?}");

        for (name, tomcat) in &tomcats {
            let (spec, pod) = (&tomcat["spec"], &deployments[name]["spec"]["template"]["spec"]);
            let hosted = webapps.values().filter(|webapp| webapp["spec"]["tomcat"] == *name);
            let downloads = pod["initContainers"].as_array().into_iter().flatten();
            let found = json!({
                "image": pod["containers"][0]["image"],
                "replicas": [deployments[name]["spec"]["replicas"], tomcat["status"]["readyReplicas"]],
                "urls": sorted(downloads.filter_map(|container| container["command"].as_array()?.last())),
                "ready": readiness(tomcat),
            });
            let wanted = json!({
                "image": format!("tomcat:{}", spec["version"]),
                "replicas": [spec["replicas"], spec["replicas"]],
                "urls": sorted(hosted.map(|webapp| &webapp["spec"]["url"])),
                "ready": "True",
            });
            ensure!(found == wanted, "Tomcat {name} has {found}, and should have {wanted}");
        }
        for (name, webapp) in &webapps {
            let found = json!([readiness(webapp), webapp["status"]["deployedArtifact"]]);
            let is_hosted = tomcats.keys().any(|tomcat| webapp["spec"]["tomcat"] == *tomcat);
            let wanted =
                if is_hosted { json!(["True", webapp["spec"]["url"]]) } else { json!(["TomcatMissing", null]) };
            ensure!(found == wanted, "Webapp {name} has {found}, and should have {wanted}");
        }
        Ok(())
    }

    fn own(&self, kind: usize) -> Api<DynamicObject> {
        self.api(GROUP, KINDS[kind])
    }

    fn api(&self, group: &str, kind: &str) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        Api::default_namespaced_with(self.operator.plane().client_without_retries(), &resource)
    }
}

fn name(number: usize) -> String {
    format!("n{number}")
}

async fn list(api: Api<DynamicObject>) -> Result<BTreeMap<String, Value>> {
    let objects = api.list(&Default::default()).await?;
    Ok(objects.into_iter().map(|object| (object.metadata.name.clone().unwrap_or_default(), json!(object))).collect())
}

fn sorted<'a>(texts: impl Iterator<Item = &'a Value>) -> Vec<&'a str> {
    let mut texts: Vec<_> = texts.filter_map(Value::as_str).collect();
    texts.sort_unstable();
    texts
}

/// `True`, or the reason why not. None if the status is for an earlier generation.
fn readiness(object: &Value) -> Option<&Value> {
    let ready = object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == "Ready")?;
    let is_current = object["status"]["observedGeneration"] == object["metadata"]["generation"];
    is_current.then(|| &ready[if ready["status"] == "True" { "status" } else { "reason" }])
}
