//! A framework for Kubernetes operators that are never silently stuck: unfinished work always has a visible reason,
//! and resumes by itself once that reason is gone.
//!
//! This is a whole operator. It has probes, metrics, logs and `/statusz`, and prints its own manifests and RBAC.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use unwedge::{Children, Context, Operator, Outcome, Reader, Reconciler, Result, Watch};
//!
//! #[derive(kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
//! #[kube(group = "example.com", version = "v1", kind = "Backup", namespaced)]
//! struct BackupSpec {
//!     of: String,
//! }
//!
//! struct Backups {
//!     originals: Reader<ConfigMap>,
//!     copies: Children<ConfigMap>,
//! }
//!
//! impl Reconciler for Backups {
//!     type Object = Backup;
//!
//!     async fn reconcile(&self, backup: &Backup, cx: &Context) -> Result<Outcome> {
//!         let Some(original) = self.originals.get(cx, &backup.spec.of)? else {
//!             return Ok(Outcome::waiting("OriginalMissing", format!("no ConfigMap {}", backup.spec.of)));
//!         };
//!         let mut copy = ConfigMap { data: original.data.clone(), ..Default::default() };
//!         copy.metadata.name = backup.metadata.name.clone();
//!         self.copies.apply(cx, copy).await?;
//!         Ok(Outcome::Done)
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     let mut op = Operator::new("backups");
//!     op.crd::<Backup>();
//!     op.controller("backup", |c| Backups { originals: c.reads(Watch::all()), copies: c.owns(Watch::all()) });
//!     op.main()
//! }
//! ```
//!
//! Start at [`Operator`], [`Reconciler`] and [`Setup`]. [`Handler`] is the layer below, for keys that are not objects.

#![warn(missing_docs)]

pub mod binding;
pub mod bounds;
mod cache;
pub mod certs;
mod client;
mod controller;
mod debug;
mod error;
mod health;
#[doc(hidden)]
pub mod internals;
mod json;
mod key;
mod leader;
mod listener;
mod names;
mod operator;
pub mod plugin;
pub mod settings;
pub mod status;
mod traces;
pub mod webhook;

pub use cache::{Cached, NamespaceList, Namespaces, Query, Watch};
pub use client::Rule;
pub use controller::{
    Children, Conditions, Context, Controller, Controllers, Events, Handler, Index, Outcome, PolledAll, PolledEach,
    Reader, Reconciler, Recorder, Setup, StatusWriter, Trigger, Wait, Writer,
};
pub use error::{Error, ErrorContext, Result};
pub use key::Key;
pub use operator::{Chart, Operator};
pub use prometheus_client;

/// Tells apart things of which a process may make any number.
fn unique_id() -> u64 {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
}

/// Property tests try the same cases on every run, unless `PROPTEST_RNG_SEED` says otherwise.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};

    let config = Config::default();
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    Config { rng_seed, failure_persistence: None, ..config }
}
