//! Checks conversion between the versions of a type.
