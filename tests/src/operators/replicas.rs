//! Operators for the tests of election.

pub fn add(_: &mut unwedge::Operator, _variant: &str) {}
