//! Settings that change while the operator runs.
