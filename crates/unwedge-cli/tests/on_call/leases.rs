use anyhow::{Result, ensure};
use serde_json::json;
use unwedge::{internals::summary::ANNOTATION, status::SubjectKind};
use unwedge_testkit::{Endpoint, Rights, Signal, eventually, until};

use crate::rig::*;

#[tokio::test]
async fn a_summary_follows_the_replica_through_faults_and_leaves_with_it() -> Result<()> {
    let operator = greeter().await?.run_flag("--restart-after=1s").run_flag("--leader-elect=false").start().await?;
    let (first, name) = (published(&operator).await?, own_lease(&operator).await?);

    greet(operator.plane(), "lost", "private-words").await?;
    let later = eventually("the stuck object to show", async || {
        let published = published(&operator).await?;
        let names_it = published.summary.iter().flat_map(|it| &it.causes).any(|it| it.names == ["default/lost"]);
        Ok(names_it.then_some(published))
    });
    assert!(later.await?.stored > first.stored, "the server stamps each write");
    let stored = leases(&operator).get(&name).await?.metadata.annotations.unwrap_or_default();
    assert!(!stored[ANNOTATION].contains("private-words"), "a summary holds no messages");
    until("the audit log", async || Ok(operator.requests()?.iter().filter(|it| it.name == name).count() >= 2)).await?;
    let writes: Vec<_> = operator.requests()?.into_iter().filter(|it| it.name == name).map(|it| it.time).collect();
    assert!(writes.len() >= 2 && writes.windows(2).all(|it| it[1].duration_since(it[0]).as_secs() >= 5), "{writes:?}");

    operator.revoke(Rights::Type("leases.coordination.k8s.io")).await?;
    greet(operator.plane(), "lost", "good").await?;
    let cause = eventually("the Lease's problem", async || {
        Ok(operator.status().await?.causes.into_iter().find(|cause| cause.subject == SubjectKind::Lease))
    });
    let cause = cause.await?;
    assert_eq!(cause.reason, "Forbidden");
    assert!(cause.examples[0].fix.as_ref().is_some_and(|fix| fix.contains("patch on leases")), "{cause:?}");
    until("it to last", async || Ok(operator.status().await?.causes.iter().any(|it| it.examples[0].attempts > 2)))
        .await?;
    assert!(operator.is_ready().await? && operator.is_live().await? && !operator.status().await?.healthy);

    operator.reinstall().await?;
    until("it to heal", async || Ok(operator.status().await?.healthy)).await?;
    let healed = published(&operator).await?.summary.map_err(anyhow::Error::msg)?;
    assert_eq!(healed.causes, [], "trouble with publishing is over by the time it could be published");
    assert_eq!(operator.requests()?.iter().filter(|it| it.resource == "leases" && !it.is_write()).count(), 1);

    let mut cut_off = operator.replica()?;
    cut_off.run().await?;
    published(&cut_off).await?;
    let left_behind = own_lease(&cut_off).await?;
    cut_off.proxy().black_hole_all();
    assert!(cut_off.stop().await?.success() && operator.stop().await?.success());
    let was_late = operator.log_lines().iter().any(|line| line.contains("leaving the summary's Lease"));
    let left = lease_names(&operator).await?;
    assert!(left.contains(&left_behind) && (left.len() == 1 || was_late), "{left:?}");
    Ok(())
}

#[tokio::test]
async fn only_our_own_long_departed_summaries_are_cleared_away() -> Result<()> {
    let mut operator = greeter().await?.run_flag("--leader-elect=false").start().await?;
    published(&operator).await?;
    let mut kept = vec![own_lease(&operator).await?];
    operator.signal(Signal::KILL)?;
    operator.wait().await?;

    let (api, ours) = (leases(&operator), |suffix| summary_lease("greeter", suffix, json!({})));
    let mut impostors = [ours("1"), ours("2"), ours("3"), ours("4")];
    impostors[0]["metadata"]["name"] = json!("an-election");
    impostors[1]["metadata"]["annotations"] = json!({});
    impostors[2]["spec"]["holderIdentity"] = json!("someone-else");
    impostors[3] = summary_lease("other-install", "4", json!({}));
    for lease in impostors {
        kept.push(plant(&api, lease, 600, 600).await?);
    }
    for (suffix, by_server, by_replica) in [("quiet", 20, 20), ("slow-replica", 0, 600), ("slow-server", 600, 0)] {
        kept.push(plant(&api, ours(suffix), by_server, by_replica).await?);
    }
    // These sort last, so that all the others have been judged once they are gone.
    plant(&api, ours("z-crashed"), 31, 31).await?;
    plant(&api, summary_lease("greeter", "z-next-release", json!({"version": 2})), 600, 600).await?;

    operator.run().await?;
    kept.push(own_lease(&operator).await?);
    kept.sort();
    until("the departed to go", async || {
        let names = lease_names(&operator).await?;
        ensure!(names == kept, "there are {names:?}");
        Ok(true)
    })
    .await?;

    let cli = Cli(operator.plane().kubeconfig());
    let status = cli.run("status -o json").await?.is(1, &[])?.json()?;
    let replicas = status["operators"][0]["replicas"].as_array().into_iter().flatten();
    let quiet: Vec<_> = replicas.filter(|it| it["quiet"] == true).map(|it| &it["name"]).collect();
    assert_eq!(quiet, ["pod_quiet", "pod_slow-server"], "only the server's clock counts: {status:#}");
    cli.run("status").await?.is(1, &["greeter/greeter: unknown", "2 replicas went quiet", "but is not one"])?;
    Ok(())
}

#[tokio::test]
async fn status_shows_who_holds_what_and_a_standby_says_whom_to_ask() -> Result<()> {
    let leader = greeter().await?.start().await?;
    let cli = Cli(leader.plane().kubeconfig());
    greet(leader.plane(), "one", "good").await?;
    cli.comes_to_say("status", 0, &["HOLDS", "leader"]).await?;
    let mut standby = leader.replica()?;
    standby.run().await?;
    cli.comes_to_say("status", 0, &["leader", "standby"]).await?;

    let (url, holder) = (standby.url(Endpoint::Metrics, "")?, leader.status().await?.replica);
    cli.comes_to_say(&format!("why greeting/one --url {url}"), 1, &[&format!("belongs to replica {holder}")]).await?;
    cli.run(&format!("status --url {url}")).await?.is(1, &["standby", "only of the objects whose Lease it holds"])?;

    standby.signal(Signal::STOP)?;
    leader.stop().await?;
    cli.comes_to_say("status", 1, &["No replica leads"]).await?;
    Ok(())
}
