//! A framework for Kubernetes operators that are never silently stuck.

pub mod status;
