//! Certificates that look after themselves.
//!
//! Declare a [`Certificate`] with [`Operator::certificate`](crate::Operator::certificate), and serve TLS with the
//! [`ServingCertificate`] that it returns. An operator with webhooks has one for them already.
//!
//! Each replica runs four duties, none of which waits for a Lease:
//!
//! | Duty | Finished when |
//! |---|---|
//! | issue | The Secret holds a valid certificate |
//! | renew | That has more than half of its life left |
//! | load | This replica serves it |
//! | publish | A [`BundleTarget`] trusts what the Secret trusts |

mod certificate;
mod duties;
mod pem;
mod plan;
mod serving;
mod stored;
mod target;

pub use certificate::Certificate;
pub(crate) use certificate::Mount;
pub use rustls;
pub use serving::ServingCertificate;
pub use target::BundleTarget;
