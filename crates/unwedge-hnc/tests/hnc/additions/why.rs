use anyhow::Result;
use serde_json::{Value, json};

use super::Kubectl;
use crate::rig::*;

/// On the tree of the tests of copies, where `lou` administers only `low`.
pub async fn all(kubectl: &Kubectl<'_>, admin: &User) -> Result<()> {
    admin.create("Secret top/picky", selector("treeSelect", "!low")).await?;
    admin.create("Secret top/held", held(true)).await?;
    admin.create("Secret top/ranch", labels(json!({"cattle.io/creator": "norman"}))).await?;
    admin.create("Secret low/own", json!({})).await?;
    let inherited = "ConfigMap low/synced is a copy from top; edit it there\n  Mode: Propagate\n  \
                     Ancestors, from the root:\n  - top: has the source\n";
    assert_eq!(kubectl.run("hns why cm/synced -n low").await?, inherited);
    let cases: [(&str, &[&str]); 9] = [
        ("Secret/picky", &["is not there, since no ancestor sends one", "selector leaves low out", "!low"]),
        ("secrets/held", &["top: has one that stays there: objects with finalizers"]),
        ("secret/ranch", &["the label cattle.io/creator=norman"]),
        ("secret/own", &["is the namespace's own", "top: has none", "It is copied to all descendants"]),
        ("roles.rbac.authorization.k8s.io/local", &["the mode AllowPropagate copies only"]),
        ("sa/nobody", &["serviceaccounts are not propagated"]),
        ("role/what?", &["Role low/what? is not there"]),
        ("svc/web --as lou", &["is a copy from top", "top: has the source, by the copy's label"]),
        ("secret/picky --as lou", &["an admin of top can see more", "You may not read the HNCConfiguration"]),
    ];
    for (object, words) in cases {
        kubectl.comes_to_say(&format!("hns why {object} -n low"), words).await?;
    }
    let data: Value = serde_json::from_str(&kubectl.run("hns why cm/synced -n low -o json --as lou").await?)?;
    assert_eq!(json!([data["isPresent"], data["inheritedFrom"], data["mode"]]), json!([true, "top", null]));
    kubectl.comes_to_say("hns why cm/x -n kube-system", &["kube-system is not managed by HNC"]).await?;
    for (line, words) in [
        ("synced -n low", "KIND/NAME"),
        ("unicorn/x -n low", "no type \"unicorn\""),
        ("node/x -n low", "not namespaced"),
        ("cm/x -n nowhere", "Error reading namespace nowhere"),
    ] {
        kubectl.fails(&format!("hns why {line}"), words).await?;
    }
    Ok(())
}
