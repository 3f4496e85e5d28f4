//! Short words for a cluster that runs the manager. An object is named `KIND NAMESPACE/NAME` or `KIND NAME`.

use std::fmt::Debug;

use anyhow::{Result, bail, ensure};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch},
};
use serde_json::{Value, json};
use unwedge_testkit::{OperatorBuilder, TestOperator, until};

pub const INHERITED_FROM: &str = "hnc.x-k8s.io/inherited-from";
pub const INCLUDED: &str = "hnc.x-k8s.io/included-namespace";
pub const SUBNAMESPACE_OF: &str = "hnc.x-k8s.io/subnamespace-of";
pub const EXTERNAL: &str = "hnc.x-k8s.io/managed-by";
const RBAC: &str = "rbac.authorization.k8s.io";

pub fn manager() -> OperatorBuilder {
    TestOperator::builder(env!("CARGO_BIN_EXE_hnc-manager"))
}

pub async fn start(builder: OperatorBuilder) -> Result<(TestOperator, User)> {
    let operator = builder.start().await?;
    operator.ready().await?;
    let admin = User(operator.client());
    if operator.router().is_ok() {
        guards(&operator, "roles").await?;
    }
    Ok((operator, admin))
}

/// Waits until the webhook for objects is called for a type.
pub async fn guards(operator: &TestOperator, plural: &str) -> Result<()> {
    let admin = User(operator.client());
    until("the webhook's rules", async || {
        let hooks = admin.get("Webhooks hnc-validating-webhook-configuration").await?["webhooks"].take();
        let objects = hooks.as_array().into_iter().flatten().filter(|hook| hook["name"] == "objects.hnc.x-k8s.io");
        Ok(objects
            .filter_map(|hook| hook["rules"].as_array())
            .flatten()
            .any(|rule| rule["resources"] == json!([plural])))
    })
    .await?;
    operator.plane().admission_settled().await
}

/// Waits until no pass is due or under way. What has not happened by then, for changes already seen, will not.
pub async fn idle(operator: &TestOperator) -> Result<()> {
    until("the manager to be idle", async || {
        let status = operator.status().await?;
        Ok(status.controllers.iter().all(|controller| controller.queued == 0 && controller.running.is_empty()))
    })
    .await
}

/// The manager's writes so far, but those that any operator makes.
pub fn writes(operator: &TestOperator) -> Result<Vec<String>> {
    let is_own = |resource: &str| resource != "leases" && !resource.ends_with("reviews");
    let writes = operator.requests()?.into_iter().filter(|it| it.is_write() && is_own(&it.resource));
    Ok(writes.map(|it| format!("{} {} {}/{}", it.verb, it.resource, it.namespace, it.name)).collect())
}

pub fn tree_label(namespace: &str) -> String {
    format!("{namespace}.tree.hnc.x-k8s.io/depth")
}

pub fn labels(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

pub fn annotations(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

/// Adds or removes somebody else's finalizer.
pub fn held(is_held: bool) -> Value {
    json!({"metadata": {"finalizers": is_held.then_some(["example.com/hold"])}})
}

pub fn selector(word: &str, value: &str) -> Value {
    annotations(json!({format!("propagate.hnc.x-k8s.io/{word}"): value}))
}

pub fn binding(role: &str, user: &str) -> Value {
    let subject = json!({"apiGroup": RBAC, "kind": "User", "name": user});
    json!({"roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}, "subjects": [subject]})
}

#[track_caller]
pub fn denied<T: Debug>(result: Result<T>, code: u16, fragment: &str) {
    match result.as_ref().map_err(|error| error.downcast_ref()) {
        Err(Some(kube::Error::Api(status))) if status.code == code && status.message.contains(fragment) => {}
        _ => panic!("expected {code} with {fragment:?}, and got {result:?}"),
    }
}

pub struct User(pub Client);

impl User {
    /// Somebody with no rights but those that a test grants.
    pub fn named(operator: &TestOperator, name: &str) -> Result<Self> {
        operator.plane().client_as(name, &[]).map(Self)
    }

    fn locate<'a>(&self, object: &'a str) -> (Api<DynamicObject>, ApiResource, &'a str) {
        let (word, path) = object.split_once(' ').expect("KIND and a name");
        let (group, version, kind) = match word {
            "Hierarchy" => ("hnc.x-k8s.io", "v1alpha2", "HierarchyConfiguration"),
            "Anchor" => ("hnc.x-k8s.io", "v1alpha2", "SubnamespaceAnchor"),
            "Config" => ("hnc.x-k8s.io", "v1alpha2", "HNCConfiguration"),
            "Quota" => ("hnc.x-k8s.io", "v1alpha2", "HierarchicalResourceQuota"),
            "Role" | "RoleBinding" | "ClusterRole" => (RBAC, "v1", word),
            "Webhooks" => ("admissionregistration.k8s.io", "v1", "ValidatingWebhookConfiguration"),
            "Mutators" => ("admissionregistration.k8s.io", "v1", "MutatingWebhookConfiguration"),
            "Crd" => ("apiextensions.k8s.io", "v1", "CustomResourceDefinition"),
            "Cat" => ("example.com", "v1", "Cat"),
            "Cat2" => ("example.com", "v2", "Cat"),
            _ => ("", "v1", word),
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        match path.split_once('/').or((word == "Hierarchy").then_some((path, "hierarchy"))) {
            Some((namespace, name)) => (Api::namespaced_with(self.0.clone(), namespace, &resource), resource, name),
            None => (Api::all_with(self.0.clone(), &resource), resource, path),
        }
    }

    pub async fn create(&self, object: &str, mut body: Value) -> Result<Value> {
        let (api, resource, name) = self.locate(object);
        (body["apiVersion"], body["kind"]) = (json!(resource.api_version), json!(resource.kind));
        body["metadata"]["name"] = json!(name);
        Ok(json!(api.create(&Default::default(), &serde_json::from_value(body)?).await?))
    }

    pub async fn patch(&self, object: &str, patch: Value) -> Result<Value> {
        let (api, _, name) = self.locate(object);
        Ok(json!(api.patch(name, &Default::default(), &Patch::Merge(patch)).await?))
    }

    pub async fn patch_subresource(&self, object: &str, subresource: &str, patch: Value) -> Result<Value> {
        let (api, _, name) = self.locate(object);
        Ok(json!(api.patch_subresource(subresource, name, &Default::default(), &Patch::Merge(patch)).await?))
    }

    /// Puts a namespace to `finalize`, which takes no patches, after an edit.
    pub async fn finalize(&self, name: &str, edit: impl FnOnce(&mut Value)) -> Result<Value> {
        let mut namespace = self.get(&format!("Namespace {name}")).await?;
        namespace["metadata"]["resourceVersion"].take();
        edit(&mut namespace);
        let request = http::Request::put(format!("/api/v1/namespaces/{name}/finalize"));
        Ok(self.0.request(request.body(namespace.to_string().into())?).await?)
    }

    pub async fn delete(&self, object: &str) -> Result<()> {
        let (api, _, name) = self.locate(object);
        Ok(api.delete(name, &Default::default()).await.map(drop)?)
    }

    /// Null if there is none.
    pub async fn get(&self, object: &str) -> Result<Value> {
        let (api, _, name) = self.locate(object);
        Ok(json!(api.get_opt(name).await?))
    }

    /// Of `KIND NAMESPACE/`, or of `KIND ` everywhere.
    pub async fn list(&self, place: &str) -> Result<Vec<Value>> {
        Ok(self.locate(place).0.list(&Default::default()).await?.iter().map(|object| json!(object)).collect())
    }

    /// Waits until what `look` finds in the object is `expected`.
    pub async fn sees(&self, object: &str, look: impl Fn(&Value) -> Value, expected: Value) -> Result<()> {
        until(&format!("{object} to have {expected}"), async || {
            let found = look(&self.get(object).await?);
            ensure!(found == expected, "it has {found}");
            Ok(true)
        })
        .await
    }

    pub async fn has(&self, object: &str, pointer: &str, expected: Value) -> Result<()> {
        self.sees(object, |it| it.pointer(pointer).cloned().unwrap_or_default(), expected).await
    }

    pub async fn gone(&self, object: &str) -> Result<()> {
        self.has(object, "", Value::Null).await
    }

    pub async fn inherits(&self, object: &str, from: &str) -> Result<()> {
        self.sees(object, |it| it["metadata"]["labels"][INHERITED_FROM].clone(), json!(from)).await
    }

    pub async fn has_reasons(&self, object: &str, reasons: &[&str]) -> Result<()> {
        let all = |it: &Value| {
            it["status"]["conditions"].as_array().into_iter().flatten().map(|it| it["reason"].clone()).collect()
        };
        self.sees(object, all, json!(reasons)).await
    }

    pub async fn has_depths(&self, namespace: &str, depths: Value) -> Result<()> {
        let found = |it: &Value| {
            let labels = it["metadata"]["labels"].as_object().into_iter().flatten();
            let depth = |(key, value): (&String, &Value)| {
                Some((key.strip_suffix(&tree_label(""))?.to_owned(), json!(value.as_str()?.parse::<u8>().ok()?)))
            };
            labels.filter_map(depth).collect()
        };
        self.sees(&format!("Namespace {namespace}"), found, depths).await
    }

    pub async fn has_event(&self, namespace: &str, name: &str, reason: &str, fragment: &str) -> Result<()> {
        until(&format!("the event {reason} on {namespace}/{name}"), async || {
            Ok(self.list(&format!("Event {namespace}/")).await?.iter().any(|it| {
                (it["reason"] == reason && it["involvedObject"]["name"] == name && it["type"] == "Warning")
                    && it["source"]["component"] == "hnc.x-k8s.io"
                    && it["message"].as_str().is_some_and(|message| message.contains(fragment))
            }))
        })
        .await
    }

    /// Creates roots, and waits until the manager has seen them.
    pub async fn roots(&self, names: &[&str]) -> Result<()> {
        for name in names {
            self.create(&format!("Namespace {name}"), json!({})).await?;
            self.has_depths(name, json!({*name: 0})).await?;
        }
        Ok(())
    }

    pub async fn set(&self, namespace: &str, spec: Value) -> Result<Value> {
        let (object, body) = (format!("Hierarchy {namespace}"), json!({"spec": spec}));
        match self.get(&object).await?.is_null() {
            true => self.create(&object, body).await,
            false => self.patch(&object, body).await,
        }
    }

    pub async fn set_parent(&self, child: &str, parent: &str) -> Result<Value> {
        self.set(child, json!({"parent": parent})).await
    }

    /// Each is `PARENT>CHILD` for a new full namespace, or `PARENT/CHILD` for a subnamespace. Waits for each.
    pub async fn grow(&self, links: &[&str]) -> Result<()> {
        for link in links {
            let Some((parent, child)) = link.split_once(['>', '/']) else { bail!("{link} is no link") };
            if link.contains('>') {
                self.roots(&[child]).await?;
                self.set_parent(child, parent).await?;
            } else {
                self.create(&format!("Anchor {link}"), json!({})).await?;
                self.has(&format!("Hierarchy {child}"), "/spec/parent", json!(parent)).await?;
            }
            self.is_parent(parent, child).await?;
        }
        Ok(())
    }

    pub async fn is_parent(&self, parent: &str, child: &str) -> Result<()> {
        let has_it =
            |it: &Value| json!(it["status"]["children"].as_array().is_some_and(|all| all.contains(&json!(child))));
        self.sees(&format!("Hierarchy {parent}"), has_it, json!(true)).await
    }

    pub async fn configure(&self, resources: Value) -> Result<Value> {
        self.has("Config config", "/metadata/name", json!("config")).await?;
        self.patch("Config config", json!({"spec": {"resources": resources}})).await
    }

    /// Waits for a type's entry in the status: its version, mode, sources and copies.
    pub async fn syncs(&self, plural: &str, expected: Value) -> Result<()> {
        let entry = |it: &Value| {
            let found = it["status"]["resources"].as_array().into_iter().flatten().find(|it| it["resource"] == plural);
            json!(
                found.map(|it| ["version", "mode", "numSourceObjects", "numPropagatedObjects"].map(|field| &it[field]))
            )
        };
        self.sees("Config config", entry, expected).await
    }
}
