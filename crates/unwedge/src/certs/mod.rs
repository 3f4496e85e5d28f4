//! Certificates that look after themselves.
