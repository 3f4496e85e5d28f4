//! Operators for the tests of webhooks.

pub fn add(_: &mut unwedge::Operator, _variant: &str) {}
