//! Answers the API server's calls: admission, conversion and aggregated APIs.
//!
//! Declaring a webhook brings its Service, its configuration, its certificate and its rights into the manifests.
//!
//! ```
//! use k8s_openapi::api::apps::v1::Deployment;
//! use unwedge::{
//!     Context, Operator, Result,
//!     webhook::{Hook, Request, Target, Validator, Verdict},
//! };
//!
//! struct Modesty;
//!
//! impl Validator for Modesty {
//!     type Object = Deployment;
//!
//!     async fn validate(&self, request: &Request<'_, Deployment>, _: &Context) -> Result<Verdict> {
//!         let mut verdict = Verdict::allow();
//!         if request.object()?.spec.and_then(|spec| spec.replicas) > Some(10) {
//!             verdict.invalid("spec.replicas", "must be at most 10");
//!         }
//!         Ok(verdict)
//!     }
//! }
//!
//! let mut op = Operator::new("modesty");
//! op.validator(Hook::new("replicas", [Target::of::<Deployment>()]), |_| Modesty);
//! ```

pub(crate) mod admission;
pub(crate) mod aggregated;
mod conversion;
#[cfg(test)]
mod fuzz;
pub(crate) mod gate;
mod hook;
mod patch;
pub(crate) mod registration;
mod request;
pub(crate) mod server;
pub(crate) mod settings;
mod target;
mod verdict;

pub use admission::{Mutator, Validator};
pub use aggregated::ApiHandler;
pub use conversion::{Conversion, Hub};
pub(crate) use hook::Stage;
pub use hook::{Hook, WhenStale};
pub use http;
pub use registration::Names;
pub use request::{Operation, Request};
pub use server::Body;
pub use target::{Target, Targets};
pub use verdict::Verdict;
