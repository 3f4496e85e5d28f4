//! Watches at rest, under strain, and on unusual connections. The drills cover the faults that end one.

use std::process::Stdio;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::Api;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use unwedge_testkit::{ControlPlane, Direction, until};

use crate::rig::{Rig, WIDGETS, leave_alone, namespaces, operator};

#[tokio::test]
async fn idleness_reconnects_and_schema_edits_are_no_trouble() -> Result<()> {
    let rig = Rig::start(operator("scripted")).await?;
    // Only a watch that has delivered is past its start, in which the server may yet ask for another list.
    rig.put("w", json!({"act": "card", "text": "first"})).await?;
    rig.card_says("w", "first").await?;
    rig.done("w").await?;
    let (idle_since, lists) = (rig.status().await?.now, rig.lists(WIDGETS).await?);
    // Longer than a ping and its timeout.
    leave_alone(16).await;
    let mut requests = rig.requests()?;
    requests.retain(|request| request.time > idle_since && request.resource != "leases");
    assert!(requests.is_empty(), "{requests:#?}");

    for round in 0..3 {
        rig.proxy().cut();
        rig.put("w", json!({"act": "card", "text": round.to_string()})).await?;
        rig.card_says("w", &round.to_string()).await?;
        leave_alone(2).await;
    }
    assert_eq!(rig.lists(WIDGETS).await?, lists);
    rig.plane().loosen_schema(WIDGETS).await?;
    leave_alone(3).await;
    rig.put("w", json!({"act": "card", "text": "after"})).await?;
    rig.card_says("w", "after").await?;
    // A crowded server may really take seconds to rebuild its cache, and says so.
    let problems =
        async |reason: &[_]| rig.metric("unwedge_problems_total", &[&[("subject", "watch")], reason].concat()).await;
    assert_eq!(problems(&[]).await?, problems(&[("reason", "Throttled")]).await?);
    Ok(())
}

async fn assert_few_tries(rig: &Rig, code: &str) -> Result<()> {
    let tries =
        async || rig.metric("rest_client_requests_total", &[("code", code), ("method", "GET")]).await?.context("none");
    let (start, before) = (std::time::Instant::now(), tries().await?);
    leave_alone(5).await;
    let made = tries().await? - before;
    assert!(made <= start.elapsed().as_secs_f64() * 3.0, "{made} requests");
    Ok(())
}

#[tokio::test]
async fn throttling_needs_no_list_and_like_an_outage_has_one_probe() -> Result<()> {
    let plane = ControlPlane::start().await?;
    // More watches than one HTTP/2 connection may carry.
    let names: Vec<_> = (0..60).map(|number| format!("n{number}")).collect();
    plane.apply(&namespaces(&names)).await?;
    let rig =
        Rig::start(operator("scripted").plane(&plane).flag(format!("--watch-namespaces=default,{}", names.join(","))))
            .await?;
    rig.put("w", json!({"act": "card", "text": "first"})).await?;
    rig.card_says("w", "first").await?;

    let throttle = plane.throttle(&rig.user()).await?;
    rig.proxy().cut();
    rig.cause(|cause| cause.reason == "Throttled" && cause.count == 122).await?;
    assert_few_tries(&rig, "429").await?;
    rig.put("w", json!({"act": "card", "text": "meanwhile"})).await?;
    throttle.lift().await?;
    rig.card_says("w", "meanwhile").await?;
    rig.calm().await?;
    assert_eq!(rig.lists(WIDGETS).await?, 61.0);

    rig.proxy().refuse().await;
    rig.cause(|cause| cause.reason == "Unreachable" && cause.count == 122).await?;
    assert_few_tries(&rig, "<error>").await?;
    rig.proxy().restore()?;
    rig.calm().await?;
    assert_eq!(rig.lists(WIDGETS).await?, 122.0);
    Ok(())
}

#[tokio::test]
async fn relists_hold_no_second_copy_and_an_expired_one_deletes_nothing() -> Result<()> {
    const SECRETS: usize = 2000;
    const BYTES: usize = 10 << 10;
    // Continue tokens then expire after 8 to 16 s.
    let plane = ControlPlane::builder().api_server_flag("--etcd-compaction-interval=8s").start().await?;
    let secrets = Api::<Secret>::default_namespaced(plane.client());
    let create = async |number: usize| {
        let mut bytes = vec![0; BYTES];
        fastrand::Rng::with_seed(number as u64).fill(&mut bytes);
        let mut secret = Secret { data: Some([("k".into(), ByteString(bytes))].into()), ..Default::default() };
        secret.metadata.name = Some(format!("s{number}"));
        secrets.create(&Default::default(), &secret).await.map(drop)
    };
    stream::iter(0..SECRETS).map(create).buffer_unordered(8).try_collect::<()>().await?;
    let rig = Rig::start(operator("hooks").plane(&plane)).await?;
    rig.reads("secrets", &SECRETS.to_string()).await?;
    let steady = rig.rss()?;

    for is_slow in [false, true, false] {
        rig.proxy().refuse().await;
        rig.cause(|cause| cause.reason == "Unreachable").await?;
        rig.proxy().restore()?;
        if is_slow {
            rig.proxy().slow(Direction::ToClient, 350 << 10);
            until("a page to expire", async || {
                rig.put_map("moves-the-revision", &fastrand::u64(..).to_string()).await?;
                Ok(rig.metric("rest_client_requests_total", &[("code", "410")]).await?.is_some())
            })
            .await?;
            rig.proxy().restore()?;
        }
        rig.calm().await?;
    }
    assert!(rig.lines("read").iter().all(|line| line["found"].as_str() == Some(&SECRETS.to_string())));
    let growth = rig.peak_rss()?.saturating_sub(steady) as usize;
    assert!(cfg!(not(target_os = "linux")) || growth < SECRETS * BYTES / 2, "{growth} bytes more");
    Ok(())
}

/// Runs the operator with this as the `cluster` of its kubeconfig, and sees that it works.
async fn works_through(rig: &mut Rig, cluster: serde_json::Value, text: &str) -> Result<()> {
    let kubeconfig = json!({
        "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": {"tokenFile": rig.token_file()}}],
    });
    std::fs::write(rig.kubeconfig(), kubeconfig.to_string())?;
    rig.run().await?;
    rig.ready().await?;
    rig.put("w", json!({"act": "card", "text": text})).await?;
    rig.card_says("w", text).await?;
    rig.stop().await.map(drop)
}

#[tokio::test]
async fn proxies_and_http1_work() -> Result<()> {
    let mut rig = Rig::install(operator("scripted")).await?;
    let (server, ca) = (rig.plane().address(), rig.plane().ca_file());

    let tunnel = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://user:p%40ss@{}", tunnel.local_addr()?);
    tokio::spawn(async move {
        while let Ok((client, _)) = tunnel.accept().await {
            tokio::spawn(async move {
                let (mut client, mut head) = (BufReader::new(client), String::new());
                while client.read_line(&mut head).await? > 2 {}
                anyhow::ensure!(head.starts_with("CONNECT localhost:1 ") && head.contains("Basic dXNlcjpwQHNz"));
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                Ok(tokio::io::copy_bidirectional(&mut client, &mut tokio::net::TcpStream::connect(server).await?)
                    .await?)
            });
        }
    });
    let cluster = json!({"server": "https://localhost:1", "tls-server-name": "127.0.0.1", "certificate-authority": ca, "proxy-url": url});
    works_through(&mut rig, cluster, "tunnelled").await?;

    let mut kubectl = rig.plane().kubectl_command()?;
    kubectl.args(["proxy", "--port=0", &format!("--as={}", rig.user())]).stdout(Stdio::piped()).kill_on_drop(true);
    let mut kubectl = kubectl.spawn()?;
    let banner = BufReader::new(kubectl.stdout.take().unwrap()).lines().next_line().await?.unwrap();
    works_through(&mut rig, json!({"server": format!("http://{}", banner.rsplit(' ').next().unwrap())}), "plain").await
}
