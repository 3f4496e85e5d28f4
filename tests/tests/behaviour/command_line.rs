//! `manifests`, `check`, and mistakes on the command line or in the set-up.

use std::process::Command;

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
    rbac::v1::ClusterRole,
};
use kube::{Api, ResourceExt, api::PostParams};
use serde_json::json;
use unwedge::plugin::SingletonError;
use unwedge_testkit::{ControlPlane, Rights};

use crate::rig::{PROGRAM, Rig, WIDGETS, namespaces, operator};

/// The exit code, and all that was printed.
fn run(which: &str, args: &[&str]) -> (i32, String) {
    let output =
        Command::new(PROGRAM).env_clear().env("OPERATOR", which).env("HOME", "/nowhere").args(args).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_mistake_gets_one_line_that_names_the_fix() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        format!("--kubeconfig={}", folder.path().join(name).display())
    };
    let good = "current-context: c\ncontexts: [{name: c, context: {cluster: k, user: u}}]\nusers: [{name: u, user: {token: hunter2}}]\n\
        clusters: [{name: k, cluster: {server: 'http://127.0.0.1:1'}}]\n";
    let (windows, broken) = (
        file("windows", &format!("\u{feff}{}---\r\n", good.replace('\n', "\r\n"))),
        file("broken", "users: [{token: hunter2\n"),
    );
    let (empty, schemeless) = (file("empty", ""), file("schemeless", &good.replace("http://", "")));
    let tokenless = file("tokenless", &good.replace("token: hunter2", "tokenFile: /nowhere/token"));
    let taken = std::net::TcpListener::bind("127.0.0.1:0")?;
    let busy = format!("--health-probe-bind-address={}", taken.local_addr()?);

    let cases: &[(&str, &[&str], i32, &str)] = &[
        ("scripted", &["--log-formt=json"], 2, "a similar argument exists: '--log-format'"),
        ("scripted", &["--restart-after=15"], 2, "with a unit, such as 30s"),
        ("scripted", &["--metrics-bind-address=8080"], 2, "HOST:PORT"),
        ("scripted", &["--local-bind-address=:8080"], 2, "must be a loopback address"),
        ("scripted", &["manifests", "--name=My_Operator"], 2, "lower-case letters"),
        ("scripted", &["manifests", "--watch-namespaces="], 2, "lower-case letters"),
        ("scripted", &[], 1, "pass a working one with --kubeconfig"),
        ("scripted", &[&broken], 1, "not a kubeconfig in valid YAML at line"),
        ("scripted", &[&empty], 1, "pass another with --kubeconfig"),
        ("scripted", &[&schemeless], 1, "write it as https://HOST:PORT"),
        ("scripted", &[&tokenless], 1, "/nowhere/token"),
        ("scripted", &[&windows, "--context=prod"], 1, "pass --context with one of: c"),
        (
            "scripted",
            &[&windows, "--log-format=JSON", "--log-level=Debug", &busy],
            1,
            "choose another --health-probe-bind-address",
        ),
        ("scripted", &["check", &windows], 1, "cannot reach the API server"),
        ("twice", &["manifests"], 1, "two controllers are named first"),
        ("wildcard", &["manifests"], 1, "controller second: the rule for pods has a wildcard"),
        ("selector", &["manifests"], 1, "the selector for pods holds \"a,owner=b\""),
        ("scope", &["manifests"], 1, "nodes are not namespaced"),
        ("trigger", &["manifests"], 1, "name one of: first, second"),
        ("status", &["manifests"], 1, "a Handler has none"),
    ];
    for (which, args, expected_code, expected) in cases {
        let (code, text) = run(which, args);
        assert!(code == *expected_code && text.contains(expected), "{args:?}: {code} {text}");
        assert!(text.lines().count() == 1 && !text.contains("hunter2"), "{args:?}: {text}");
    }
    Ok(())
}

#[tokio::test]
async fn the_manifests_grant_the_least_and_pass_the_restricted_level() -> Result<()> {
    let plane = ControlPlane::start().await?;
    // YAML 1.1, which kubectl reads, takes these names for a boolean and a number unless they are quoted.
    let (_, manifests) =
        run("scripted", &["manifests", "--name=on", "--namespace=1e3", "--image=a/b:c #d", "--replicas=2"]);
    assert!(!manifests.contains('*'));
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, manifests)?;
    plane.kubectl(["apply".as_ref(), "-f".as_ref(), file.path().as_os_str()]).await?;

    let rules = Api::<ClusterRole>::all(plane.client()).get("on").await?.rules.unwrap();
    let rules: Vec<_> = rules
        .iter()
        .map(|rule| format!("{}: {}", rule.resources.as_ref().unwrap().join(" "), rule.verbs.join(" ")))
        .collect();
    assert_eq!(
        rules,
        ["configmaps: create delete list patch watch", "widgets: list patch watch", "widgets/status: patch"]
    );

    plane.kubectl(["label", "namespace", "1e3", "pod-security.kubernetes.io/enforce=restricted"]).await?;
    let spec = Api::<Deployment>::namespaced(plane.client(), "1e3").get("on").await?.spec.unwrap();
    let mut pod = Pod { spec: spec.template.spec, ..Default::default() };
    assert_eq!((spec.replicas, pod.spec.as_ref().unwrap().containers[0].image.as_deref()), (Some(2), Some("a/b:c #d")));
    pod.metadata.name = Some("p".into());
    let (pods, dry) =
        (Api::<Pod>::namespaced(plane.client(), "1e3"), PostParams { dry_run: true, ..Default::default() });
    let mut lax = pod.clone();
    lax.spec.as_mut().unwrap().security_context = None;
    unwedge_testkit::until("the level to be enforced", async || Ok(pods.create(&dry, &lax).await.is_err())).await?;
    pods.create(&dry, &pod).await?;
    Ok(())
}

#[tokio::test]
async fn two_installs_share_a_cluster_and_nothing_but_the_crd() -> Result<()> {
    let plane = ControlPlane::start().await?;
    plane.apply(&namespaces(&["east", "west"])).await?;
    let install = |name: &str| {
        operator("scripted").plane(&plane).name(name).namespace("operators").flag(format!("--watch-namespaces={name}"))
    };
    let (east, west) = (Rig::start(install("east")).await?, Rig::start(install("west")).await?);
    let shared: Vec<_> =
        east.installed().iter().filter(|id| west.installed().contains(id)).map(|id| &*id.name).collect();
    assert_eq!(shared, ["operators", WIDGETS]);
    assert!(
        east.installed()
            .iter()
            .all(|id| shared.contains(&&*id.name) || id.name == "east" || id.name.starts_with("east-"))
    );

    let cards = Api::<ConfigMap>::namespaced(plane.client(), "east");
    assert!(matches!(unwedge::plugin::singleton(&cards).await, Err(SingletonError::None { .. })));
    for (rig, name) in [(&east, "east"), (&west, "west")] {
        rig.put(&format!("{name}/{name}"), json!({"act": "sign"})).await?;
        rig.done(&format!("{name}/{name}")).await?;
    }
    let card = unwedge::plugin::singleton(&cards).await?;
    assert_eq!(
        (&*card.data.as_ref().unwrap()["text"], card.managed_fields()[0].manager.as_deref()),
        ("east", Some("east/widget"))
    );
    assert_eq!((east.passes("west"), west.passes("east")), (0, 0));
    let several = unwedge::plugin::singleton(&Api::<Deployment>::all(plane.client())).await.unwrap_err().to_string();
    assert!(several.ends_with("name one of: operators/east, operators/west"), "{several}");
    Ok(())
}

#[tokio::test]
async fn check_says_what_is_missing_whoever_asks() -> Result<()> {
    let rig = Rig::install(operator("scripted")).await?;
    let ask = |kubeconfig: std::path::PathBuf| {
        tokio::task::spawn_blocking(move || run("scripted", &["check", "--kubeconfig", kubeconfig.to_str().unwrap()]))
    };
    for kubeconfig in [rig.kubeconfig(), rig.plane().kubeconfig()] {
        let (code, text) = ask(kubeconfig).await?;
        assert!(
            code == 0 && text.starts_with("ok: 2 types are served, and system:serviceaccount:widgets:widgets has all"),
            "{text}"
        );
    }
    rig.revoke(Rights::Type("configmaps")).await?;
    rig.plane().delete_crd(WIDGETS).await?;
    unwedge_testkit::until("discovery to drop the type", async || {
        Ok(ask(rig.kubeconfig()).await?.1.contains("not served"))
    })
    .await?;
    for kubeconfig in [rig.kubeconfig(), rig.plane().kubeconfig()] {
        let (code, text) = ask(kubeconfig).await?;
        let lines: Vec<_> = text.lines().collect();
        assert_eq!((code, lines.len()), (1, 3), "{text}");
        assert_eq!(lines[0], "missing: widgets.test.unwedge.dev is not served in test.unwedge.dev/v1");
        assert_eq!(
            lines[1],
            "missing: system:serviceaccount:widgets:widgets may not create, delete, list, patch, watch configmaps cluster-wide"
        );
        assert!(lines[2].contains("manifests --name=widgets --namespace=widgets"), "{text}");
    }
    Ok(())
}
