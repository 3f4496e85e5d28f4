//! The plugin takes kubectl's connection flags, on the plane of its test.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use kube::config::Kubeconfig;
use serde_json::json;
use unwedge_testkit::{TestOperator, until};

use crate::{plugin::Hns, rig::*};

pub async fn flags(operator: &TestOperator, admin: &User) -> Result<()> {
    let (plane, folder) = (operator.plane(), operator.kubeconfig().with_file_name("connection"));
    fs::create_dir(&folder)?;
    let file = |name: &str, bytes: &[u8]| fs::write(folder.join(name), bytes).map(|()| text(&folder.join(name)));
    let own = json!(Kubeconfig::read_from(plane.kubeconfig())?)["users"][0]["user"].take();
    let [certificate, key] = ["client-certificate", "client-key"].map(|name| match own[name].as_str() {
        Some(path) => anyhow::Ok(path.to_owned()),
        None => Ok(file(name, &STANDARD.decode(own[format!("{name}-data")].as_str().context(name)?)?)?),
    });
    let (certificate, key, ca, address) = (certificate?, key?, text(&plane.ca_file()), plane.address());
    let (token, server) = (plane.token("default", "reader").await?, format!("https://{address}"));
    let cluster = |name, tls_name| json!({"name": name, "cluster": {"server": server, "certificate-authority": ca, "tls-server-name": tls_name}});
    let context = |name, cluster, user| json!({"name": name, "context": {"cluster": cluster, "user": user}});
    let kubeconfig = json!({
        "clusters": [cluster("good", "localhost"), cluster("misnamed", "wrong.invalid")],
        "users": [{"name": "admin", "user": own}, {"name": "reader", "user": {"token": token}}],
        "contexts": [context("weak", "good", "reader"), context("strong", "good", "admin"), context("astray", "misnamed", "admin")],
        "current-context": "weak",
    });
    let [whole, damaged] = [file("whole", kubeconfig.to_string().as_bytes())?, file("damaged", b"clusters: 7")?];
    let absent = text(&folder.join("absent"));

    let (refused, untrusted) =
        ("User \"system:serviceaccount:default:reader\" cannot get", "Error reading namespace db");
    let certified = format!("--client-certificate {certificate} --client-key {key}");
    let cases = [
        (&whole, "--request-timeout 30".into(), Some(refused)),
        (&whole, "--context strong --cache-dir x --disable-compression --request-timeout=1m".into(), None),
        (&whole, "--user admin".into(), None),
        (&whole, certified.clone(), None),
        (&whole, "--context astray".into(), Some(untrusted)),
        (&whole, "--context astray --cluster good".into(), None),
        (&whole, "--context astray --tls-server-name localhost".into(), None),
        (&whole, "--context astray --insecure-skip-tls-verify".into(), None),
        (&whole, "--context lost".into(), Some("there is no context \"lost\"")),
        (&whole, "--cluster lost".into(), Some("there is no cluster \"lost\"")),
        (&whole, "--user lost".into(), Some("there is no user \"lost\"")),
        (&whole, "--user admin --as ann".into(), Some("User \"ann\" cannot get")),
        (&whole, "--user admin --as ann --as-uid 7 --as-group a --as-group system:masters".into(), None),
        (&whole, "--user admin --as-group a".into(), Some("need --as")),
        (&absent, format!("--kubeconfig {whole} --context strong"), None),
        (&absent, format!("-s {address} --certificate-authority {ca} {certified}"), None),
        (&absent, format!("--server {server} --certificate-authority {ca} --token {token}"), Some(refused)),
        (&absent, format!("--server {server} {certified}"), Some("Error")),
        (&absent, "--token x".into(), Some("cannot find a cluster")),
        (
            &damaged,
            format!("--server {server} --certificate-authority {ca} {certified}"),
            Some("cannot find a cluster"),
        ),
    ];
    for (kubeconfig, flags, complaint) in cases {
        let (code, said) = Hns::run_with(kubeconfig.as_ref(), &format!("describe db {flags}")).await?;
        let expected = complaint.unwrap_or("Hierarchy configuration for namespace db");
        assert!(code == Some(complaint.is_some().into()) && said.contains(expected), "{flags}: {code:?} {said}");
    }

    // The server says whom it took the caller for only in a refusal, so this one is refused for its UID alone.
    let rule = json!({"apiGroups": [""], "resources": ["users"], "verbs": ["impersonate"]});
    admin.create("ClusterRole mimic", json!({"rules": [rule]})).await?;
    plane
        .kubectl("create clusterrolebinding mimic --clusterrole=mimic --serviceaccount=default:reader".split(' '))
        .await?;
    let says = async |line| Hns::run_with(whole.as_ref(), line).await.map(|(_, said)| said);
    until("the UID to be refused", async || Ok(says("describe db --as ann --as-uid 7").await?.contains("uids")))
        .await?;

    operator.proxy().black_hole_all();
    let silent = format!("describe db --kubeconfig {} --request-timeout 1s", text(&operator.kubeconfig()));
    let (code, said) = Hns::run_with(whole.as_ref(), &silent).await?;
    assert!(code == Some(1) && said.contains("Error reading namespace db"), "{said}");
    operator.proxy().restore()
}

fn text(path: &Path) -> String {
    path.display().to_string()
}
