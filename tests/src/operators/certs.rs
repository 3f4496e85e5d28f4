//! Operators for the tests of certificates.

pub fn add(_: &mut unwedge::Operator, _variant: &str) {}
