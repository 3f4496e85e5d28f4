//! Admission, conversion and aggregated APIs.
