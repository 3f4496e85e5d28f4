use anyhow::Result;
use serde_json::json;
use unwedge::status::SubjectKind;
use unwedge_testkit::{ControlPlane, Rights, eventually, until};

use super::*;
use crate::rig::{Rig, WIDGETS, leave_alone, operator};

#[tokio::test]
async fn a_standby_is_warm_and_silent_and_need_not_wait_out_the_lease() -> Result<()> {
    let first = Rig::start(operator("scripted").run_flag("--lease-duration=1h")).await?;
    come_to_hold(&[&first], &[1]).await?;
    let second = beside(&first).await?;
    first.put("card", json!({"act": "card", "text": "one"})).await?;
    first.put("hung", json!({"act": "hang"})).await?;
    first.put("refused", json!({"act": "refuse"})).await?;
    first.card_says("card", "one").await?;
    first.passes_reach("hung", 1).await?;

    let holder = first.status().await?.replica;
    until("the standby to have seen all", async || {
        let status = second.status().await?;
        let is_warm = status.watches.iter().any(|watch| watch.resource == WIDGETS && watch.objects == 3);
        Ok(is_warm && status.controllers[0].queued == 0 && status.leases[0].holder.as_ref() == Some(&holder))
    })
    .await?;
    let (status, card) = (second.status().await?, second.object_status(WIDGETS, Some("default"), "card").await?);
    assert!(status.healthy && status.causes.is_empty() && status.controllers[0].passes == 0, "{status:?}");
    assert_eq!((card[0].owned, card[0].holder.as_ref()), (false, Some(&holder)));
    assert!(second.logs().iter().all(|line| line["pass"].is_null()));
    for metric in [
        "controller_runtime_reconcile_total",
        "controller_runtime_reconcile_time_seconds_count",
        "workqueue_queue_duration_seconds_count",
        "leader_election_master_status",
    ] {
        assert_eq!(second.metric(metric, &[]).await?, Some(0.0), "{metric}");
    }
    assert_eq!(first.metric("leader_election_master_status", &[("name", LEADER_LEASE)]).await?, Some(1.0));

    // A write that the server fails is no reason to sit on the Lease.
    let dead_end = json!({
        "name": "dead.test.unwedge.dev", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
    });
    let (kind, metadata) = ("ValidatingWebhookConfiguration", json!({"name": "dead-end"}));
    let hook = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "webhooks": [dead_end]});
    first.plane().apply(&hook.to_string()).await?;
    until("the webhook to fail", async || Ok(first.put_map(&format!("m{}", fastrand::u32(..)), "").await.is_err()))
        .await?;
    first.put("doomed", json!({"act": "card"})).await?;
    first.stuck("doomed", "Failed").await?;

    assert!(first.stop().await?.success());
    assert_eq!(first.lines("cancelling passes that are still running").len(), 1);
    for name in ["card", "hung", "refused"] {
        comes_to_log(&second, "begin", name).await?;
    }
    let lease = leader_lease(&second).await?;
    assert_eq!((lease.holder_identity, lease.lease_transitions), (Some(status.replica), Some(1)));
    assert_eq!(second.metric("unwedge_watch_lists_total", &[("resource", WIDGETS)]).await?, Some(1.0));

    leases(&second).delete(LEADER_LEASE, &Default::default()).await?;
    until("a new Lease", async || Ok(leader_lease(&second).await?.lease_transitions == Some(0))).await?;
    first.put("card", json!({"act": "card", "text": "two"})).await?;
    first.card_says("card", "two").await
}

#[tokio::test]
async fn a_lost_lease_cancels_passes_and_ends_nothing_else() -> Result<()> {
    let rig = Rig::start(operator("scripted").run_flag("--lease-duration=6s")).await?;
    rig.put("hung", json!({"act": "hang"})).await?;
    rig.put("refused", json!({"act": "refuse"})).await?;
    rig.stuck("refused", "Refused").await?;
    rig.passes_reach("hung", 1).await?;

    rig.revoke(Rights::Type("leases.coordination.k8s.io")).await?;
    let cause = rig.cause(|it| it.subject == SubjectKind::Lease && it.examples[0].name == LEADER_LEASE).await?;
    assert_eq!(cause.reason, "Forbidden");
    until("its keys to be let go", async || {
        let status = rig.status().await?;
        let has_objects = status.causes.iter().any(|cause| cause.subject == SubjectKind::Object);
        Ok(!status.leases[0].owned && status.controllers[0].running.is_empty() && !has_objects)
    })
    .await?;
    rig.put("card", json!({"act": "card", "text": "one"})).await?;
    leave_alone(1).await;
    assert!(rig.passes("card") == 0 && rig.is_live().await? && rig.is_ready().await?);
    assert_eq!(rig.metric("controller_runtime_reconcile_timeouts_total", &[]).await?, Some(0.0));

    rig.reinstall().await?;
    rig.card_says("card", "one").await?;
    rig.stuck("refused", "Refused").await?;
    rig.passes_reach("hung", 2).await?;
    until("it to heal", async || Ok(rig.status().await?.healthy)).await?;
    assert_eq!(leader_lease(&rig).await?.lease_transitions, Some(0), "it found itself in the Lease");
    Ok(())
}

#[tokio::test]
async fn a_pass_that_cannot_be_cancelled_is_refused_its_write_from_the_deadline_on() -> Result<()> {
    let rig = Rig::start(operator("replicas/sleeper").run_flag("--lease-duration=6s")).await?;
    rig.switch("block", true)?;
    rig.put("sleeper", json!({})).await?;
    rig.passes_reach("sleeper", 1).await?;
    rig.revoke(Rights::Type("leases.coordination.k8s.io")).await?;
    come_to_hold(&[&rig], &[0]).await?;
    rig.switch("block", false)?;
    comes_to_log(&rig, "woke", "sleeper").await?;
    let outcome = rig.lines("woke")[0]["outcome"].to_string();
    assert!(outcome.contains("was not sent: this replica no longer holds the Lease"), "{outcome}");
    assert!(rig.maps().get_opt("card").await?.is_none());
    Ok(())
}

#[tokio::test]
async fn neither_a_renewal_with_no_answer_nor_a_strangers_odd_lease_costs_leadership() -> Result<()> {
    let rig = Rig::start(operator("scripted").run_flag("--lease-duration=24s")).await?;
    let odd = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "odd", "namespace": rig.namespace()},
        "spec": {"renewTime": "9999-12-31T23:59:59.000000Z"},
    });
    rig.plane().apply(&odd.to_string()).await?;
    come_to_hold(&[&rig], &[1]).await?;
    rig.proxy().black_hole_existing();
    leave_alone(18).await;
    assert_eq!((share(&rig).await?, rig.lines("leading").len(), rig.lines("standing by").len()), (1, 1, 0));
    Ok(())
}

#[tokio::test]
async fn a_leader_whose_watch_is_broken_yields_to_a_healthy_replica_only() -> Result<()> {
    let first = Rig::start(operator("scripted")).await?;
    come_to_hold(&[&first], &[1]).await?;
    let second = beside(&first).await?;

    // The standby's watch is open already, and so outlives the right.
    first.revoke(Rights::Type(WIDGETS)).await?;
    first.proxy().cut();
    come_to_hold(&[&first, &second], &[0, 1]).await?;

    second.proxy().cut();
    until("both to be broken", async || Ok(!second.is_ready().await?)).await?;
    leave_alone(12).await;
    assert_eq!(leader_lease(&first).await?.lease_transitions, Some(1));
    Ok(())
}

#[tokio::test]
async fn client_go_and_we_respect_each_others_leases() -> Result<()> {
    let mut plane = ControlPlane::builder().controller_manager_flag("--leader-elect=true");
    let name = format!("resource-name={LEADER_LEASE}");
    for flag in [&name, "resource-namespace=widgets", "lease-duration=10s", "renew-deadline=9s", "retry-period=500ms"] {
        plane = plane.controller_manager_flag(format!("--leader-elect-{flag}"));
    }
    let plane = plane.start().await?;
    let builder = operator("scripted").plane(&plane).controller_manager().run_flag("--lease-duration=9s");
    let rig = Rig::start(builder).await?;
    let theirs = leader_lease(&rig).await?.holder_identity;
    rig.put("card", json!({"act": "card", "text": "one"})).await?;
    leave_alone(12).await;
    assert_eq!((rig.passes("card"), &rig.status().await?.leases[0].holder), (0, &theirs));

    plane.stop_controller_manager().await;
    rig.card_says("card", "one").await?;
    assert!(rig.logs().iter().any(|line| line["reason"] == "HolderSilent"), "the wait had a reason");
    plane.start_controller_manager().await?;
    leave_alone(14).await;
    let (ours, lease) = (rig.status().await?.replica, leader_lease(&rig).await?);
    assert_eq!((lease.holder_identity.as_ref(), lease.lease_transitions), (Some(&ours), Some(1)));

    rig.stop().await?;
    until("client-go to take over", async || Ok(leader_lease(&rig).await?.lease_transitions == Some(2))).await
}

#[tokio::test]
async fn observers_run_everywhere_and_what_a_standby_skipped_is_not_lost() -> Result<()> {
    let first = Rig::start(operator("replicas/onlookers")).await?;
    come_to_hold(&[&first], &[1]).await?;
    let second = beside(&first).await?;
    first.put_map("ledger", "untouched").await?;
    first.put("plain", json!({})).await?;
    first.put("brief", json!({})).await?;
    comes_to_log(&second, "observed", "brief").await?;
    first.delete("brief").await?;
    until("its end to be observed", async || Ok(second.logs().iter().any(|line| line["text"] == "gone"))).await?;
    first.passes_reach("plain", 1).await?;
    assert!(second.metric("controller_runtime_reconcile_total", &[("controller", "observer")]).await? > Some(0.0));
    assert_eq!((count_lines(&second, "begin", "plain"), count_lines(&second, "heard", "at-set-up")), (0, 0));

    first.put("rude", json!({"act": "scribble"})).await?;
    first.switch("task-writes", true)?;
    for (replica, subject) in [&*first, &second].into_iter().flat_map(|it| [(it, "object"), (it, "check")]) {
        let is_refusal =
            |cause: &unwedge::status::Cause| cause.reason == "NotOwner" && cause.subject.as_str() == subject;
        let cause = eventually("a refusal", async || Ok(replica.status().await?.causes.into_iter().find(is_refusal)));
        assert!(cause.await?.examples[0].fix.is_some());
    }
    first.card_says("ledger", "untouched").await?;

    first.stop().await?;
    comes_to_log(&second, "begin", "plain").await?;
    for key in ["at-set-up", "told-of-mapped-plain", "told-of-mapped-brief"] {
        comes_to_log(&second, "heard", key).await?;
    }
    Ok(())
}
