//! Declares live settings.
