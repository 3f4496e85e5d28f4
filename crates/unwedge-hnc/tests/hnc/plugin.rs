use anyhow::Result;
use kube::config::Kubeconfig;
use serde_json::{Value, json};
use unwedge_testkit::{Samples, TestOperator, until};

use crate::rig::*;

pub struct Hns<'a>(&'a TestOperator);

impl Hns<'_> {
    /// The exit code and standard output.
    async fn run(&self, line: &str) -> Result<(Option<i32>, String)> {
        Self::run_with(&self.0.plane().kubeconfig(), line).await
    }

    pub async fn run_with(kubeconfig: &std::path::Path, line: &str) -> Result<(Option<i32>, String)> {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_kubectl-hns"));
        let command = command.env_clear().env("KUBECONFIG", kubeconfig);
        let output = command.args(line.split(' ')).output().await?;
        Ok((output.status.code(), String::from_utf8(output.stdout)?))
    }

    async fn prints(&self, line: &str, expected: &str) -> Result<()> {
        assert_eq!(self.run(line).await?, (Some(0), format!("{expected}\n")), "{line}");
        Ok(())
    }

    async fn fails(&self, line: &str, words: &str) -> Result<()> {
        let (code, text) = self.run(line).await?;
        assert!(code == Some(1) && text.contains(words), "{line}: {code:?} {text}");
        Ok(())
    }

    async fn data(&self, line: &str) -> Result<Value> {
        Ok(serde_saphyr::from_str(&self.run(line).await?.1)?)
    }
}

#[tokio::test]
async fn the_plugin_speaks_as_hncs_does() -> Result<()> {
    let (operator, admin) = start(manager().controller_manager()).await?;
    let hns = Hns(&operator);
    admin.roots(&["org", "team", "db"]).await?;
    edits(&hns, &admin).await?;
    views(&hns, &admin).await?;
    config(&hns, &admin).await?;
    in_the_contexts_namespace(&hns).await?;

    Samples::load(concat!(env!("CARGO_MANIFEST_DIR"), "/samples"))?.apply(operator.plane()).await?;
    admin.inherits("ConfigMap cart/currency", "acme").await?;
    admin.is_parent("shop", "cart").await?;
    admin.has("Hierarchy acme", "/status/children", json!(["shop", "tools"])).await?;
    hns.prints("tree acme", "acme\n├── shop\n│   └── [s] cart\n└── [s] tools\n\n[s] indicates subnamespaces").await?;

    hns.fails("hrq -n team", "No resources found in team namespace.").await?;
    assert_eq!(hns.run("hrq -A").await?, (Some(1), "No resources found\n".into()));
    let status = json!({"hard": {"limits.cpu": "2", "pods": 5}, "used": {"pods": "1"}});
    admin.create("Quota team/cap", json!({"status": status})).await?;
    let table = hns.run("hrq -A --show-labels").await?.1;
    assert!(
        table.starts_with("NAMESPACE   NAME   AGE ") && table.contains("pods: 1/5   limits.cpu: 0/2   <none>"),
        "{table}"
    );
    admin.create("Quota team/other", json!({})).await?;
    let table = hns.run("hrq other -n team").await?.1;
    assert_eq!(Vec::from_iter(table.lines().filter_map(|row| row.split(' ').next())), ["NAME", "other"]);
    assert!(hns.run("completion bash").await?.1.contains("set-resource"));
    assert!(hns.run("help").await?.1.contains("describe"));
    assert_eq!(hns.run("no-such-command").await?.0, Some(1));
    for line in ["version", "--version"] {
        hns.prints(line, concat!("kubectl-hns version v", env!("CARGO_PKG_VERSION"))).await?;
    }
    hns.fails("delete api -n team", "Could not delete subnamespace anchor.\nReason: ").await?;
    let (code, text) = hns.run("delete api -n team -a").await?;
    assert_eq!(code, Some(0), "{text}");
    admin.sees("Namespace api", |it| json!(it["status"]["phase"] == "Active"), json!(false)).await?;
    hns.prints("delete web -n team", "Successfully deleted \"web\" subnamespace anchor in \"team\" namespace").await?;

    // Only the manager's account can create an anchor while it is down.
    operator.stop().await?;
    let late = format!("create late -n org --wait --timeout 1s --as {}", operator.user());
    hns.fails(&late, "\"late\" does not exist after 1s").await?;
    assert!(hns.run("describe org").await?.1.contains("  - late ("));
    crate::connection::flags(&operator, &admin).await
}

async fn in_the_contexts_namespace(hns: &Hns<'_>) -> Result<()> {
    let (mut file, path) =
        (Kubeconfig::read_from(hns.0.plane().kubeconfig())?, hns.0.kubeconfig().with_extension("own"));
    file.contexts.iter_mut().flat_map(|it| &mut it.context).for_each(|it| it.namespace = Some("org".into()));
    std::fs::write(&path, serde_json::to_string(&file)?)?;
    let line = format!("create here --kubeconfig {}", path.display());
    hns.prints(&line, "Successfully created \"here\" subnamespace anchor in \"org\" namespace").await
}

async fn edits(hns: &Hns<'_>, admin: &User) -> Result<()> {
    let updated = |count| format!("Succesfully updated {count} of the hierarchical configuration of team");
    let both =
        format!("Setting the parent of team to db\nAllowing cascading deletion on 'team'\n{}", updated("2 properties"));
    hns.prints("set team -p db -a", &both).await?;
    hns.prints(
        "set team --parent=org",
        &format!("Changing the parent of team from db to org\n{}", updated("1 property")),
    )
    .await?;
    hns.prints("set team -p org", "Parent of team is already org; unchanged\nNo changes made").await?;
    let both = "Unsetting the parent of team (was previously org)\nForbidding cascading deletion on 'team'";
    hns.prints("set team --root=true --forbidCascadingDeletion", &format!("{both}\n{}", updated("2 properties")))
        .await?;
    let unchanged = hns.run("set team -r -f").await?.1;
    assert_eq!(
        Vec::from_iter(unchanged.lines().map(|it| it.ends_with("; unchanged"))),
        [true, true, false],
        "{unchanged}"
    );
    hns.fails("describe nowhere", "Error reading namespace nowhere: ").await?;
    hns.fails("set team -p org -r", "--root and --parent").await?;
    hns.fails("set team -a -f", "Cannot set both").await?;
    hns.fails("set nowhere -r", "Error reading namespace nowhere: ").await?;
    hns.fails(
        "set team -p team",
        "Could not update the hierarchical configuration of team.\nReason: admission webhook",
    )
    .await?;

    hns.prints("create api -n team --wait", "Successfully created \"api\" subnamespace anchor in \"team\" namespace")
        .await?;
    assert_eq!(admin.get("Namespace api").await?["status"]["phase"], "Active");
    hns.fails("-n team create db", "existing namespace").await?;
    admin.set_parent("db", "api").await?;
    admin.is_parent("api", "db").await?;
    admin.grow(&["team/web"]).await
}

async fn views(hns: &Hns<'_>, admin: &User) -> Result<()> {
    let tree = "team\n├── [s] api\n│   └── db\n└── [s] web\n\n[s] indicates subnamespaces";
    hns.prints("tree team -n ignored", tree).await?;
    hns.prints("tree db web", "db\nweb").await?;
    hns.fails("tree", "Error: Must specify the root of the tree(s)").await?;
    assert_eq!(hns.data("tree team -o json").await?[0]["children"][0]["children"][0]["name"], "db");

    // A tenant may not list across namespaces.
    admin.create("RoleBinding team/tenant", binding("cluster-admin", "tenant")).await?;
    until("the tenant's view", async || Ok(hns.run("tree team --as tenant").await?.1.trim_end() == tree)).await?;
    hns.fails("tree org --as tenant", "Error reading namespace org: ").await?;

    let unchecked = User::named(hns.0, &hns.0.user())?;
    unchecked.set_parent("team", "lost").await?;
    unchecked.set_parent("org", "org").await?;
    unchecked.create("Anchor team/org", json!({})).await?;
    admin.has("Anchor team/org", "/status/status", json!("Conflict")).await?;
    for (name, reason) in [("org", "InCycle"), ("team", "ParentMissing")] {
        admin.has_reasons(&format!("Hierarchy {name}"), &[reason]).await?;
    }
    for name in ["api", "db", "web"] {
        admin.has_reasons(&format!("Hierarchy {name}"), &["AncestorHaltActivities"]).await?;
    }
    let all = hns.run("tree -A").await?.1;
    let drawn = "kube-system\norg (1)\nteam (2)\n├── [s] api (3)\n│   └── db (3)\n└── [s] web (3)\n\n[s] indicates subnamespaces\n\n\
        Conditions:\n1) ActivitiesHalted (InCycle): ";
    assert!(all.starts_with("default\nhnc-system\n") && all.contains(drawn), "{all}");

    let description = "Hierarchy configuration for namespace team\n  Parent: lost\n  Children:\n  - api (subnamespace)\n  \
        - org (Conflict subnamespace)\n  - web (subnamespace)\n  Allows Cascading Deletion: false\n  Conditions:\n  \
        - ActivitiesHalted (ParentMissing): Parent \"lost\" does not exist\n\nNo recent HNC events for objects in this namespace";
    hns.prints("describe team", description).await?;
    assert_eq!(hns.data("describe team -o yaml").await?["anchors"]["org"], "Conflict");
    admin.create("Role default/held", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await?;
    admin.has_event("default", "held", "CannotPropagateObject", "finalizers").await?;
    let text = hns.run("describe default").await?.1;
    assert!(
        text.contains("  No parent\n  No children\n") && text.contains("CannotPropagateObject   Role:default/held"),
        "{text}"
    );
    let summed_up = "\n\nConditions:\nNamespaceCondition (ActivitiesHalted): ";
    until("the summary", async || Ok(hns.run("config describe").await?.1.contains(summed_up))).await?;

    unchecked.set("team", json!({"labels": [{"key": "unmanaged", "value": "x"}]})).await?;
    admin.has_reasons("Hierarchy team", &["ParentMissing", "IllegalManagedLabel"]).await?;
    let text = hns.run("tree team").await?.1;
    let notes = ["1) ActivitiesHalted (ParentMissing)", "2) BadConfiguration", "3) ActivitiesHalted (AncestorHalt"];
    assert!(text.starts_with("team (1,2)\n├── [s] api (3)\n") && notes.iter().all(|it| text.contains(it)), "{text}");
    unchecked.set("team", json!({"parent": "", "labels": null})).await?;
    unchecked.set_parent("org", "").await.map(drop)
}

async fn config(hns: &Hns<'_>, admin: &User) -> Result<()> {
    assert_eq!(hns.run("config set-resource secrets --mode ignore").await?, (Some(0), String::new()));
    hns.fails("config set-resource secrets --mode Propagate", "'--force'").await?;
    assert_eq!(hns.run("config set-resource secrets --mode allowpropagate -f").await?.0, Some(0));
    admin.syncs("secrets", json!(["v1", "AllowPropagate", 0, 0])).await?;
    admin.has_reasons("Config config", &[]).await?;
    let description = "Synchronized resources:\n* AllowPropagate: secrets (/v1)\n\
        * Propagating: rolebindings (rbac.authorization.k8s.io/v1)\n* Propagating: roles (rbac.authorization.k8s.io/v1)\n\nConditions:";
    hns.prints("config describe", description).await?;
    assert_eq!(hns.data("config describe -o json").await?["resources"][0]["mode"], "AllowPropagate");
    hns.prints(
        "config delete-type --resource secrets",
        "Configuration for type with group: , resource: secrets is deleted",
    )
    .await?;
    assert!(hns.run("config delete-type --resource secrets").await?.1.starts_with("Nothing to delete; "));

    for line in ["networkpolicies --group networking.k8s.io --mode Remove", "limitranges --mode Ignore"] {
        assert_eq!(hns.run(&format!("config set-resource {line}")).await?, (Some(0), String::new()));
    }
    let both = "* Ignoring: limitranges (/v1)\n* Removing: networkpolicies (networking.k8s.io/v1)\n";
    until("both types", async || Ok(hns.run("config describe").await?.1.contains(both))).await?;
    hns.prints(
        "config delete-type --group networking.k8s.io --resource networkpolicies",
        "Configuration for type with group: networking.k8s.io, resource: networkpolicies is deleted",
    )
    .await
}
