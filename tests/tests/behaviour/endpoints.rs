//! Probes, and who may read `/metrics` and `/statusz`.

use anyhow::Result;
use unwedge_testkit::{Endpoint, Rights, until};

use crate::rig::{Rig, WIDGETS, operator};

async fn probe(rig: &Rig, path: &str) -> Result<(u16, String)> {
    rig.get(Endpoint::Probes, path).await.map(|reply| (reply.code, reply.body))
}

#[tokio::test]
async fn probes_speak_the_usual_format_and_liveness_fails_only_by_choice() -> Result<()> {
    let mut rig = Rig::start(operator("scripted").run_flag("--restart-after=3s")).await?;
    let healthy = [
        ("/livez", 200, "ok"),
        ("/healthz/", 200, "ok"),
        ("/readyz/watches", 200, "ok"),
        ("/readyz?verbose", 200, "[+]shutdown ok\n[+]watches ok\nhealthz check passed\n"),
        ("/readyz/other", 404, "404 page not found\n"),
        ("/statusz", 404, "404 page not found\n"),
    ];
    for (path, code, body) in healthy {
        assert_eq!(probe(&rig, path).await?, (code, body.into()), "{path}");
    }
    assert_eq!(rig.get(Endpoint::Metrics, "/statusz").await?.code, 200);

    rig.plane().delete_crd(WIDGETS).await?;
    until("liveness to fail", async || Ok(!rig.is_live().await?)).await?;
    let unknown = "warn: some health checks cannot be excluded: no matches for \"a\",\"b\"";
    let broken = [
        ("/readyz", 500, "[+]shutdown ok\n[-]watches failed: TypeMissing\nhealthz check failed\n".into()),
        ("/readyz/watches", 500, "internal server error: TypeMissing\n".into()),
        ("/readyz?exclude=watches", 200, "ok".into()),
        (
            "/readyz?exclude=watches&exclude=b&exclude=a&verbose=1",
            200,
            format!("[+]shutdown ok\n[+]watches excluded: ok\n{unknown}\nhealthz check passed\n"),
        ),
        (
            "/livez",
            500,
            "[-]restart-after failed: TypeMissing\n[+]runtime ok\n[+]supervisor ok\nhealthz check failed\n".into(),
        ),
    ];
    for (path, code, body) in broken {
        assert_eq!(probe(&rig, path).await?, (code, body), "{path}");
    }
    assert_eq!(rig.get(Endpoint::Metrics, "/statusz").await?.code, 503);

    let mut hasty = Rig::install(operator("scripted").plane(rig.plane()).name("hasty").run_flag("--fail-fast")).await?;
    until("liveness to return", async || rig.is_live().await).await?;
    hasty.revoke(Rights::Type("configmaps")).await?;
    hasty.spawn()?;
    assert_eq!(hasty.wait().await?.code(), Some(1));
    let last = hasty.log_lines().pop().unwrap();
    assert!(
        last.starts_with("widgets: --fail-fast: the watch of configmaps is broken") && last.contains("the verb list"),
        "{last}"
    );

    // Connections that say nothing must not lock the kubelet out.
    rig.restart().await?;
    let address = rig.url(Endpoint::Probes, "")?.replace("http://", "");
    let mut idle = Vec::new();
    for _ in 0..400 {
        idle.push(tokio::net::TcpStream::connect(&address).await?);
    }
    assert!(rig.is_live().await?);
    Ok(())
}

#[tokio::test]
async fn the_secured_address_asks_rbac_and_outlasts_the_api_server() -> Result<()> {
    let rig = Rig::start(operator("scripted").secure_metrics()).await?;
    let (observer, stranger) = (rig.observer_token().await?, rig.plane().token("default", "stranger").await?);
    let code =
        async |path, token: &str| rig.get_with_token(Endpoint::Metrics, path, token).await.map(|reply| reply.code);
    assert!(rig.url(Endpoint::Metrics, "")?.starts_with("https://"));
    for path in ["/metrics", "/statusz"] {
        assert_eq!(rig.get(Endpoint::Metrics, path).await?.code, 401);
        assert_eq!(
            [code(path, "nonsense").await?, code(path, &stranger).await?, code(path, &observer).await?],
            [401, 403, 200]
        );
        assert_eq!(rig.get(Endpoint::Local, path).await?.code, 200);
    }
    let newcomer = rig.plane().token("default", "newcomer").await?;
    rig.proxy().refuse().await;
    rig.cause(|cause| cause.reason == "Unreachable").await?;
    assert_eq!([code("/metrics", &observer).await?, code("/metrics", &newcomer).await?], [200, 503]);
    assert!(rig.get_with_token(Endpoint::Metrics, "/statusz", &observer).await?.body.contains("Unreachable"));
    assert!(!rig.get_with_token(Endpoint::Metrics, "/statusz", &newcomer).await?.body.contains(WIDGETS));
    Ok(())
}
