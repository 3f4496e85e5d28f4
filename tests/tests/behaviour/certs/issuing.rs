use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use kube::api::{Patch, PatchParams};
use serde_json::json;
use unwedge::status::{State, SubjectKind};
use unwedge_testkit::{Rights, TestOperator, eventually, until};

use super::{certificates, secrets, shake_hands, stored};
use crate::rig::{PROGRAM, Rig, operator};

const SECRET: &str = "gateway.keys";
const HOST: &str = "gateway.widgets.svc";

/// Waits until all serve what the Secret holds, and returns its bundle.
async fn all_serve_the_secret(replicas: &[&TestOperator]) -> Result<String> {
    eventually("all to serve the Secret", async || {
        let data = stored(replicas[0], SECRET).await?;
        let value = |key| data.get(key).context("a key is missing");
        for replica in replicas {
            let (leaf, said) = shake_hands(replica, HOST, value("ca.crt")?).await?;
            ensure!([leaf] == *certificates(value("tls.crt")?));
            ensure!(said == json!({"valid": true, "published": true, "bundle": value("ca.crt")?}), "it says {said}");
        }
        ensure!(value("tls.key")?.contains("PRIVATE KEY"));
        Ok(Some(value("ca.crt")?.clone()))
    })
    .await
}

#[tokio::test]
async fn replicas_settle_on_one_ca_and_mend_the_secret_without_losing_callers() -> Result<()> {
    let mut rig = Rig::install(operator("certs/alone")).await?;
    let mut second = rig.replica()?;
    assert!(stored(&rig, SECRET).await?.is_empty());

    // Without its rights, it says what it waits for.
    rig.revoke(Rights::Type("secrets")).await?;
    tokio::try_join!(rig.run(), second.run())?;
    rig.cause(|cause| cause.subject == SubjectKind::Certificate && cause.state == State::Waiting).await?;
    rig.reinstall().await?;
    let bundle = all_serve_the_secret(&[&rig, &second]).await?;
    until("no problem to remain", async || Ok(rig.status().await?.causes.is_empty())).await?;
    assert_eq!(certificates(&bundle).len(), 1);
    assert!(certificates(&bundle)[0].windows(10).any(|bytes| bytes == b"Gateway CA"));
    for host in ["gateway", "gateway.widgets.svc.cluster.local", "127.0.0.1"] {
        shake_hands(&rig, host, &bundle).await?;
    }
    let metric = async |name| rig.metric(name, &[("certificate", "api")]).await?.context("no such metric");
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
    assert_eq!(((metric("unwedge_certificate_expiry_time_seconds").await? - now) / 86_400.0).round(), 90.0);
    assert!(metric("unwedge_certificate_start_time_seconds").await? < now);

    // Its rights reach that one Secret, and neither the manifests nor a restart touch what it holds.
    let user = format!("--as={}", rig.user());
    for (verb, what) in [("get", "secrets/other"), ("list", "secrets"), ("create", "secrets")] {
        assert!(rig.plane().kubectl(["auth", "can-i", verb, what, "-n", "widgets", &user]).await.is_err());
    }
    let before = stored(&rig, SECRET).await?;
    rig.reinstall().await?;
    second.restart().await?;
    all_serve_the_secret(&[&rig, &second]).await?;
    assert!(stored(&rig, SECRET).await? == before);

    let damages = [
        json!({"data": null}),
        json!({"stringData": {"tls.key": "rubbish", "note": "mine"}}),
        json!({"stringData": {"ca.crt": "rubbish"}}),
        json!({"data": {"tls.crt": null}}),
    ];
    for damage in damages {
        let started = std::time::Instant::now();
        secrets(&rig).patch(SECRET, &PatchParams::default(), &Patch::Merge(damage)).await?;
        let mended = all_serve_the_secret(&[&rig, &second]).await?;
        eprintln!("the Secret was mended in {:?}", started.elapsed());
        assert!(mended.starts_with(&bundle), "the CA that callers know is still trusted");
    }
    assert_eq!(stored(&rig, SECRET).await?["note"], "mine");

    // A wiped key is on its way out, which is no fault.
    rig.cause(|cause| cause.reason == "Settling").await?;
    until("health", async || Ok(rig.status().await?.healthy)).await?;

    // A deleted Secret is not made again, and one of another type is left alone. TLS goes on.
    let bundle = all_serve_the_secret(&[&rig]).await?;
    secrets(&rig).delete(SECRET, &Default::default()).await?;
    rig.cause(|cause| cause.reason == "SecretMissing" && cause.subject == SubjectKind::Certificate).await?;
    let metadata = json!({"name": SECRET, "namespace": "widgets"});
    let foreign = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "example.com/other"});
    rig.plane().apply(&foreign.to_string()).await?;
    rig.cause(|cause| cause.reason == "NotOurs" && cause.controller.as_deref() == Some("api-certificate-issue"))
        .await?;
    assert!(stored(&rig, SECRET).await?.is_empty());
    shake_hands(&rig, HOST, &bundle).await?;
    secrets(&rig).delete(SECRET, &Default::default()).await?;
    rig.reinstall().await?;
    all_serve_the_secret(&[&rig, &second]).await?;

    // A replica that wants other names takes the Secret over. The old one leaves it so, and is still trusted.
    let issued = || rig.lines("put a valid certificate into the Secret").len();
    rig.switch("upgraded", true)?;
    second.stop().await?;
    let issued_before = issued();
    second.run().await?;
    rig.cause(|cause| cause.examples.iter().any(|it| it.message.contains("a certificate for other names"))).await?;
    let bundle = all_serve_the_secret(&[&second]).await?;
    shake_hands(&second, "gateway.example.com", &bundle).await?;
    shake_hands(&rig, "127.0.0.1", &bundle).await?;
    assert_eq!(issued(), issued_before);

    let told = rig.log_lines().concat() + &serde_json::to_string(&rig.status().await?)?;
    assert!(!told.contains(before["tls.key"].lines().nth(1).context("an empty key")?) && !told.contains("rubbish"));
    Ok(())
}

#[tokio::test]
async fn mounted_files_reload_and_bad_ones_leave_the_last_good_one_in_place() -> Result<()> {
    let mut rig = Rig::install(operator("certs/mounted")).await?;
    assert!(!rig.installed().iter().any(|id| id.resource.kind == "Secret"));
    rig.run().await?;
    let missing = rig.cause(|cause| cause.reason == "FileMissing").await?;
    assert_eq!((missing.subject, missing.state), (SubjectKind::Certificate, State::Waiting));

    let made = || -> Result<_> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        Ok((made.cert.pem(), made.signing_key.serialize_pem()))
    };
    let serves = async |chain: &str| {
        eventually("the mounted certificate", async || Ok(Some(shake_hands(&rig, "localhost", chain).await?.1))).await
    };
    let says = async |text: &str| {
        rig.cause(|cause| cause.examples.iter().any(|problem| problem.message.contains(text))).await.map(drop)
    };
    let (first, second) = (made()?, made()?);
    rig.write_file("tls.crt", &first.0)?;
    rig.write_file("tls.key", &first.1)?;
    assert_eq!(serves(&first.0).await?, json!({"valid": true, "published": true, "bundle": null}));

    let (mut expired, key) = (rcgen::CertificateParams::default(), rcgen::KeyPair::generate()?);
    expired.not_after = expired.not_before + Duration::from_secs(60);
    rig.write_file("tls.key", &key.serialize_pem())?;
    says("tls.key is not the key of tls.crt").await?;
    rig.write_file("tls.crt", &expired.self_signed(&key)?.pem())?;
    says("tls.crt is valid only from").await?;
    assert_eq!(shake_hands(&rig, "localhost", &first.0).await?.1["valid"], true);

    for (name, text) in [("ca.crt", &second.0), ("tls.crt", &second.0), ("tls.key", &second.1)] {
        rig.write_file(name, &format!("\u{feff}{}", text.replace('\n', "\r\n")))?;
    }
    assert_eq!(serves(&second.0).await?["bundle"], second.0);
    rig.calm().await?;
    assert!(!rig.requests()?.iter().any(|it| it.resource == "secrets" || it.resource.contains("webhook")));
    Ok(())
}

#[test]
fn a_mistake_in_a_certificate_stops_the_start_and_names_the_fix() -> Result<()> {
    for (variant, lifetime, expected) in [
        ("bad-service", "60", "\"Gateway\" cannot name a Service; use lower-case"),
        ("bad-host", "60", "is no DNS name or IP address; leave out scheme"),
        ("alone", "1", "cannot last 1s; choose from 10 s to 10 years"),
    ] {
        let mut command = std::process::Command::new(PROGRAM);
        let output =
            command.arg("manifests").env("OPERATOR", format!("certs/{variant}")).env("LIFETIME", lifetime).output()?;
        let complaint = String::from_utf8(output.stderr)?;
        assert!(!output.status.success() && complaint.contains(expected), "{complaint}");
    }
    Ok(())
}
