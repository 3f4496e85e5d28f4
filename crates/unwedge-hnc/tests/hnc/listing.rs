use std::{pin::Pin, process::Stdio};

use anyhow::{Context, Result, ensure};
use futures::{AsyncBufReadExt, Stream, StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::{io::AsyncBufReadExt as _, time::timeout};
use unwedge_testkit::{PATIENCE, TestOperator, eventually, until};

use crate::{plugin::Hns, rig::*};

const API: &str = "/apis/resources.hnc.x-k8s.io/v1alpha2";
const JSON: &str = "application/json";
const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";

fn request(path: &str, accepted: &str) -> Result<http::Request<Vec<u8>>> {
    Ok(http::Request::get(format!("{API}{path}")).header("accept", accepted).body(Vec::new())?)
}

async fn get(user: &User, path: &str, accepted: &str) -> Result<Value> {
    Ok(user.0.request(request(path, accepted)?).await?)
}

/// Of an object, a row or a table with one row.
fn key(item: &Value) -> String {
    let places = [&item["rows"][0]["object"], &item["object"], item].map(|it| &it["metadata"]);
    let named = places.into_iter().find_map(|it| Some((it["namespace"].as_str()?, it["name"].as_str()?)));
    named.map(|(namespace, name)| format!("{namespace}/{name}")).unwrap_or_default()
}

fn keys(items: &Value) -> Vec<String> {
    items.as_array().into_iter().flatten().map(key).collect()
}

struct Watch(Pin<Box<dyn Stream<Item = std::io::Result<String>>>>);

impl Watch {
    async fn open(user: &User, path: &str, accepted: &str) -> Result<Self> {
        Ok(Self(Box::pin(user.0.request_stream(request(path, accepted)?).await?.lines())))
    }

    async fn next(&mut self) -> Result<Value> {
        Ok(serde_json::from_str(&timeout(PATIENCE, self.0.try_next()).await??.context("the watch has ended")?)?)
    }

    /// Returns the last one's object.
    async fn tells(&mut self, expected: &[&str]) -> Result<Value> {
        let mut event = Value::Null;
        for expected in expected {
            event = self.next().await?;
            assert_eq!(
                format!("{} {}", event["type"].as_str().unwrap_or_default(), key(&event["object"])),
                *expected,
                "{event}"
            );
        }
        Ok(event["object"].take())
    }
}

#[tokio::test]
async fn a_subtree_is_listed_and_watched() -> Result<()> {
    let (operator, admin) = start(manager().flag("--enable-subtree-listing")).await?;
    admin.roots(&["org", "out"]).await?;
    admin.grow(&["org/team", "team/team-a", "org>guest"]).await?;
    admin.has_depths("team-a", json!({"team-a": 0, "team": 1, "org": 2})).await?;
    admin.has_depths("guest", json!({"guest": 0, "org": 1})).await?;
    for map in ["team-a/b", "team/z", "team/a", "out/hidden", "guest/g"] {
        admin.create(&format!("ConfigMap {map}"), labels(json!({"name": map.split('/').next_back()}))).await?;
    }
    lists(&operator, &admin).await?;
    watches(&admin).await?;
    plugin(&operator, &admin).await?;
    discovery(&operator, &admin).await?;
    large(&operator, &admin).await
}

async fn lists(operator: &TestOperator, admin: &User) -> Result<()> {
    let list = get(admin, "/namespaces/org/configmaps", JSON).await?;
    assert_eq!((&list["apiVersion"], &list["kind"]), (&json!("v1"), &json!("ConfigMapList")));
    assert_eq!(keys(&list["items"]), ["guest/g", "team/a", "team/z", "team-a/b"]);
    let table =
        get(admin, "/namespaces/team/configmaps?includeObject=None&labelSelector=name+in+(b,z,g)", TABLE).await?;
    assert_eq!((&table["kind"], &table["columnDefinitions"][0]["name"]), (&json!("Table"), &json!("Name")));
    assert_eq!(keys(&table["rows"]), ["team/z", "team-a/b"]);
    let named = get(admin, "/namespaces/org/configmaps?fieldSelector=metadata.name%3Da", JSON).await?;
    assert_eq!(keys(&named["items"]), ["team/a"]);
    assert!(keys(&get(admin, "/configmaps", JSON).await?["items"]).contains(&"out/hidden".into()));
    let empty = get(admin, "/namespaces/kube-system/apps.deployments", JSON).await?;
    assert_eq!((&empty["apiVersion"], &empty["items"]), (&json!("apps/v1"), &json!([])));
    denied(get(admin, "/namespaces/org/configmaps?labelSelector=a%26watch%3D1", JSON).await, 400, "a&watch");
    denied(get(admin, "/namespaces/org/nodes", JSON).await, 404, "no namespaced type");
    denied(get(admin, "/namespaces/org/configmaps/a", JSON).await, 404, "only lists");
    let line = ["get", "configmaps.resources.hnc.x-k8s.io", "-n", "team"];
    let printed =
        eventually("kubectl to know the API", async || operator.plane().kubectl(line).await.map(Some)).await?;
    assert_eq!(Vec::from_iter(printed.lines().filter_map(|it| it.split(' ').next())), ["NAME", "a", "z", "b"]);

    let rule = json!({"apiGroups": ["resources.hnc.x-k8s.io"], "resources": ["configmaps"], "verbs": ["list"]});
    admin.create("ClusterRole lister", json!({"rules": [rule]})).await?;
    admin.create("RoleBinding team/lister", binding("lister", "ann")).await?;
    let ann = User::named(operator, "ann")?;
    until("Ann to see her subtree", async || {
        Ok(keys(&get(&ann, "/namespaces/team/configmaps", JSON).await?["items"]).len() == 3)
    })
    .await?;
    for path in ["/namespaces/org/configmaps", "/namespaces/team/secrets", "/configmaps"] {
        denied(get(&ann, path, JSON).await, 403, "cannot list");
    }
    Ok(())
}

async fn watches(admin: &User) -> Result<()> {
    let version = get(admin, "/namespaces/org/configmaps", JSON).await?["metadata"]["resourceVersion"].take();
    let resumed =
        format!("/namespaces/org/configmaps?watch=true&resourceVersion={}", version.as_str().unwrap_or_default());
    admin.create("ConfigMap team/between", json!({})).await?;
    let mut objects = Watch::open(admin, &resumed, JSON).await?;
    objects.tells(&["ADDED team/between"]).await?;
    let mut rows = Watch::open(admin, "/namespaces/org/configmaps?watch=1", TABLE).await?;
    rows.tells(&["ADDED guest/g", "ADDED team/a", "ADDED team/between", "ADDED team/z", "ADDED team-a/b"]).await?;
    let streamed = "/namespaces/guest/configmaps?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
    let ending = Watch::open(admin, streamed, JSON).await?.tells(&["ADDED guest/g", "BOOKMARK "]).await?;
    assert_eq!(ending["metadata"]["annotations"]["k8s.io/initial-events-end"], "true");
    let mut absent = Watch::open(admin, "/namespaces/later/configmaps?watch=1", JSON).await?;

    admin.set_parent("guest", "out").await?;
    admin.has_depths("guest", json!({"guest": 0, "out": 1})).await?;
    admin.create("ConfigMap guest/unseen", json!({})).await?;
    admin.create("ConfigMap out/unseen", json!({})).await?;
    assert_eq!(objects.tells(&["DELETED guest/g"]).await?["kind"], "ConfigMap");
    assert_eq!(rows.tells(&["DELETED guest/g"]).await?["rows"][0]["cells"][0], "g");
    assert_eq!(Watch::open(admin, &resumed, JSON).await?.next().await?["object"]["code"], 410);
    admin.delete("ConfigMap team/between").await?;
    objects.tells(&["DELETED team/between"]).await?;
    assert_eq!(rows.tells(&["DELETED team/between"]).await?["columnDefinitions"][0]["name"], "Name");

    admin.set_parent("guest", "team").await?;
    for watch in [&mut objects, &mut rows] {
        watch.tells(&["ADDED guest/g", "ADDED guest/unseen"]).await?;
    }
    admin.patch("ConfigMap guest/g", json!({"data": {"k": "v"}})).await?;
    assert_eq!(objects.tells(&["MODIFIED guest/g"]).await?["data"]["k"], "v");
    admin.roots(&["later"]).await?;
    admin.create("ConfigMap later/first", json!({})).await?;
    absent.tells(&["ADDED later/first"]).await?;

    // One that ends with the subtree unchanged does not make its client list again.
    let mut brief = Watch::open(admin, "/namespaces/later/configmaps?watch=1&timeoutSeconds=1", JSON).await?;
    brief.tells(&["ADDED later/first"]).await?;
    assert_eq!(timeout(PATIENCE, brief.0.try_next()).await??, None);
    Ok(())
}

async fn plugin(operator: &TestOperator, admin: &User) -> Result<()> {
    let kubeconfig = operator.plane().kubeconfig();
    let run = async |line: &str| Hns::run_with(&kubeconfig, line).await;
    for line in ["get cm -n team-a", "--namespace team-a get configmap", "get ConfigMaps -A -l name=b"] {
        let (code, text) = run(line).await?;
        assert!(code == Some(0) && text.starts_with("NAMESPACE   NAME   AGE\nteam-a      b      "), "{line}: {text}");
        assert_eq!(text.lines().count(), 2, "{text}");
    }
    for name in ["rbac.authorization.k8s.io.rolebindings", "rolebindings"] {
        assert!(run(&format!("get {name} -n org")).await?.1.contains("team        lister"));
    }
    assert_eq!(run("get pods -n org").await?, (Some(1), "No resources found in org namespace.\n".into()));
    assert_eq!(run("get nothing").await?, (Some(1), "Error: the server has no namespaced type \"nothing\"\n".into()));

    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_kubectl-hns"));
    command.env_clear().env("KUBECONFIG", &kubeconfig).args(["get", "cm", "-n", "team-a", "-w"]);
    let mut watching = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut lines = tokio::io::BufReader::new(watching.stdout.take().context("no output")?).lines();
    for start in ["NAMESPACE", "team-a      b ", "team-a      new "] {
        if start.contains("new") {
            admin.create("ConfigMap team-a/new", json!({})).await?;
        }
        let line = timeout(PATIENCE, lines.next_line()).await??.unwrap_or_default();
        assert!(line.starts_with(start), "{line}");
    }
    Ok(())
}

async fn discovery(operator: &TestOperator, admin: &User) -> Result<()> {
    let has_cats = async |expected: Value| {
        until("discovery to follow", async || {
            let all = get(admin, "", JSON).await?["resources"].take();
            let found = all.as_array().into_iter().flatten().find(|it| it["name"] == "example.com.cats");
            let found = json!(found.map(|it| ["kind", "verbs", "shortNames"].map(|field| &it[field])));
            ensure!(found == expected, "it has {found}");
            Ok(true)
        })
        .await
    };
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"kind": "Cat", "plural": "cats", "shortNames": ["ct"]});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]});
    admin.create("Crd cats.example.com", json!({"spec": spec})).await?;
    has_cats(json!(["Cat", ["list", "watch"], ["ct"]])).await?;
    admin.create("Cat team-a/tom", json!({})).await?;
    assert_eq!(keys(&get(admin, "/namespaces/org/example.com.cats", JSON).await?["items"]), ["team-a/tom"]);
    operator.plane().delete_crd("cats.example.com").await?;
    has_cats(Value::Null).await
}

/// It is picked out of several pages of the whole cluster's list.
async fn large(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.roots(&["big", "big-1-apart"]).await?;
    let mut namespaces = Vec::from_iter((0..20).map(|n| format!("big-{n}")).chain(["big-1-x".into()]));
    for namespace in &namespaces {
        admin.create(&format!("Anchor big/{namespace}"), json!({})).await?;
    }
    for namespace in &namespaces {
        admin.has_depths(namespace, json!({namespace: 0, "big": 1})).await?;
    }
    namespaces.push("big".into());
    namespaces.sort();
    let count = |namespace: &str| if namespace == "big-2" { 260 } else { 1 };
    let expected =
        Vec::from_iter(namespaces.iter().flat_map(|it| (0..count(it)).map(move |n| format!("{it}/m{n:03}"))));
    let create = async |key: &str| admin.create(&format!("ConfigMap {key}"), json!({})).await.map(drop);
    let all = expected.iter().map(String::as_str).chain(["big-1-apart/hidden"]);
    stream::iter(all).map(&create).buffered(8).try_collect::<()>().await?;
    assert_eq!(keys(&get(admin, "/namespaces/big/configmaps", JSON).await?["items"]), expected);
    assert_eq!(keys(&get(admin, "/namespaces/big-2/configmaps", TABLE).await?["rows"]).len(), 260);

    let mut watch = Watch::open(admin, "/namespaces/big/configmaps?watch=true", JSON).await?;
    for key in &expected {
        watch.tells(&[&format!("ADDED {key}")]).await?;
    }
    admin.delete("ConfigMap big-7/m000").await?;
    watch.tells(&["DELETED big-7/m000"]).await?;
    let is_for_one = |it: &unwedge_testkit::Request| it.resource == "configmaps" && it.namespace == "big-7";
    assert!(!operator.requests()?.iter().any(is_for_one), "a large subtree takes no request for each namespace");
    Ok(())
}
