//! Operators for the tests of live settings.

pub fn add(_: &mut unwedge::Operator, _variant: &str) {}
