//! Declares certificates.
