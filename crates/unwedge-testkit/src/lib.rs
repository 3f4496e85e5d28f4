//! Runs an operator on a real Kubernetes control plane, for tests.
//!
//! ```no_run
//! use unwedge_testkit::{TestOperator, until};
//!
//! # async fn test(program: &str) -> anyhow::Result<()> {
//! // In an integration test, `program` is `env!("CARGO_BIN_EXE_my-operator")`.
//! let operator = TestOperator::start(program).await?;
//! operator.ready().await?;
//!
//! operator.proxy().refuse().await;
//! until("the outage to show", async || Ok(!operator.status().await?.healthy)).await?;
//! operator.proxy().restore()?;
//! operator.ready().await
//! # }
//! ```
//!
//! etcd, kube-apiserver and kubectl come from the folder that `KUBEBUILDER_ASSETS` names, or else from the user's
//! cache folder, into which they are downloaded once. Everything listens on loopback. No process or temporary file
//! outlives the test, even if it is killed.

#![warn(missing_docs)]

mod binaries;
pub mod checks;
pub mod converge;
mod documents;
pub mod drill;
mod host;
mod operator;
mod plane;
mod proxy;
mod samples;
mod terminal;
mod wait;

#[doc(hidden)]
pub use host::cargo;
pub use operator::{Endpoint, OperatorBuilder, Progress, Reply, Rights, Router, TestOperator};
pub use plane::{ADMIN, ControlPlane, ControlPlaneBuilder, ObjectId, Request, Snapshot, Throttle};
pub use proxy::{Direction, Proxy};
pub use rustix::process::Signal;
pub use samples::Samples;
#[doc(hidden)]
pub use terminal::printable;
pub use wait::{PATIENCE, eventually, eventually_within, until};
