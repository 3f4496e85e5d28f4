//! What stands in for traces without the feature `otlp`.

use std::sync::Arc;

use http::{Request, StatusCode};

use crate::{error::Error, health::Health, key::Key};

pub(crate) struct Export;

impl Export {
    pub fn start(_operator: &str, _replica: &str, _: &Arc<Health>) -> Self {
        if let Some((variable, _)) = super::endpoint() {
            tracing::warn!("{variable} has no effect, since this operator was built without unwedge's feature otlp");
        }
        Self
    }

    pub fn finish(&self) {}
}

pub(crate) struct Span;

impl Span {
    pub fn pass(_controller: &str, _: &Key, _id: u64) -> Self {
        Self
    }

    pub fn over<F: Future>(&self, work: F) -> F {
        work
    }

    pub fn end_pass(self, _: Option<&Error>) {}

    pub fn call<B>(_: &mut Request<B>, _server: &str) -> Self {
        Self
    }

    pub fn end_call(self, _: Result<StatusCode, &'static str>) {}
}
