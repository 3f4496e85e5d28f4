//! Several replicas: who works on what, and how that changes hands.

mod buckets;
mod leaders;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Api;
use unwedge_testkit::{TestOperator, until};

const LEADER_LEASE: &str = "widgets-leader";

fn leases(replica: &TestOperator) -> Api<Lease> {
    Api::namespaced(replica.client(), replica.namespace())
}

async fn leader_lease(replica: &TestOperator) -> Result<LeaseSpec> {
    leases(replica).get(LEADER_LEASE).await?.spec.context("it has no spec")
}

/// Another replica, once it is ready.
async fn beside(replica: &TestOperator) -> Result<TestOperator> {
    let mut other = replica.replica()?;
    other.run().await?;
    other.ready().await?;
    Ok(other)
}

async fn share(replica: &TestOperator) -> Result<usize> {
    Ok(replica.status().await?.leases.iter().filter(|lease| lease.owned).count())
}

async fn come_to_hold(replicas: &[&TestOperator], expected: &[usize]) -> Result<()> {
    until(&format!("shares of {expected:?}"), async || {
        let shares = futures::future::try_join_all(replicas.iter().map(|replica| share(replica))).await?;
        ensure!(shares == expected, "they hold {shares:?}");
        Ok(true)
    })
    .await
}

fn count_lines(replica: &TestOperator, message: &str, name: &str) -> usize {
    replica.logs().iter().filter(|line| line["message"] == message && line["name"] == name).count()
}

async fn comes_to_log(replica: &TestOperator, message: &str, name: &str) -> Result<()> {
    until(&format!("{message:?} for {name}"), async || Ok(count_lines(replica, message, name) > 0)).await
}
